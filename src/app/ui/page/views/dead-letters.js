// The Dead letters view: rejected records grouped by component and error, with examples. The data
// comes from the API's `dead-letters` query, which is repeated when the polled count changes.

import { OnDemandQuery } from "../api.js";
import { offer, repairs } from "../commands.js";
import { polledCount } from "../dead-letter-count.js";
import { badge, card, empty, h, prose } from "../dom.js";
import { counted, recordId, whole } from "../format.js";

const MAX_GROUPS = 50;

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function deadLetters(page) {
  const query = new OnDemandQuery(page.draw);
  const path = [page.name, "dead-letters"];
  const ask = () => query.ask(path);
  page.deadLetterListing = () => query.answer;

  const example = record =>
    h(
      "li",
      {},
      h("a", { href: page.link("trace", recordId(record)) }, recordId(record)),
      h("span.note", {}, " ", prose(record.error)),
      h(
        "pre",
        {},
        record.value ?? "(no value)",
        record.cut && "… (cut: only the start of the record is shown)",
      ),
    );
  const group = ({ component, error, count, uncommitted, examples }) =>
    h(
      "section.group",
      {},
      h(
        "h3",
        {},
        badge("bad", whole(count)),
        h("code", {}, component),
        h("span", {}, prose(error)),
        uncommitted > 0 && h("span.note", {}, `${whole(uncommitted)} not committed yet`),
      ),
      h("ol.samples", {}, examples.map(example)),
      count > examples.length && h("p.note", {}, `and ${whole(count - examples.length)} more`),
    );
  const totals = ({ groups, open, total = open, uncommitted, replayed, partial }) => {
    const rejects = groups.reduce((sum, { count }) => sum + count, 0);
    const sentences = [
      `${partial ? "At least " : ""}${counted(total, "record")} open, ${whole(replayed)} replayed.`,
      rejects > total && "A record that several components rejected is listed under each.",
      uncommitted > 0 &&
        `${counted(uncommitted, "record")} can be replayed or dismissed only after the next commit.`,
    ];
    return h("p.totals", {}, sentences.filter(Boolean).join(" "));
  };
  const listing = answer => {
    const { groups, replayed, without_letter, partial, repair } = answer;
    const rest = offer(page, "dead-letters");
    return [
      groups.length
        ? totals(answer)
        : empty(
            "No open dead letters",
            replayed
              ? `${counted(replayed, "record")} replayed.`
              : "Records that a component rejects show here, by error.",
          ),
      repairs(page, "Once the cause is fixed", repair),
      partial && h("p.advice", {}, "There are more; these are the first. ", rest),
      without_letter > 0 &&
        h("p", {}, `No dead letter is left for ${counted(without_letter, "rejected record")}.`),
      groups.slice(0, MAX_GROUPS).map(group),
      !partial &&
        groups.length > MAX_GROUPS &&
        h("p.advice", {}, `${counted(groups.length - MAX_GROUPS, "rarer error")} not shown. `, rest),
    ];
  };
  ask();
  return {
    async refresh() {
      const count = polledCount(page);
      const shown = query.answer;
      if (query.isUnderWay || !shown || count?.total == null) return;
      // Not awaited, because a long listing must not hold up the rest of the page.
      if (count.total !== shown.total || count.uncommitted !== shown.uncommitted) query.update(path);
    },

    render: () =>
      card(
        "Dead letters",
        h("button", { onclick: ask }, "Read again"),
        query.show("Reading the dead letters", listing),
      ),
  };
}
