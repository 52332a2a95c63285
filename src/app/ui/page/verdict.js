// The first thing on every view: is it well, and if not, why, and what to type.

import { command, h, prose } from "./dom.js";
import { clock, counted, duration, short, whole } from "./format.js";

const MOST_REASONS = 3;

/** Of a server's URL, only the server stays. @param {string} text */
export const brief = text => text.replace(/(\w+:\/\/[^/\s]+)\/\S*(?=: )/g, "$1");

/** @param {any} overview @returns {{mood: "good" | "slow" | "bad" | "plain", text: string}} */
export function headline({ state, holdups = [], keeping_up, lag_seconds }) {
  const cause = holdups.find(holdup => holdup.broken && holdup.component) ?? holdups.find(holdup => holdup.broken) ?? holdups[0];
  const by = cause?.component ? ` by ${cause.component}` : "";
  if (state === "finished") return { mood: "good", text: "Finished" };
  if (state === "deactivated") return { mood: "plain", text: "Deactivated" };
  if (state === "changing") return { mood: "plain", text: "Being updated" };
  if (state === "degraded" || by && cause.broken) return { mood: "bad", text: by ? `Held up${by}` : "Partly down" };
  if (state !== "running") return { mood: "bad", text: { down: "Down", failed: "Failed" }[state] ?? "Unknown" };
  if (keeping_up === false) return { mood: "slow", text: `${duration(lag_seconds)} behind${by && `, held up${by}`}` };
  return keeping_up ? { mood: "good", text: "Keeping up" } : { mood: "plain", text: "Running, but out of reach" };
}

/** @param {import("./main.js").Page} page */
function advice({ name, overview: { state, holdups, submitted, wanted_workers, flags } }) {
  if (!submitted) return null;
  const run = (verb, ...more) => command("topology", verb, name, ...more, ...flags);
  if (state === "deactivated") return run("activate");
  if (state === "failed") return run("history");
  if (holdups.some(holdup => holdup.broken)) return run("logs");
  return state === "running" && holdups.length > 0 && run("rebalance", "--workers", String(wanted_workers + 1));
}

/** @param {import("./main.js").Page} page */
export function verdict(page) {
  const { overview, link, gone } = page, { holdups, last_error, components } = overview, { mood, text } = headline(overview);
  // Each worker tells of the same outage, with a path of its own.
  const sorted = holdups.toSorted((a, b) => b.broken - a.broken || Boolean(b.component) - Boolean(a.component));
  const reasons = [...Map.groupBy(sorted, holdup => brief(holdup.reason))];
  const letters = components.reduce((sum, component) => sum + component.dead_letters, 0);
  const figure = (label, value, view) => h("a.figure", { href: link(view) }, h("b", {}, value), label);
  const read = components.filter(component => component.inputs.length === 0).reduce((sum, spout) => sum + spout.received, 0);
  return h(`div.verdict.${mood}`, {},
    h("div.words", {},
      h("h2", {}, text),
      reasons.slice(0, MOST_REASONS).map(([text, [{ reason }]]) => h("p", { title: reason }, prose(text))),
      reasons.length > MOST_REASONS && h("p", {}, h("a", { href: link("workers") }, `${reasons.length - MOST_REASONS} more`)),
      gone.size > 0 && h("p", {}, h("a", { href: link("workers") }, `${counted(gone.size, "worker")} gone`), " since this page was opened"),
      last_error && h("p.note.clipped", { title: last_error.message }, `Last error, at ${clock(last_error.at)}: `, prose(brief(last_error.message))),
      advice(page)),
    h("div.figures", {},
      overview.state === "finished" ? figure("records read", whole(read), "flow") : [
        figure("records/s", short(overview.records_per_second), "flow"),
        figure("behind", duration(overview.lag_seconds), "partitions"),
        figure("workers", `${overview.ready_workers}/${overview.wanted_workers}`, "workers"),
      ],
      figure("dead letters", short(letters), "dead-letters")));
}
