// The Workers view: a table of the topology's workers, including those that the platform has
// replaced since the page was opened.

import { badge, card, empty, h, prose, table } from "../dom.js";
import { clock, duration, short, whole } from "../format.js";
import { bottleneckLabel, brief, lagTime } from "../health.js";

/**
 * Returns the health and the label of a worker's badge.
 * @param {any} worker
 * @returns {[any, string]}
 */
function stateOf({ state, status, not_running }) {
  if (["starting", "stopping"].includes(state)) return ["plain", state];
  if (state !== "running") return ["bad", state.replace("_", " ")];
  if (!status) return not_running ? ["bad", "no answer"] : ["plain", "unreachable"];
  const [worst] = status.holdups;
  if (worst?.broken) return ["bad", bottleneckLabel(worst)];
  if (not_running) return ["plain", "not ready"];
  if (worst) return worst.kind === "unknown_lag" ? ["plain", "lag unknown"] : ["slow", "lagging"];
  return ["good", "running"];
}

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function workers(page) {
  const row = worker => {
    const { id, status, not_running, unreachable, error, restarts } = worker;
    const isFinished = page.overview.state === "finished";
    const reasons = [
      not_running ?? unreachable,
      ...(status?.holdups ?? []).map(bottleneck => bottleneck.reason),
    ];
    const earlier = [
      error && worker.state === "running" && `The process last exited with: ${error}`,
      status?.last_error &&
        !status.holdups.some(bottleneck => bottleneck.broken) &&
        `Last error, at ${clock(status.last_error.at)}: ${brief(status.last_error.message)}`,
    ];
    return [
      status ? h("a.name", { href: page.link("flow", id) }, id) : id,
      isFinished ? badge("good", "finished") : badge(...stateOf(worker)),
      short(status?.records_per_second),
      lagTime(status?.lag_seconds),
      whole(worker.partition_count),
      duration(status?.uptime_seconds),
      restarts,
      worker.version || "–",
      !isFinished && [
        reasons.filter(Boolean).map(reason => h("p", {}, prose(reason))),
        earlier.filter(Boolean).map(text => h("p.note", {}, prose(text))),
      ],
    ];
  };
  const goneRow = ({ id, time, error, restarts, version }) => [
    id,
    badge("plain", "gone"),
    "–",
    "–",
    "–",
    "–",
    restarts,
    version || "–",
    prose(`since ${clock(time)}${error ? `: ${error}` : ""}`),
  ];
  return {
    render() {
      const { workers, plan } = page.overview;
      const rows = [...workers.map(row), ...[...page.gone.values()].map(goneRow)];
      return card(
        "Workers",
        plan && h("span.note", {}, `Plan ${plan.number}: ${plan.reason}`),
        rows.length
          ? table(
              [
                "Worker",
                "State",
                "#Records/s",
                "#Lag",
                "#Partitions",
                "#Up for",
                "#Restarts",
                "#Version",
                "Why",
              ],
              rows,
            )
          : empty("No workers", "None is running at present."),
      );
    },
  };
}
