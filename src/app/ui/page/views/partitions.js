// The Partitions view: a table of every partition's offsets, lag and state, which can be filtered
// and sorted.

import { PAGE_SIZE, badge, card, empty, h, pager, prose, table } from "../dom.js";
import { counted, whole } from "../format.js";
import { brief, lagTime } from "../health.js";

/** The health and the label of the badge for each of the API's states. */
const STATES = {
  unowned: ["bad", "no owner"],
  stopped: ["bad", "stopped"],
  paused: ["slow", "paused"],
  lagging: ["slow", "lagging"],
  loading: ["plain", "loading"],
  unknown: ["plain", "unknown"],
  reading: ["good", "reading"],
  ended: ["plain", "ended"],
};

const byName = (a, b) => a.topic.localeCompare(b.topic) || a.partition - b.partition;
const ORDERS = {
  // The API lists the partitions in this order.
  "Worst first": () => 0,
  "By name": byName,
  "By worker": (a, b) =>
    (a.worker ?? "").localeCompare(b.worker ?? "", "en", { numeric: true }) || byName(a, b),
};

/**
 * Whether a partition matches what the user has typed. `worker 1` matches that worker's id, and
 * any other word a part of the partition's name, its state or its worker.
 * @param {any} partition
 * @param {string} search
 */
function matches({ topic, partition, state, worker }, search) {
  const id = worker?.toLowerCase() ?? "";
  const text = `${topic}:${partition} ${STATES[state][1]} ${id && `worker ${id}`}`.toLowerCase();
  // A numeric id must match whole, so that worker 1 is not found in worker 10.
  const isWorker = wanted => (/^\d+$/.test(id) ? id === wanted : id.includes(wanted));
  const terms = search.toLowerCase().matchAll(/\bworker[\s:=#]+(\S+)|\S+/g);
  return terms.every(([word, wanted]) => (wanted ? isWorker(wanted) : text.includes(word)));
}

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function partitions(page) {
  const choice = { search: "", order: "Worst first", page: 0 };
  const choose = change => {
    Object.assign(choice, { page: 0 }, change);
    page.draw();
  };
  const row = p => [
    h("code", {}, `${p.topic}:${p.partition}`),
    badge(...STATES[p.state]),
    p.worker ?? "–",
    whole(p.settled),
    whole(p.committed),
    whole(p.end),
    p.lag_records == null ? "unknown" : whole(p.lag_records),
    lagTime(p.lag_seconds),
    lagTime(p.freshness_seconds),
    prose(brief(p.why ?? "")),
  ];
  return {
    query: { partitions: "yes" },

    render() {
      // The overview that another view has fetched lists no partitions.
      if (!page.isLoaded) return card("Partitions", null, empty("", "Asking the workers…"));
      const all = page.overview.partitions;
      const found = all.filter(p => matches(p, choice.search)).sort(ORDERS[choice.order]);
      const states = Map.groupBy(all, partition => partition.state);
      const shown = Math.min(choice.page, Math.max(0, Math.ceil(found.length / PAGE_SIZE) - 1));
      const tools = [
        h(
          "span.badges",
          {},
          [...states].map(([state, some]) =>
            badge(STATES[state][0], `${whole(some.length)} ${STATES[state][1]}`),
          ),
        ),
        h("input", {
          type: "search",
          "aria-label": "Find",
          placeholder: "Topic, state, worker 1",
          oninput: ({ target }) => choose({ search: target.value }),
        }),
        h(
          "select",
          { "aria-label": "Order", onchange: ({ target }) => choose({ order: target.value }) },
          Object.keys(ORDERS).map(order => h("option", {}, order)),
        ),
      ];
      return card(
        all.length ? counted(all.length, "partition") : "Partitions",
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
                "#Freshness",
                "Why",
              ],
              found.slice(shown * PAGE_SIZE, (shown + 1) * PAGE_SIZE).map(row),
            )
          : all.length
            ? empty(
                "No partition matches",
                "Try a part of a topic's name, a state such as paused, or worker and its id.",
              )
            : empty("No partitions are known", "No worker that answers has listed any."),
        pager(found.length, shown, page => choose({ page })),
      );
    },
  };
}
