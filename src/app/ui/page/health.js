// The summary at the top of every view of a topology: whether it is healthy, if not then why, and
// which command to run next. The server decides all that, in deploy/overview/verdict.rs.

import { deadLetterFigure } from "./dead-letter-count.js";
import { command, h, prose } from "./dom.js";
import { clock, duration, short, whole } from "./format.js";

const MAX_REASONS = 3;
const FRESHNESS = "The age of the oldest record that readers cannot see yet";

/**
 * Shortens each URL in an error message to its scheme and host.
 * @param {string} text
 */
export const brief = text => text.replace(/(\w+:\/\/[^/\s]+)\/\S*(?=: )/g, "$1");

/**
 * Returns the server's verdict as plain text, with the CSS class that colours it.
 * @param {any} overview
 * @returns {{health: "good" | "slow" | "bad" | "plain", text: string}}
 */
export const headline = ({ verdict = { health: "bad", text: "Unknown" } }) => ({
  health: verdict.health,
  text: verdict.text.replaceAll("`", ""),
});

const BOTTLENECK_LABELS = {
  stopped: "partition stopped",
  rejects_all: "rejecting",
  rejects_most: "rejecting",
  failing: "failing",
  unknown_lag: "lag unknown",
};

/** Names a bottleneck in a word or two. @param {{kind: string, broken: boolean}} bottleneck */
export const bottleneckLabel = ({ kind, broken }) =>
  BOTTLENECK_LABELS[kind] ?? (broken ? "stuck" : "slowest");

/** Formats a lag, for which a missing number means that it is unknown. @param {number?} seconds */
export const lagTime = seconds => (seconds == null ? "unknown" : duration(seconds));

/** @param {import("./main.js").Page} page */
export function healthSummary(page) {
  const { overview, link } = page;
  // The API's name for bottlenecks is `holdups`.
  const { holdups: bottlenecks, last_error, components, verdict } = overview;
  const { health, text } = headline(overview);
  // Every worker reports the same outage with a different URL path, so group by the shortened text.
  const reasons = [...Map.groupBy(bottlenecks, bottleneck => brief(bottleneck.reason))];
  const deadLetters = deadLetterFigure(page);
  const figure = (label, value, view, title) =>
    h("a.figure", { href: link(view), title }, h("b", {}, value), label);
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
      verdict.error_is_current &&
        h(
          "p.note.clipped",
          { title: last_error.message },
          `Last error, at ${clock(last_error.at)}: `,
          prose(brief(last_error.message)),
        ),
      verdict.advice && command(...verdict.advice),
    ),
    h(
      "div.figures",
      {},
      overview.state === "finished"
        ? figure("records read", whole(read), "flow")
        : [
            figure("records/s", short(overview.records_per_second), "flow"),
            figure("lag", lagTime(overview.lag_seconds), "partitions"),
            figure("freshness", lagTime(overview.freshness_seconds), "partitions", FRESHNESS),
            figure("workers", `${overview.running_workers}/${overview.wanted_workers}`, "workers"),
          ],
      figure(deadLetters.label, deadLetters.value, "dead-letters"),
    ),
  );
}
