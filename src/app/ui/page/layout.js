// Computes a layered layout for graph.js. Each node is in a later layer than all of its inputs, and
// nodes are ordered within a layer to reduce edge crossings.
//
// Positions are computed "along" the flow and "across" it, and are converted to x and y at the end.

/** @typedef {{x: number, y: number}} Point */
/**
 * A place in a layer for a node or a passing edge. `at` is its centre, across the flow.
 * @typedef {{rank: number, at: number, size: number, before: Slot[], after: Slot[]}} Slot
 */

/** `label` is the room beside an edge's label, between the layers of a rightward graph. */
const GAP = { across: 20, label: 16, down: 66 };
const EDGE_SLOT_SIZE = 14;
const MARGIN = 12;
const SWEEPS = 8;

/**
 * Lays the graph out from left to right if that fits in `room` pixels, and otherwise downwards.
 * @param {string[]} names each after its inputs @param {{from: string, to: string}[]} edges @param {number} room
 * @param {import("./measure.js").Sizes} sizes
 * @returns {{nodes: Map<string, Point>, edges: {path: string, label: Point}[], width: number, height: number}}
 */
export function layout(names, edges, room, { node, label }) {
  const ranks = rank(names, edges);
  const depth = Math.max(...ranks.values()) + 1;
  const gapRight = label.width + GAP.label;
  const isRightward = depth * (node.width + gapRight) - gapRight + 2 * MARGIN <= room;
  const [long, broad, gap] = isRightward
    ? [node.width, node.height, gapRight]
    : [node.height, node.width, GAP.down];
  // A passing edge has its label between the nodes of a layer.
  const edgeSlotSize = Math.max(EDGE_SLOT_SIZE, isRightward ? 0 : label.width - GAP.across);
  const layers = Array.from({ length: depth }, () => []);
  const add = (rank, size) => {
    const slot = { rank, size, at: 0, before: [], after: [] };
    layers[rank].push(slot);
    return slot;
  };
  const slots = new Map(names.map(name => [name, add(ranks.get(name), broad)]));
  // An edge gets a narrow slot of its own in each layer that it passes through.
  const chains = edges.map(({ from, to }) => {
    const chain = [slots.get(from)];
    for (let rank = ranks.get(from) + 1; rank < ranks.get(to); rank++)
      chain.push(add(rank, edgeSlotSize));
    chain.push(slots.get(to));
    chain.slice(1).forEach((slot, index) => {
      slot.before.push(chain[index]);
      chain[index].after.push(slot);
    });
    return chain;
  });
  arrange(layers);

  const all = layers.flat();
  const least = Math.min(...all.map(slot => slot.at - slot.size / 2));
  const breadth = Math.max(...all.map(slot => slot.at + slot.size / 2)) - least + 2 * MARGIN;
  const point = (along, at) =>
    isRightward
      ? { x: along + MARGIN, y: at - least + MARGIN }
      : { x: at - least + MARGIN, y: along + MARGIN };
  const start = slot => slot.rank * (long + gap);
  const text = (along, at) => Object.values(point(along, at)).join(" ");
  // Each label goes on its edge, clear of other labels, and near the end where this edge is
  // furthest from its neighbours.
  const labels = [];
  const placeLabel = ([from, to, beyond]) => {
    const onCurve = t => {
      const eased = t * t * (3 - 2 * t);
      const middle = start(to) - gap / 2;
      const rest = 1 - t;
      const along =
        rest ** 3 * (start(from) + long) + 3 * t * rest * middle + t ** 3 * (start(to) - 7);
      return point(along, from.at + (to.at - from.at) * eased);
    };
    const near =
      isRightward || Math.abs(from.at - to.at) < label.width
        ? [0.5]
        : to.before.length > 1
          ? [0.25]
          : [0.8];
    const choices = beyond
      ? [point(start(to) + long / 2, to.at)]
      : [...near, 0.5, 0.7, 0.3, 0.6, 0.4, 0.85, 0.15].map(onCurve);
    const isFree = ({ x, y }) =>
      labels.every(
        other => Math.abs(other.x - x) > label.width || Math.abs(other.y - y) > label.height,
      );
    labels.push(choices.find(isFree) ?? choices[0]);
    return labels.at(-1);
  };
  const draw = chain => {
    const steps = chain.slice(1).map((slot, index) => {
      const middle = start(slot) - gap / 2;
      const onward = index < chain.length - 2 ? `L${text(start(slot) + long, slot.at)}` : "";
      return `C${text(middle, chain[index].at)} ${text(middle, slot.at)} ${text(start(slot) - 7, slot.at)}${onward}`;
    });
    return {
      path: `M${text(start(chain[0]) + long, chain[0].at)}${steps.join("")}`,
      label: placeLabel(chain),
    };
  };
  const length = depth * (long + gap) - gap + 2 * MARGIN;
  return {
    nodes: new Map(
      [...slots].map(([name, slot]) => [name, point(start(slot), slot.at - broad / 2)]),
    ),
    edges: chains.map(draw),
    width: isRightward ? length : breadth,
    height: isRightward ? breadth : length,
  };
}

/**
 * Returns each node's layer, which is one past its deepest input.
 * @param {string[]} names
 * @param {{from: string, to: string}[]} edges
 * @returns {Map<string, number>}
 */
function rank(names, edges) {
  const ranks = new Map(names.map(name => [name, 0]));
  for (const name of names) {
    ranks.set(
      name,
      Math.max(0, ...edges.filter(edge => edge.to === name).map(edge => ranks.get(edge.from) + 1)),
    );
  }
  return ranks;
}

/**
 * Sweeps forwards and backwards, moving each slot towards its neighbours in the previous layer.
 * @param {Slot[][]} layers
 */
function arrange(layers) {
  layers.forEach(layer => spread(layer, () => 0));
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const [side, order] = sweep % 2 ? ["after", layers.toReversed()] : ["before", layers];
    for (const layer of order) {
      const target = slot =>
        slot[side].length
          ? slot[side].reduce((sum, other) => sum + other.at, 0) / slot[side].length
          : slot.at;
      spread(
        layer.sort((a, b) => target(a) - target(b)),
        target,
      );
    }
  }
}

/**
 * Places each slot as near to its target as it can. Slots that would overlap form a block, which is
 * placed at the mean of their targets.
 * @param {Slot[]} layer
 * @param {(slot: Slot) => number} target
 */
function spread(layer, target) {
  const blocks = [];
  let edge = 0;
  for (const slot of layer) {
    const packed = edge + slot.size / 2;
    edge += slot.size + GAP.across;
    let block = { members: [[slot, packed]], shift: target(slot) - packed };
    while (blocks.at(-1)?.shift > block.shift) {
      const last = blocks.pop();
      const members = [...last.members, ...block.members];
      block = {
        members,
        shift:
          (last.shift * last.members.length + block.shift * block.members.length) / members.length,
      };
    }
    blocks.push(block);
  }
  for (const { members, shift } of blocks)
    members.forEach(([slot, packed]) => (slot.at = Math.round(packed + shift)));
}
