// Finds the size that a graph's nodes and edge labels need for their text, by laying copies of them
// out where nobody sees them. graph.js passes the sizes on to layout.js.

import { h } from "./dom.js";

/** @typedef {{width: number, height: number}} Size */
/** @typedef {{node: Size, label: Size}} Sizes */

const SMALLEST = { node: { width: 184, height: 84 }, label: { width: 60, height: 22 } };
/** Text that needs a wider node than this is wrapped. */
const MAX_NODE_WIDTH = 264;
/** Sizes are rounded up to this, which also leaves room for the wider letters of a scaled graph. */
const STEP = 8;

/** The sizes of the graph that was measured last. They only grow, so that it does not jitter. */
let last = { key: "", sizes: SMALLEST };

/**
 * Returns the size that fits every node, and the size that fits every label.
 * @param {string} key identifies the graph
 * @param {HTMLElement[]} nodes @param {HTMLElement[]} labels
 * @returns {Sizes}
 */
export function measure(key, nodes, labels) {
  const least = key === last.key ? last.sizes : SMALLEST;
  const largest = (elements, side, atLeast) => {
    const needed = Math.max(0, ...elements.map(element => element.getBoundingClientRect()[side]));
    return needed + 2 <= atLeast ? atLeast : Math.ceil((needed + 2) / STEP) * STEP;
  };
  const stage = h("div.measured", {}, nodes, labels);
  document.body.append(stage);
  const width = Math.min(MAX_NODE_WIDTH, largest(nodes, "width", least.node.width));
  const label = { ...least.label, width: largest(labels, "width", least.label.width) };
  // Text that only just fits is counted as wrapped, since it may wrap in a scaled graph.
  const narrower = width === MAX_NODE_WIDTH ? width - STEP : width;
  for (const node of nodes) node.style.width = `${narrower}px`;
  const height = largest(nodes, "height", least.node.height);
  stage.remove();
  last = { key, sizes: { node: { width, height }, label } };
  return last.sizes;
}
