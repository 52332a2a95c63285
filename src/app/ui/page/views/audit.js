// The Audit view: the faults that an audit finds, and a bar for each partition that shows what
// happened to its offsets. The data comes from the API's `audit` query.

import { OnDemandQuery } from "../api.js";
import { offer, repairs } from "../commands.js";
import { PAGE_SIZE, badge, card, h, pager, prose, table } from "../dom.js";
import { bytes, counted, whole } from "../format.js";

const FATES = [
  "delivered",
  "dropped",
  "rejected",
  "repartitioned",
  "no_message",
  "skipped",
  "gap",
  "unaccounted",
  "uncommitted",
];
const PERIODS = { "All time": null, "The last day": 86_400_000, "The last hour": 3_600_000 };
const MAX_FAULTS = 20;

/** @param {string} fate */
const label = fate => fate.replace("_", " ");
/** @param {any} tally */
const offsetCount = tally => FATES.reduce((sum, fate) => sum + tally[fate], 0);

/**
 * Draws a partition's offsets by fate, scaled to `maxTotal`. Even one offset in a billion gets a
 * visible sliver.
 * @param {any} tally
 * @param {number} maxTotal
 */
function bar(tally, maxTotal) {
  const fates = FATES.filter(fate => tally[fate] > 0);
  const words = fate => `${whole(tally[fate])} ${label(fate)}`;
  return h(
    "div.offsets",
    {
      role: "img",
      "aria-label": fates.map(words).join(", ") || "no offsets",
      style: { width: `${(100 * offsetCount(tally)) / maxTotal}%` },
    },
    fates.map(fate =>
      h(`i.fate.${fate}`, { title: words(fate), style: { flexGrow: tally[fate] } }),
    ),
  );
}

/**
 * Renders the totals of the input topics or of one repartition's topic, which are also the legend
 * of the bars.
 * @param {any} total
 * @param {boolean} isLabelled
 */
function summary({ behind, offsets, dropped, rejected, replayed, dismissed }, isLabelled) {
  const by = (verb, counts) =>
    Object.entries(counts).map(([name, count]) => `${whole(count)} ${verb} by \`${name}\``);
  const details = [
    ...by("dropped", dropped),
    ...by("rejected", rejected),
    replayed > 0 && `${whole(replayed)} replayed`,
    dismissed > 0 && `${whole(dismissed)} dismissed`,
  ].filter(Boolean);
  const entry = ({ fate, count }) =>
    h("li", {}, h(`i.fate.${fate}`), h("b", {}, whole(count)), ` ${label(fate)}`);
  return (
    offsets.length > 0 &&
    h(
      "ul.legend",
      {},
      isLabelled && h("li.name", {}, behind ? prose(`Behind \`${behind}\``) : "Input"),
      offsets.map(entry),
      details.length > 0 && h("li.note", {}, prose(`(${details.join(", ")})`)),
    )
  );
}

/** @param {{repartition: string, arrived: number, on_the_way: number}} tally */
function crossing({ repartition, arrived, on_the_way }) {
  const waiting = `${whole(on_the_way)} ${on_the_way === 1 ? "is" : "are"} on the way`;
  const text = `\`${repartition}\`: ${counted(arrived, "record")} arrived once, and ${waiting}`;
  return h("p.note", {}, prose(text));
}

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function audit(page) {
  const query = new OnDemandQuery(page.draw);
  let period = null;
  let shown = 0;
  const ask = () => {
    shown = 0;
    query.ask([page.name, "audit"], { since_ms: period && Date.now() - period });
  };

  function findings(report) {
    const { topics, totals = [], repartitions = [], faults, notes, repair } = report;
    const isWrong = tally => tally.unaccounted + tally.gap > 0;
    const sum = (list, key) => list.reduce((all, one) => all + one[key], 0);
    const all = topics
      .flatMap(({ topic, partitions }) =>
        partitions.map(tally => ({ name: `${topic}:${tally.partition}`, ...tally })),
      )
      .sort((a, b) => isWrong(b) - isWrong(a));
    const maxTotal = all.reduce((max, tally) => Math.max(max, offsetCount(tally)), 1);
    const files = counted(sum(topics, "files"), "file");
    const records = counted(sum(topics, "records"), "record");
    const row = tally => [
      h("code", {}, tally.name),
      whole(tally.start),
      bar(tally, maxTotal),
      whole(tally.position),
      whole(tally.end),
    ];
    return h(
      "div.audit",
      {},
      h(
        "p",
        {},
        faults.length ? badge("bad", counted(faults.length, "fault")) : badge("good", "No faults"),
        report.conclusion && ` ${report.conclusion}`,
        report.has_ledger !== false &&
          h("span.note", {}, ` ${files} with ${records} in ${bytes(sum(topics, "bytes"))}`),
      ),
      faults
        .slice(0, MAX_FAULTS)
        .map(({ kind, topic, file, message }) =>
          h("p", {}, h("b", {}, `${kind} `), h("code", {}, file ?? topic), " ", prose(message)),
        ),
      faults.length > MAX_FAULTS &&
        h("p.advice", {}, `${faults.length - MAX_FAULTS} more. `, offer(page, "audit")),
      repairs(page, "To rebuild missing files", repair),
      notes.map(note => h("p.note", {}, prose(note))),
      totals.map(total => summary(total, totals.length > 1)),
      repartitions.map(crossing),
      table(
        ["Partition", "#Start", "Offsets by outcome", "#Committed", "#End"],
        all.slice(shown * PAGE_SIZE, (shown + 1) * PAGE_SIZE).map(row),
      ),
      pager(all.length, shown, next => {
        shown = next;
        page.draw();
      }),
    );
  }

  const tools = () => [
    h(
      "select",
      {
        "aria-label": "Period",
        onchange: ({ target }) => {
          period = PERIODS[target.value];
          ask();
        },
      },
      Object.keys(PERIODS).map(name => h("option", { selected: PERIODS[name] === period }, name)),
    ),
    h("button", { onclick: ask }, "Audit again"),
  ];
  ask();
  return {
    render: () => card("Audit", tools(), query.show("Checking the ledger and the files", findings)),
  };
}
