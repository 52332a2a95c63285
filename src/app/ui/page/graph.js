// Draws a topology's components and streams, for the Flow and Trace views. layout.js computes the
// positions from the sizes that measure.js finds, and the caller supplies each node's and edge's
// appearance.
//
// Nodes and edge labels are HTML elements in the order of the flow, so a screen reader can read the
// graph without the picture.

import { h, svg } from "./dom.js";
import { layout } from "./layout.js";
import { measure } from "./measure.js";

/**
 * @typedef {{cssClass?: string, tag?: string, body: any, label: string, pick?: () => void}} NodeLook
 */
/**
 * @typedef {{cssClass?: string, weight?: number, text?: string, label?: string, pick?: () => void}} EdgeLook
 */

/** The graph shrinks to fit, down to this scale. Beyond that it scrolls, to keep text legible. */
const MIN_SCALE = 0.62;

/**
 * Renders a node, without its position and size.
 * @param {any} component @param {NodeLook} look
 */
function nodeBox({ name, kind }, { cssClass = "", tag = kind, body, label, pick }) {
  const attributes = {
    class: `node ${kind} ${cssClass}`,
    role: !pick && "img",
    onclick: pick,
    title: label,
    "aria-label": label,
    "data-name": name,
  };
  const top = h("span.top", {}, h("b", {}, name), h("span.tag", {}, tag));
  return h(pick ? "button" : "div", attributes, top, body);
}

/**
 * @param {any[]} components
 * @param {(component: any) => NodeLook} nodeLook
 * @param {(edge: any) => EdgeLook} edgeLook
 */
export function graph(components, nodeLook, edgeLook) {
  const names = components.map(component => component.name);
  const room = document.getElementById("view").clientWidth - 36;
  const edges = components
    .flatMap(({ name, inputs }) =>
      inputs.map(input => ({ ...input, from: input.component, to: name })),
    )
    .filter(edge => names.includes(edge.from))
    .map(edge => ({ ...edge, look: edgeLook(edge) }));
  const boxes = components.map(component => nodeBox(component, nodeLook(component)));
  const sizes = measure(
    [location.hash, ...names].join(),
    boxes.map(box => box.cloneNode(true)),
    edges.filter(({ look }) => look.text).map(({ look }) => h("button.rate", {}, look.text)),
  );
  const { nodes, edges: lines, width, height } = layout(names, edges, room / 0.8, sizes);
  const drawn = edges.map((edge, index) => ({ ...edge, ...lines[index] }));
  const at = ({ x, y }) => ({ left: `${x}px`, top: `${y}px` });

  const line = ({ path, look, repartition }) =>
    svg("path", {
      d: path,
      class: `edge ${look.cssClass ?? ""} ${repartition ? "repartition" : ""}`,
      "stroke-width": look.weight ?? 1.5,
      "marker-end": "url(#arrow)",
    });
  const stream = ({ look, label }) =>
    look.text &&
    h(
      "button.rate",
      { style: at(label), onclick: look.pick, "aria-label": look.label, title: look.label },
      look.text,
    );
  const node = (name, index) => {
    const size = { width: `${sizes.node.width}px`, height: `${sizes.node.height}px` };
    Object.assign(boxes[index].style, at(nodes.get(name)), size);
    return [boxes[index], drawn.filter(edge => edge.from === name).map(stream)];
  };
  const arrow = svg(
    "marker",
    {
      id: "arrow",
      markerUnits: "userSpaceOnUse",
      markerWidth: 8,
      markerHeight: 8,
      refX: 1,
      refY: 4,
      orient: "auto",
    },
    svg("path", { d: "M0 0L8 4L0 8z" }),
  );
  const zoom = Math.max(MIN_SCALE, Math.min(1, room / width));
  return h(
    "div.scroll",
    {},
    h(
      "div.graph",
      {
        role: "group",
        "aria-label": "The graph",
        style: { width: `${width}px`, height: `${height}px`, zoom },
      },
      svg("svg", { width, height, "aria-hidden": "true" }, arrow, drawn.map(line)),
      names.map(node),
    ),
  );
}
