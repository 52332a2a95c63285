import { Failure, Inquiry } from "../api.js";
import { badge, card, empty, form, h, prose } from "../dom.js";
import { clock } from "../format.js";
import { graph } from "../graph.js";

const FATES = {
  delivered: ["good", "It was delivered"], dropped: ["plain", "It was dropped on purpose"], rejected: ["bad", "It was rejected"],
  no_message: ["plain", "That offset has no message"], gap: ["bad", "Retention removed it before it was read"],
  skipped: ["slow", "A seek passed it over"], unaccounted: ["bad", "Nothing accounts for it; run an audit"],
  dismissed: ["plain", "Its dead letter was dismissed"],
  committed: ["good", "It is committed; without a file sink, no more is known"], before_start: ["plain", "It lies before the start"],
  uncommitted: ["slow", "It is not committed yet"], unwritten: ["plain", "The topic has no such offset yet"],
};

/** By component, what became of the record there. @param {any} trace @returns {[string, any, string][]} */
const endings = ({ passes, onward = [] }) => [
  ...passes.flatMap(pass => [
    ...pass.dropped.map(name => [name, "taken", "dropped here"]),
    ...pass.stored.map(name => [name, "good", "stored"]),
    ...pass.files.map(({ sink, file, lines, missing }) =>
      [sink, missing ? "bad" : "good", `${missing ? "missing: " : ""}line ${lines.join(", ")} of ${file}`]),
    ...pass.rejected.map(({ component, error }) => [component, "bad", `rejected${error ? `: ${error}` : ""}`]),
  ]),
  ...onward.flatMap(({ repartition, record, trace }) => [[repartition, "taken", `sent on${record ? ` as ${record}` : ""}`], ...trace ? endings(trace) : []]),
];

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function trace(page) {
  const inquiry = new Inquiry(page.draw), [, topic, partition, offset] = page.argument.match(/^([^:]+):(\d+):(\d+)$/) ?? [];
  if (topic) inquiry.ask([page.name, "trace"], { topic, partition, offset });
  else inquiry.failure = new Failure("Write a topic, a partition and an offset, such as clicks:0:17");

  function path(found) {
    const { components } = page.overview, all = endings(found), ends = new Map(all.map(([name, ...ending]) => [name, ending]));
    // The ledger knows where a record ended. It came there by what lies between that and its spout.
    const [reached, passed] = [new Set([found.spout]), new Set(ends.keys())];
    for (const { name, inputs } of components) if (inputs.some(input => reached.has(input.component))) reached.add(name);
    for (const { name, inputs } of components.toReversed()) {
      if (passed.has(name)) inputs.filter(input => reached.has(input.component)).forEach(input => passed.add(input.component));
    }
    const nodeLook = ({ name }) => {
      const [mood, text] = ends.get(name) ?? (passed.has(name) ? ["taken", name === found.spout ? "read" : "passed"] : ["faded", "not on its way"]);
      return { mood, label: `${name}: ${text}`, body: h("span.ending", {}, text.replace(/ of \S+$/, " of its file")) };
    };
    const pass = ({ fate, at, entry, replay, reason, earlier_topic }) => h("p", {}, badge(...FATES[fate]), h("span.note", {}, " ", [
      at && `committed at ${clock(at)}`, entry != null && `ledger entry ${entry}`, replay && `in the replay ${replay}`,
      earlier_topic && "in an earlier topic of this name", reason,
    ].filter(Boolean).join(", ")));
    return h("div.trace", {},
      found.passes.map(pass),
      found.sent_by && h("p", {}, "It was sent by ", h("a", { href: page.link("trace", found.sent_by) }, found.sent_by)),
      h("ul", {}, all.map(([name, , text]) => h("li", {}, h("code", {}, name), " ", prose(text)))),
      components.length > 0 && graph(components, nodeLook, ({ from, to }) =>
        passed.has(from) && passed.has(to) ? { mood: "taken", weight: 3 } : { mood: "faded" }));
  }

  const finder = () => form(({ record }) => record.trim() === page.argument ? inquiry.again?.() : location.hash = page.link("trace", record.trim()),
    h("input", { name: "record", value: page.argument, "aria-label": "Record", placeholder: "topic:partition:offset", spellcheck: "false" }),
    h("button", {}, "Trace"));
  return {
    render: () => card("Trace", finder(), page.argument ? inquiry.show("Reading the ledger", path)
      : empty("Follow one record", "Give its topic, partition and offset, or click one among the samples or the dead letters.")),
  };
}
