import { badge, card, empty, h, prose, table } from "../dom.js";
import { clock, duration, short, whole } from "../format.js";

/** @param {any} worker @returns {[any, string]} */
function stateOf({ state, status, unready }) {
  if (["starting", "stopping"].includes(state)) return ["plain", state];
  if (!status) return unready ? ["bad", "gone"] : ["plain", "out of reach"];
  if (status.holdups.some(holdup => holdup.broken)) return ["bad", "held up"];
  return unready ? ["plain", "not ready"] : status.holdups.length ? ["slow", "behind"] : ["good", "running"];
}

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function workers(page) {
  const row = worker => {
    const { id, status, unready, unreachable, error, restarts } = worker, isOver = page.overview.state === "finished";
    const reasons = status?.holdups.length ? status.holdups.map(holdup => holdup.reason) : [unready ?? unreachable ?? (error && `it last ended so: ${error}`)];
    return [
      status ? h("a.name", { href: page.link("flow", id) }, id) : id, isOver ? badge("good", "finished") : badge(...stateOf(worker)),
      short(status?.records_per_second), duration(status?.lag_seconds), whole(worker.partition_count), duration(status?.uptime_seconds),
      restarts, worker.version || "–", !isOver && reasons.filter(Boolean).map(reason => h("p", {}, prose(reason))),
    ];
  };
  const goneRow = ({ id, time, error, restarts, version }) =>
    [id, badge("bad", "gone"), "–", "–", "–", "–", restarts, version || "–", prose(`since ${clock(time)}${error ? `: ${error}` : ""}`)];
  return {
    render() {
      const { workers, plan } = page.overview, rows = [...workers.map(row), ...[...page.gone.values()].map(goneRow)];
      return card("Workers", plan && h("span.note", {}, `Plan ${plan.number}: ${plan.reason}`), rows.length
        ? table(["Worker", "State", "#Records/s", "#Behind", "#Partitions", "#Up for", "#Restarts", "#Version", "Why"], rows)
        : empty("No workers", "None is running at present."));
    },
  };
}
