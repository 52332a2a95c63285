// The Partitions view: a table of every partition's offsets, lag and state, which can be filtered
// and sorted.

import { PAGE_SIZE, badge, card, empty, h, pager, prose, table } from "../dom.js";
import { counted, duration, whole } from "../format.js";

/** A partition with more lag than this is shown as lagging. */
const LAGGING_SECONDS = 10;

/**
 * Returns the health and the label of a partition's badge.
 * @param {any} partition
 * @returns {[any, string]}
 */
const stateOf = partition =>
  partition.stopped
    ? ["bad", "stopped"]
    : partition.paused
      ? ["slow", "paused"]
      : partition.settled == null
        ? ["plain", "loading"]
        : partition.lag_seconds > LAGGING_SECONDS
          ? ["slow", "lagging"]
          : ["good", "reading"];

const byName = (a, b) => a.topic.localeCompare(b.topic) || a.partition - b.partition;
/** Small lags count as equal, so that rows stay in place. */
const lagOf = partition => (partition.lag_seconds > LAGGING_SECONDS ? partition.lag_seconds : 0);
const ORDERS = {
  "Worst first": (a, b) =>
    Boolean(b.stopped) - Boolean(a.stopped) ||
    Boolean(b.paused) - Boolean(a.paused) ||
    lagOf(b) - lagOf(a) ||
    byName(a, b),
  "By name": byName,
  "By worker": (a, b) => a.worker.localeCompare(b.worker) || byName(a, b),
};

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function partitions(page) {
  const choice = { words: [], order: "Worst first", page: 0 };
  const choose = change => {
    Object.assign(choice, { page: 0 }, change);
    page.draw();
  };
  const row = p => [
    h("code", {}, `${p.topic}:${p.partition}`),
    badge(...stateOf(p)),
    p.worker,
    whole(p.settled),
    whole(p.committed),
    whole(p.end),
    whole(p.lag_records),
    duration(p.lag_seconds),
    prose(p.stopped ?? p.paused ?? ""),
  ];
  return {
    query: { partitions: "yes" },

    render() {
      const all = page.overview.workers.flatMap(
        ({ id, status }) =>
          status?.partitions.map(partition => ({ ...partition, worker: id })) ?? [],
      );
      const fits = p =>
        choice.words.every(word =>
          `${p.topic}:${p.partition} ${stateOf(p)[1]} ${p.worker}`.toLowerCase().includes(word),
        );
      const found = all.filter(fits).sort(ORDERS[choice.order]);
      const states = Map.groupBy(all, partition => stateOf(partition)[1]);
      const shown = Math.min(choice.page, Math.max(0, Math.ceil(found.length / PAGE_SIZE) - 1));
      const tools = [
        h(
          "span.badges",
          {},
          [...states].map(([state, some]) =>
            badge(stateOf(some[0])[0], `${whole(some.length)} ${state}`),
          ),
        ),
        h("input", {
          type: "search",
          "aria-label": "Find",
          placeholder: "Topic, state or worker",
          oninput: ({ target }) => choose({ words: target.value.toLowerCase().split(" ") }),
        }),
        h(
          "select",
          { "aria-label": "Order", onchange: ({ target }) => choose({ order: target.value }) },
          Object.keys(ORDERS).map(order => h("option", {}, order)),
        ),
      ];
      return card(
        counted(all.length, "partition"),
        tools,
        found.length
          ? table(
              [
                "Partition",
                "State",
                "Worker",
                "#Settled",
                "#Committed",
                "#End",
                "#Lag (records)",
                "#Lag (time)",
                "Why",
              ],
              found.slice(shown * PAGE_SIZE, (shown + 1) * PAGE_SIZE).map(row),
            )
          : all.length
            ? empty(
                "No partition matches",
                "Try a part of a topic's name, or a state such as paused.",
              )
            : empty("No partitions", "No reachable worker has a partition assigned."),
        pager(found.length, shown, page => choose({ page })),
      );
    },
  };
}
