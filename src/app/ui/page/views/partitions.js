import { PAGE, badge, card, empty, h, pager, prose, table } from "../dom.js";
import { counted, duration, whole } from "../format.js";

const BEHIND_SECONDS = 10;

/** @param {any} partition @returns {[any, string]} */
const stateOf = partition =>
  partition.stopped ? ["bad", "stopped"] : partition.paused ? ["slow", "paused"] : partition.settled == null ? ["plain", "loading"]
    : partition.lag_seconds > BEHIND_SECONDS ? ["slow", "behind"] : ["good", "reading"];

const byName = (a, b) => a.topic.localeCompare(b.topic) || a.partition - b.partition;
/** Small lags count as equal, so that rows stay in place. */
const lagOf = partition => partition.lag_seconds > BEHIND_SECONDS ? partition.lag_seconds : 0;
const ORDERS = {
  "Worst first": (a, b) => Boolean(b.stopped) - Boolean(a.stopped) || Boolean(b.paused) - Boolean(a.paused) || lagOf(b) - lagOf(a) || byName(a, b),
  "By name": byName,
  "By worker": (a, b) => a.worker.localeCompare(b.worker) || byName(a, b),
};

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function partitions(page) {
  const choice = { words: [], order: "Worst first", page: 0 };
  const choose = change => (Object.assign(choice, { page: 0 }, change), page.draw());
  const row = p => [
    h("code", {}, `${p.topic}:${p.partition}`), badge(...stateOf(p)), p.worker, whole(p.settled), whole(p.committed), whole(p.end),
    whole(p.lag_records), duration(p.lag_seconds), prose(p.stopped ?? p.paused ?? ""),
  ];
  return {
    query: { partitions: "yes" },

    render() {
      const all = page.overview.workers.flatMap(({ id, status }) => status?.partitions.map(partition => ({ ...partition, worker: id })) ?? []);
      const fits = p => choice.words.every(word => `${p.topic}:${p.partition} ${stateOf(p)[1]} ${p.worker}`.toLowerCase().includes(word));
      const found = all.filter(fits).sort(ORDERS[choice.order]), states = Map.groupBy(all, partition => stateOf(partition)[1]);
      const shown = Math.min(choice.page, Math.max(0, Math.ceil(found.length / PAGE) - 1));
      const tools = [
        h("span.badges", {}, [...states].map(([state, some]) => badge(stateOf(some[0])[0], `${whole(some.length)} ${state}`))),
        h("input", { type: "search", "aria-label": "Find", placeholder: "Topic, state or worker", oninput: ({ target }) => choose({ words: target.value.toLowerCase().split(" ") }) }),
        h("select", { "aria-label": "Order", onchange: ({ target }) => choose({ order: target.value }) }, Object.keys(ORDERS).map(order => h("option", {}, order))),
      ];
      return card(counted(all.length, "partition"), tools,
        found.length
          ? table(["Partition", "State", "Worker", "#Settled", "#Committed", "#End", "#Lag", "#Behind", "Why"], found.slice(shown * PAGE, (shown + 1) * PAGE).map(row))
          : all.length ? empty("None fits", "Try a part of a topic's name, or a state such as paused.")
            : empty("No partitions", "No worker that answers holds any at present."),
        pager(found.length, shown, page => choose({ page })));
    },
  };
}
