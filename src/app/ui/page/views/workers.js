// The Workers view: a table of the topology's workers, including those that have died since the
// page was opened.

import { badge, card, empty, h, prose, table } from "../dom.js";
import { clock, duration, short, whole } from "../format.js";

/**
 * Returns the health and the label of a worker's badge.
 * @param {any} worker
 * @returns {[any, string]}
 */
function stateOf({ state, status, unready }) {
  if (["starting", "stopping"].includes(state)) return ["plain", state];
  if (!status) return unready ? ["bad", "gone"] : ["plain", "unreachable"];
  const { holdups: bottlenecks } = status;
  if (bottlenecks.some(bottleneck => bottleneck.broken)) return ["bad", "stuck"];
  if (unready) return ["plain", "not ready"];
  return bottlenecks.length ? ["slow", "lagging"] : ["good", "running"];
}

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function workers(page) {
  const row = worker => {
    const { id, status, unready, unreachable, error, restarts } = worker;
    const isFinished = page.overview.state === "finished";
    const bottlenecks = status?.holdups ?? [];
    const reasons = bottlenecks.length
      ? bottlenecks.map(bottleneck => bottleneck.reason)
      : [unready ?? unreachable ?? (error && `the process last exited with: ${error}`)];
    return [
      status ? h("a.name", { href: page.link("flow", id) }, id) : id,
      isFinished ? badge("good", "finished") : badge(...stateOf(worker)),
      short(status?.records_per_second),
      duration(status?.lag_seconds),
      whole(worker.partition_count),
      duration(status?.uptime_seconds),
      restarts,
      worker.version || "–",
      !isFinished && reasons.filter(Boolean).map(reason => h("p", {}, prose(reason))),
    ];
  };
  const goneRow = ({ id, time, error, restarts, version }) => [
    id,
    badge("bad", "gone"),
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
