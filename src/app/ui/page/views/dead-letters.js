// The Dead letters view: rejected records grouped by component and error, with examples. The data
// comes from the API's `dead-letters` query.

import { OnDemandQuery } from "../api.js";
import { badge, card, command, empty, h, prose } from "../dom.js";
import { counted, recordId, whole } from "../format.js";

const MAX_GROUPS = 50;

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function deadLetters(page) {
  const query = new OnDemandQuery(page.draw);
  const ask = () => query.ask([page.name, "dead-letters"]);
  const example = record =>
    h(
      "li",
      {},
      h("a", { href: page.link("trace", recordId(record)) }, recordId(record)),
      h("span.note", {}, " ", prose(record.error)),
      h("pre", {}, record.value ?? "(no value)"),
    );
  const group = ({ component, error, count, examples }) =>
    h(
      "section.group",
      {},
      h(
        "h3",
        {},
        badge("bad", whole(count)),
        h("code", {}, component),
        h("span", {}, prose(error)),
      ),
      h("ol.samples", {}, examples.map(example)),
    );
  const listing = ({ groups, open, replayed, without_letter, partial }) => [
    groups.length
      ? h(
          "p.advice",
          {},
          `${counted(open, "record")} open, ${whole(replayed)} replayed. Once the cause is fixed: `,
          command("topology", "replay", "TOPOLOGY", "--dead-letters"),
        )
      : empty(
          "No open dead letters",
          replayed
            ? `${counted(replayed, "record")} were replayed.`
            : "Records that a component rejects show here, by error.",
        ),
    partial &&
      h(
        "p.advice",
        {},
        "There are more; these are the first. For all: ",
        command("topology", "dead-letters", "TOPOLOGY"),
      ),
    without_letter > 0 &&
      h(
        "p",
        {},
        `The dead letters of ${counted(without_letter, "rejected record")} are gone from their topic.`,
      ),
    groups.slice(0, MAX_GROUPS).map(group),
    groups.length > MAX_GROUPS &&
      h(
        "p.advice",
        {},
        `${groups.length - MAX_GROUPS} rarer errors: `,
        command("topology", "dead-letters", "TOPOLOGY"),
      ),
  ];
  ask();
  return {
    render: () =>
      card(
        "Dead letters",
        h("button", { onclick: ask }, "Read again"),
        query.show("Reading the dead letters", listing),
      ),
  };
}
