// An SVG line chart of one time series, for the Flow view.

import { h, svg } from "./dom.js";
import { clock } from "./format.js";

/** Points that are further apart than this are not joined by a line. */
const GAP_MS = 7000;

/**
 * Rounds up to 1, 2, 4, 6 or 10 times a power of ten, for the top of the axis.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 10].find(step => step * power >= value);
}

/**
 * @param {string} title @param {[number, number?][]} points times, and values or null if unknown
 * @param {[number, number]} span @param {(value: number) => string} format
 */
export function chart(title, points, [from, to], format) {
  const peak = Math.max(0, ...points.map(([, value]) => value ?? 0));
  const top = roundUp(Math.max(1, peak));
  const x = time => ((1000 * (time - from)) / (to - from)).toFixed(1);
  const y = value => (100 - (100 * value) / top).toFixed(1);
  const runs = [];
  points.forEach(([time, value], index) => {
    if (value == null) return;
    const [timeBefore, valueBefore] = points[index - 1] ?? [];
    if (valueBefore == null || time - timeBefore > GAP_MS) runs.push([]);
    runs.at(-1).push([time, value]);
  });
  const text = value => (value == null ? "unknown" : format(value));
  const line = run => run.map(([time, value]) => `${x(time)} ${y(value)}`).join("L");
  const latest = points.length ? text(points.at(-1)[1]) : "no figures yet";
  const showValueAtPointer = ({ currentTarget: plot, clientX }) => {
    const box = plot.getBoundingClientRect();
    const wanted = from + ((to - from) * (clientX - box.left)) / box.width;
    const [time, value] = points.find(([time]) => time >= wanted) ?? points.at(-1) ?? [];
    if (time)
      plot.closest("figure").querySelector("b").textContent = `${text(value)} at ${clock(time)}`;
  };
  return h(
    "figure.chart",
    {},
    h("figcaption", {}, title, h("b", {}, latest)),
    h(
      "div.scale",
      { "aria-hidden": "true" },
      [top, top / 2, 0].map(value => h("span", {}, format(value))),
    ),
    svg(
      "svg",
      {
        viewBox: "0 0 1000 100",
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title}: at most ${format(peak)}`,
        onpointermove: showValueAtPointer,
      },
      svg("path", { class: "grid", d: "M0 0H1000M0 50H1000M0 100H1000" }),
      svg("path", {
        class: "area",
        d: runs.map(run => `M${x(run[0][0])} 100L${line(run)}V100z`).join(""),
      }),
      svg("path", { class: "line", d: runs.map(run => `M${line(run)}`).join("") }),
    ),
    h("div.times", { "aria-hidden": "true" }, h("span", {}, clock(from)), h("span", {}, clock(to))),
  );
}
