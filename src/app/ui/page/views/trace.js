// The Trace view: shows what happened to one record, and highlights its path in the graph. The
// API's `trace` query decides the verdict and the fate of each component, and `topology trace`
// prints the same words.

import { ApiError, OnDemandQuery } from "../api.js";
import { card, empty, form, h, prose } from "../dom.js";
import { graph } from "../graph.js";

/**
 * @typedef {object} TraceReport The parts of the API's answer that this view shows.
 * @property {string} record
 * @property {{health: string, text: string}} [verdict] Absent if the worker is an older program.
 * @property {{record: string, text: string?, details: string[]}[]} steps
 * @property {{name: string, fate: string, text: string, from: string[]}[]} components
 */

/** The CSS class of a node, by the fate of its component. */
const NODE_CLASSES = {
  not_reached: "faded",
  not_taken: "faded",
  unknown: "unknown",
  dropped: "taken",
  passed: "taken",
  removed: "taken",
  stored: "good",
  staged: "slow",
  dismissed: "taken",
  rejected: "bad",
  missing: "bad",
};
/** What is shown for a component that the answering worker's version of the topology lacks. */
const UNKNOWN = { fate: "unknown", text: "not known", from: [] };
const HOW_TO_WRITE = "Write a topic, a partition and an offset, such as clicks:0:17";

/**
 * Removes what comes along when a record's name is copied: spaces, quotes and punctuation around
 * its parts, and the commas with which the page groups the digits of an offset.
 * @param {string} typed
 */
function tidy(typed) {
  const parts = typed.replace(/[\p{Cf}"'`]|[\s.,:;]+$/gu, "").split(":");
  const ungrouped = part => (/^\d{1,3}(,\d{3})+$/.test(part) ? part.replaceAll(",", "") : part);
  return parts.map(part => ungrouped(part.trim())).join(":");
}

/** @param {any[]} components from the overview @param {TraceReport} report */
function path(components, report) {
  const traced = name => report.components.find(one => one.name === name) ?? UNKNOWN;
  const nodeLook = ({ name }) => {
    const { fate, text } = traced(name);
    return {
      cssClass: NODE_CLASSES[fate],
      label: `${name}: ${text}`,
      body: h("span.ending", {}, prose(text)),
    };
  };
  const edgeLook = ({ from, to }) => {
    if (traced(to).from.includes(from)) return { cssClass: "taken", weight: 3 };
    return traced(to).fate === "unknown" ? {} : { cssClass: "faded" };
  };
  return graph(components, nodeLook, edgeLook);
}

/** @param {import("../main.js").Page} page @param {TraceReport} report */
function result(page, report) {
  const { record, verdict, steps } = report;
  if (!verdict) return h("pre", {}, `${page.argument}\n${JSON.stringify(report, null, 2)}`);
  const { components } = page.overview;
  const linked = other =>
    other === record
      ? h("code", {}, other)
      : h("a", { href: page.link("trace", other) }, h("code", {}, other));
  const step = ({ record, text, details }) => [
    text && h("p", {}, linked(record), " ", prose(text)),
    details.length > 0 &&
      h(
        "ul",
        {},
        details.map(line => h("li", {}, prose(line))),
      ),
  ];
  return h(
    "div.trace",
    {},
    h(`p.outcome.${verdict.health}`, { role: "status" }, linked(record), " ", prose(verdict.text)),
    steps.map(step),
    components.length > 0 && path(components, report),
  );
}

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function trace(page) {
  const query = new OnDemandQuery(page.draw);
  const [, topic, partition, offset] = page.argument.match(/^([^:]+):(\d+):(\d+)$/) ?? [];
  if (topic) query.ask([page.name, "trace"], { topic, partition, offset });
  else query.failure = new ApiError(HOW_TO_WRITE, 400);

  // A box that has the focus outlives a navigation, and ignores its `value` attribute once edited.
  const keptBox = document.querySelector("#view input[name=record]");
  if (keptBox) keptBox.value = page.argument;

  const submit = ({ record }) => {
    const name = tidy(record);
    if (name === page.argument) query.again?.();
    else location.hash = page.link("trace", name);
  };
  const finder = () =>
    form(
      submit,
      h("input", {
        name: "record",
        value: page.argument,
        "aria-label": "Record",
        placeholder: "topic:partition:offset",
        autocomplete: "off",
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
          ? query.show(`Tracing ${page.argument}`, report => result(page, report))
          : empty(
              "Follow one record",
              "Give its topic, partition and offset, or click one among the samples or the dead letters.",
            ),
      ),
  };
}
