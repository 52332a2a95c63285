// The Trace view: shows what happened to one record, and highlights its path in the graph. The data
// comes from the API's `trace` query, like that of `topology trace`.

import { ApiError, OnDemandQuery } from "../api.js";
import { badge, card, empty, form, h, prose } from "../dom.js";
import { clock } from "../format.js";
import { graph } from "../graph.js";

/** The health and the description of each fate that the API reports. */
const FATES = {
  delivered: ["good", "It was delivered"],
  dropped: ["plain", "It was dropped on purpose"],
  rejected: ["bad", "It was rejected"],
  no_message: ["plain", "That offset has no message"],
  gap: ["bad", "Retention removed it before it was read"],
  skipped: ["slow", "A seek skipped it"],
  unaccounted: ["bad", "Nothing accounts for it; run an audit"],
  dismissed: ["plain", "Its dead letter was dismissed"],
  committed: ["good", "It is committed; without a file sink, no more is known"],
  before_start: ["plain", "It is before the offset at which the topology began"],
  uncommitted: ["slow", "It is not committed yet"],
  unwritten: ["plain", "The topic has no such offset yet"],
};

/**
 * Lists where the record ended, as [component, health, description].
 * @param {any} trace
 * @returns {[string, any, string][]}
 */
const endings = ({ passes, onward = [] }) => [
  ...passes.flatMap(pass => [
    ...pass.dropped.map(name => [name, "taken", "dropped here"]),
    ...pass.stored.map(name => [name, "good", "stored"]),
    ...pass.files.map(({ sink, file, lines, missing }) => [
      sink,
      missing ? "bad" : "good",
      `${missing ? "missing: " : ""}line ${lines.join(", ")} of ${file}`,
    ]),
    ...pass.rejected.map(({ component, error }) => [
      component,
      "bad",
      `rejected${error ? `: ${error}` : ""}`,
    ]),
  ]),
  ...onward.flatMap(({ repartition, record, trace }) => [
    [repartition, "taken", `sent on${record ? ` as ${record}` : ""}`],
    ...(trace ? endings(trace) : []),
  ]),
];

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function trace(page) {
  const query = new OnDemandQuery(page.draw);
  const [, topic, partition, offset] = page.argument.match(/^([^:]+):(\d+):(\d+)$/) ?? [];
  if (topic) query.ask([page.name, "trace"], { topic, partition, offset });
  else
    query.failure = new ApiError("Write a topic, a partition and an offset, such as clicks:0:17");

  function path(found) {
    const { components } = page.overview;
    const all = endings(found);
    const ends = new Map(all.map(([name, ...ending]) => [name, ending]));
    // The ledger records only where a record ended. Its path is inferred as the components that are
    // both downstream of its spout (`reached`) and upstream of an ending (`passed`).
    const reached = new Set([found.spout]);
    const passed = new Set(ends.keys());
    for (const { name, inputs } of components)
      if (inputs.some(input => reached.has(input.component))) reached.add(name);
    for (const { name, inputs } of components.toReversed()) {
      if (passed.has(name))
        inputs
          .filter(input => reached.has(input.component))
          .forEach(input => passed.add(input.component));
    }
    const nodeLook = ({ name }) => {
      const [health, text] =
        ends.get(name) ??
        (passed.has(name)
          ? ["taken", name === found.spout ? "read" : "passed"]
          : ["faded", "not on its path"]);
      return {
        cssClass: health,
        label: `${name}: ${text}`,
        body: h("span.ending", {}, text.replace(/ of \S+$/, " of its file")),
      };
    };
    const pass = ({ fate, at, entry, replay, reason, earlier_topic }) =>
      h(
        "p",
        {},
        badge(...FATES[fate]),
        h(
          "span.note",
          {},
          " ",
          [
            at && `committed at ${clock(at)}`,
            entry != null && `ledger entry ${entry}`,
            replay && `in the replay ${replay}`,
            earlier_topic && "in an earlier topic of this name",
            reason,
          ]
            .filter(Boolean)
            .join(", "),
        ),
      );
    return h(
      "div.trace",
      {},
      found.passes.map(pass),
      found.sent_by &&
        h(
          "p",
          {},
          "It was sent by ",
          h("a", { href: page.link("trace", found.sent_by) }, found.sent_by),
        ),
      h(
        "ul",
        {},
        all.map(([name, , text]) => h("li", {}, h("code", {}, name), " ", prose(text))),
      ),
      components.length > 0 &&
        graph(components, nodeLook, ({ from, to }) =>
          passed.has(from) && passed.has(to)
            ? { cssClass: "taken", weight: 3 }
            : { cssClass: "faded" },
        ),
    );
  }

  const submit = ({ record }) => {
    if (record.trim() === page.argument) query.again?.();
    else location.hash = page.link("trace", record.trim());
  };
  const finder = () =>
    form(
      submit,
      h("input", {
        name: "record",
        value: page.argument,
        "aria-label": "Record",
        placeholder: "topic:partition:offset",
        spellcheck: "false",
      }),
      h("button", {}, "Trace"),
    );
  return {
    render: () =>
      card(
        "Trace",
        finder(),
        page.argument
          ? query.show("Reading the ledger", path)
          : empty(
              "Follow one record",
              "Give its topic, partition and offset, or click one among the samples or the dead letters.",
            ),
      ),
  };
}
