// The Flow view, which is the default: the topology's graph with live rates, and charts of
// throughput and lag. The address may name one worker, whose figures are then shown alone.

import { get } from "../api.js";
import { chart } from "../chart.js";
import { deadLettersOf } from "../dead-letter-count.js";
import { card, empty, h, meter, prose } from "../dom.js";
import { counted, duration, hasEnded, percent, short, whole } from "../format.js";
import { graph } from "../graph.js";
import { bottleneckLabel } from "../health.js";
import { Sampler } from "../sampler.js";

const STEP_MS = 2000;
const HOUR_MS = 3_600_000;
/** With more components than this, the charts go above the graph so that they stay in sight. */
const LARGE = 12;

/**
 * Merges the workers' time series into steps of STEP_MS, with the sum of their rates and the
 * highest lag, which is null if any lag is unknown. Workers sample at different moments, so each
 * point also fills the next step, unless a gap follows it.
 * @param {any[][]} series
 */
function combine(series) {
  const steps = new Map();
  for (const points of series) {
    const pointsByStep = new Map();
    points.forEach((point, index) => {
      const step = Math.floor(point.time_ms / STEP_MS);
      pointsByStep.set(step, point);
      if (!(points[index + 1]?.time_ms - point.time_ms > 3 * STEP_MS))
        pointsByStep.set(step + 1, point);
    });
    for (const [step, point] of pointsByStep) {
      const [rate, lag] = steps.get(step) ?? [0, 0];
      const isLagKnown = lag != null && point.lag_seconds != null;
      const highestLag = isLagKnown ? Math.max(lag, point.lag_seconds) : null;
      steps.set(step, [rate + point.records_per_second, highestLag]);
    }
  }
  return [...steps]
    .sort(([a], [b]) => a - b)
    .slice(0, -1)
    .map(([step, [rate, lag]]) => ({ time: step * STEP_MS, rate, lag }));
}

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function flow(page) {
  const series = new Map();
  const sampler = new Sampler(page);
  const worker = page.argument;
  const isFinished = () => hasEnded(page.overview);
  /** The topology's figures, or those of the chosen worker. */
  const scope = () =>
    (worker ? page.overview.workers.find(({ id }) => id === worker)?.status : page.overview) ?? {
      components: [],
    };
  const bottleneckOf = name => scope().holdups.find(bottleneck => bottleneck.component === name);
  const open = (component, output) => () => sampler.open({ component, output, worker });
  let span = HOUR_MS / 4;

  function nodeLook(c) {
    const bottleneck = bottleneckOf(c.name);
    const [fill, of] = c.queue_ratio == null ? [c.busy_ratio, "busy"] : [c.queue_ratio, "queue"];
    const errorRate = short(c.failures_per_second);
    const errors =
      c.failures_per_second > 0 && !isFinished()
        ? `${errorRate} ${errorRate === "1" ? "error" : "errors"}/s`
        : c.failures > 0 && counted(c.failures, "error");
    const amount = isFinished() ? `${whole(c.received)} in` : `${short(c.received_per_second)}/s`;
    const latency = !isFinished() && c.latency_seconds != null && duration(c.latency_seconds);
    return {
      cssClass: bottleneck && (bottleneck.broken ? "bad" : "slow"),
      tag: bottleneck ? bottleneckLabel(bottleneck) : c.kind,
      label: [
        `${c.name}, ${c.kind}`,
        bottleneck?.reason,
        amount,
        latency && `latency ${latency}`,
        !isFinished() && `${of} ${percent(fill)}`,
        errors,
      ]
        .filter(Boolean)
        .join("; "),
      pick: open(c.name),
      body: [
        h(
          "span.row",
          {},
          h("span", {}, amount),
          errors ? h("span.errors", {}, errors) : null,
          latency && h("span.note", {}, latency),
        ),
        !isFinished() && h("span.row.note", {}, of, meter(fill), percent(fill)),
      ],
    };
  }

  function edgeLook({ from, to, output, grouping, tuples, tuples_per_second }) {
    const amount = isFinished() ? tuples : tuples_per_second;
    const text = isFinished() ? whole(amount) : `${short(amount)}/s`;
    return {
      cssClass: amount > 0 ? (isFinished() ? "taken" : "flowing") : "",
      weight: 1.5 + Math.min(2, Math.log10(1 + amount) / 2.5),
      text: output ? `${output} ${text}` : text,
      label: `Sample the stream from ${from} to ${to}: ${[output, text, grouping].filter(Boolean).join(", ")}`,
      pick: open(from, output),
    };
  }

  function facts(name) {
    const c = scope().components.find(component => component.name === name);
    const all = c && {
      Received: whole(c.received),
      Emitted: whole(c.emitted),
      Dropped: whole(c.dropped),
      Errors: whole(c.failures),
      "Dead letters": deadLettersOf(page, name),
      ...(!isFinished() && {
        Busy: percent(c.busy_ratio),
        Queued: whole(c.queued),
        Latency: duration(c.latency_seconds),
      }),
    };
    return (
      c &&
      h(
        "div",
        {},
        bottleneckOf(name) && h("p", {}, prose(bottleneckOf(name).reason)),
        h(
          "dl",
          {},
          Object.entries(all).map(([label, value]) =>
            h("div", {}, h("dt", {}, label), h("dd", {}, value)),
          ),
        ),
      )
    );
  }

  function charts() {
    const points = combine(
      [...series].filter(([id]) => !worker || id === worker).map(([, points]) => points),
    );
    const to = points.at(-1)?.time ?? Date.now();
    const shown = points.filter(({ time }) => time >= to - span);
    const period = [Math.min(to - 30_000, shown[0]?.time ?? to), to];
    const choice = (label, ms) =>
      h(
        "button",
        {
          "aria-pressed": String(span === ms),
          onclick: () => {
            span = ms;
            page.draw();
          },
        },
        label,
      );
    return card(
      "History",
      [choice("5 min", HOUR_MS / 12), choice("15 min", HOUR_MS / 4), choice("1 h", HOUR_MS)],
      h(
        "div.charts",
        {},
        chart(
          "Records per second",
          shown.map(({ time, rate }) => [time, rate]),
          period,
          short,
        ),
        chart(
          "Lag",
          shown.map(({ time, lag }) => [time, lag]),
          period,
          seconds => `${short(seconds)} s`,
        ),
      ),
    );
  }

  return {
    async refresh() {
      const known = page.overview.workers
        .filter(({ status }) => status)
        .map(({ id }) => series.get(id)?.at(-1)?.time_ms ?? 0);
      for (const { id, items } of (
        await get([page.name, "series"], { after_ms: known.length ? Math.min(...known) : 0 })
      ).workers) {
        const old = series.get(id) ?? [];
        const newest = old.at(-1)?.time_ms ?? 0;
        series.set(id, [
          ...old.filter(point => point.time_ms > newest - HOUR_MS),
          ...items.filter(point => point.time_ms > newest),
        ]);
      }
    },

    render() {
      const { components } = scope();
      const { workers } = page.overview;
      const option = (value, label) => h("option", { value, selected: value === worker }, label);
      const chooser =
        (workers.length > 1 || worker) &&
        h(
          "select",
          {
            "aria-label": "Worker",
            onchange: ({ target }) => (location.hash = page.link("flow", target.value)),
          },
          option("", "All workers"),
          workers.map(({ id }) => option(id, `Worker ${id}`)),
        );
      const picture = components.length
        ? graph(components, nodeLook, edgeLook)
        : empty(
            worker ? `Worker ${worker} does not answer` : "No worker answers",
            "The graph comes from the workers. ",
            h("a", { href: page.link("workers") }, "See why"),
          );
      const culprit =
        components.length > LARGE && components.find(({ name }) => bottleneckOf(name));
      const tools = [
        components.length > 0 && h("span.note", {}, "Click a stream to sample it"),
        culprit &&
          h(
            "button",
            { onclick: () => document.querySelector(".node:is(.bad, .slow)").focus() },
            `Go to ${culprit.name}`,
          ),
        chooser,
      ];
      const cards = [card("Graph", tools, picture), !isFinished() && charts()];
      return [
        h("div", {}, components.length > LARGE ? cards.toReversed() : cards),
        sampler.render(facts),
      ];
    },
  };
}
