// The summary at the top of every view of a topology: whether it is healthy, if not then why, and
// which command to run next.

import { offer } from "./commands.js";
import { h, prose } from "./dom.js";
import { clock, counted, duration, short, whole } from "./format.js";

const MAX_REASONS = 3;

/**
 * Shortens each URL in an error message to its scheme and host.
 * @param {string} text
 */
export const brief = text => text.replace(/(\w+:\/\/[^/\s]+)\/\S*(?=: )/g, "$1");

/**
 * Sums up a topology in a few words. `health` is also the CSS class that colours them. The API's
 * name for bottlenecks is `holdups`.
 * @param {any} overview
 * @returns {{health: "good" | "slow" | "bad" | "plain", text: string}}
 */
export function headline({ state, holdups: bottlenecks = [], keeping_up, lag_seconds }) {
  const cause =
    bottlenecks.find(bottleneck => bottleneck.broken && bottleneck.component) ??
    bottlenecks.find(bottleneck => bottleneck.broken) ??
    bottlenecks[0];
  const where = cause?.component ? ` at ${cause.component}` : "";
  if (state === "finished") return { health: "good", text: "Finished" };
  if (state === "deactivated") return { health: "plain", text: "Deactivated" };
  if (state === "changing") return { health: "plain", text: "Being updated" };
  if (state === "degraded" || (where && cause.broken))
    return { health: "bad", text: where ? `Stuck${where}` : "Partly down" };
  if (state !== "running")
    return { health: "bad", text: { down: "Down", failed: "Failed" }[state] ?? "Unknown" };
  if (keeping_up === false)
    return {
      health: "slow",
      text: `Lagging by ${duration(lag_seconds)}${where && `, bottleneck${where}`}`,
    };
  return keeping_up
    ? { health: "good", text: "Keeping up" }
    : { health: "plain", text: "Running, but unreachable" };
}

/**
 * Returns the command that is most likely to help, if any.
 * @param {import("./main.js").Page} page
 */
function advice(page) {
  const { state, holdups: bottlenecks, submitted, wanted_workers } = page.overview;
  if (!submitted) return null;
  const run = (verb, ...more) => offer(page, verb, ...more);
  if (state === "deactivated") return run("activate");
  if (state === "failed") return run("history");
  if (bottlenecks.some(bottleneck => bottleneck.broken)) return run("logs");
  return (
    state === "running" &&
    bottlenecks.length > 0 &&
    run("rebalance", "--workers", String(wanted_workers + 1))
  );
}

/** @param {import("./main.js").Page} page */
export function healthSummary(page) {
  const { overview, link, gone } = page;
  const { holdups: bottlenecks, last_error, components } = overview;
  const { health, text } = headline(overview);
  // Every worker reports the same outage with a different URL path, so group by the shortened text.
  const sorted = bottlenecks.toSorted(
    (a, b) => b.broken - a.broken || Boolean(b.component) - Boolean(a.component),
  );
  const reasons = [...Map.groupBy(sorted, bottleneck => brief(bottleneck.reason))];
  const deadLetters = components.reduce((sum, component) => sum + component.dead_letters, 0);
  const figure = (label, value, view) =>
    h("a.figure", { href: link(view) }, h("b", {}, value), label);
  const read = components
    .filter(component => component.inputs.length === 0)
    .reduce((sum, spout) => sum + spout.received, 0);
  return h(
    `div.health.${health}`,
    {},
    h(
      "div.words",
      {},
      h("h2", {}, text),
      reasons
        .slice(0, MAX_REASONS)
        .map(([text, [{ reason }]]) => h("p", { title: reason }, prose(text))),
      reasons.length > MAX_REASONS &&
        h("p", {}, h("a", { href: link("workers") }, `${reasons.length - MAX_REASONS} more`)),
      gone.size > 0 &&
        h(
          "p",
          {},
          h("a", { href: link("workers") }, `${counted(gone.size, "worker")} gone`),
          " since this page was opened",
        ),
      last_error &&
        h(
          "p.note.clipped",
          { title: last_error.message },
          `Last error, at ${clock(last_error.at)}: `,
          prose(brief(last_error.message)),
        ),
      advice(page),
    ),
    h(
      "div.figures",
      {},
      overview.state === "finished"
        ? figure("records read", whole(read), "flow")
        : [
            figure("records/s", short(overview.records_per_second), "flow"),
            figure("lag", duration(overview.lag_seconds), "partitions"),
            figure("workers", `${overview.ready_workers}/${overview.wanted_workers}`, "workers"),
          ],
      figure("dead letters", short(deadLetters), "dead-letters"),
    ),
  );
}
