import { h, svg } from "./dom.js";
import { clock } from "./format.js";

/** A longer silence is drawn as a gap. */
const GAP_MS = 7000;

/** The next of 1, 2, 4, 6 and 10 times a power of ten. @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 10].find(step => step * power >= value);
}

/**
 * @param {string} title @param {[number, number][]} points times and values
 * @param {[number, number]} span @param {(value: number) => string} format
 */
export function chart(title, points, [from, to], format) {
  const peak = Math.max(0, ...points.map(([, value]) => value)), top = roundUp(Math.max(1, peak));
  const [x, y] = [time => (1000 * (time - from) / (to - from)).toFixed(1), value => (100 - 100 * value / top).toFixed(1)];
  const runs = [];
  points.forEach((point, index) => point[0] - points[index - 1]?.[0] <= GAP_MS ? runs.at(-1).push(point) : runs.push([point]));
  const line = run => run.map(([time, value]) => `${x(time)} ${y(value)}`).join("L");
  const latest = points.length ? format(points.at(-1)[1]) : "no figures yet";
  const point = ({ currentTarget: plot, clientX }) => {
    const box = plot.getBoundingClientRect(), wanted = from + (to - from) * (clientX - box.left) / box.width;
    const [time, value] = points.find(([time]) => time >= wanted) ?? points.at(-1) ?? [];
    if (time) plot.closest("figure").querySelector("b").textContent = `${format(value)} at ${clock(time)}`;
  };
  return h("figure.chart", {},
    h("figcaption", {}, title, h("b", {}, latest)),
    h("div.scale", { "aria-hidden": "true" }, [top, top / 2, 0].map(value => h("span", {}, format(value)))),
    svg("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}: at most ${format(peak)}`, onpointermove: point },
      svg("path", { class: "grid", d: "M0 0H1000M0 50H1000M0 100H1000" }),
      svg("path", { class: "area", d: runs.map(run => `M${x(run[0][0])} 100L${line(run)}V100z`).join("") }),
      svg("path", { class: "line", d: runs.map(run => `M${line(run)}`).join("") })),
    h("div.times", { "aria-hidden": "true" }, h("span", {}, clock(from)), h("span", {}, clock(to))));
}
