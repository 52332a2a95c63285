// Lays a graph out in layers: each node lies beyond all its inputs, and is ordered to keep edges from crossing.

/** @typedef {{x: number, y: number}} Point */
/** @typedef {{rank: number, at: number, size: number, before: Spot[], after: Spot[]}} Spot */

export const NODE = { width: 184, height: 84 };
const LABEL = { width: 64, height: 22 };
const GAP = { across: 20, right: 76, down: 66 }, LANE = 14, MARGIN = 12, SWEEPS = 8;

/**
 * It runs to the right if that fits into `room`, and otherwise down.
 * @param {string[]} names each after its inputs @param {{from: string, to: string}[]} edges @param {number} room
 * @returns {{nodes: Map<string, Point>, edges: {path: string, label: Point}[], width: number, height: number}}
 */
export function layout(names, edges, room) {
  const ranks = rank(names, edges), depth = Math.max(...ranks.values()) + 1;
  const isRightward = depth * (NODE.width + GAP.right) - GAP.right + 2 * MARGIN <= room;
  const [long, broad, gap] = isRightward ? [NODE.width, NODE.height, GAP.right] : [NODE.height, NODE.width, GAP.down];
  const layers = Array.from({ length: depth }, () => []);
  const add = (rank, size) => layers[rank][layers[rank].push({ rank, size, at: 0, before: [], after: [] }) - 1];
  const spots = new Map(names.map(name => [name, add(ranks.get(name), broad)]));
  // An edge gets a lane of its own in each layer that it passes.
  const chains = edges.map(({ from, to }) => {
    const chain = [spots.get(from)];
    for (let rank = ranks.get(from) + 1; rank < ranks.get(to); rank++) chain.push(add(rank, LANE));
    chain.push(spots.get(to));
    chain.slice(1).forEach((spot, index) => (spot.before.push(chain[index]), chain[index].after.push(spot)));
    return chain;
  });
  arrange(layers);

  const all = layers.flat(), least = Math.min(...all.map(spot => spot.at - spot.size / 2));
  const breadth = Math.max(...all.map(spot => spot.at + spot.size / 2)) - least + 2 * MARGIN;
  const point = (along, at) => isRightward ? { x: along + MARGIN, y: at - least + MARGIN } : { x: at - least + MARGIN, y: along + MARGIN };
  const start = spot => spot.rank * (long + gap), text = (along, at) => Object.values(point(along, at)).join(" ");
  // A label lies on its edge, where no other is, and near the end that tells this edge from its neighbours.
  const labels = [];
  const placeLabel = ([from, to, beyond]) => {
    const onCurve = t => {
      const [eased, middle, rest] = [t * t * (3 - 2 * t), start(to) - gap / 2, 1 - t];
      const along = rest ** 3 * (start(from) + long) + 3 * t * rest * middle + t ** 3 * (start(to) - 7);
      return point(along, from.at + (to.at - from.at) * eased);
    };
    const near = isRightward || Math.abs(from.at - to.at) < LABEL.width ? [0.5] : to.before.length > 1 ? [0.25] : [0.8];
    const choices = beyond ? [point(start(to) + long / 2, to.at)] : [...near, 0.5, 0.7, 0.3, 0.6, 0.4, 0.85, 0.15].map(onCurve);
    const isFree = ({ x, y }) => labels.every(other => Math.abs(other.x - x) > LABEL.width || Math.abs(other.y - y) > LABEL.height);
    labels.push(choices.find(isFree) ?? choices[0]);
    return labels.at(-1);
  };
  const draw = chain => {
    const steps = chain.slice(1).map((spot, index) => {
      const [middle, onward] = [start(spot) - gap / 2, index < chain.length - 2 ? `L${text(start(spot) + long, spot.at)}` : ""];
      return `C${text(middle, chain[index].at)} ${text(middle, spot.at)} ${text(start(spot) - 7, spot.at)}${onward}`;
    });
    return { path: `M${text(start(chain[0]) + long, chain[0].at)}${steps.join("")}`, label: placeLabel(chain) };
  };
  const length = depth * (long + gap) - gap + 2 * MARGIN;
  return {
    nodes: new Map([...spots].map(([name, spot]) => [name, point(start(spot), spot.at - broad / 2)])),
    edges: chains.map(draw),
    width: isRightward ? length : breadth,
    height: isRightward ? breadth : length,
  };
}

/** @param {string[]} names @param {{from: string, to: string}[]} edges @returns {Map<string, number>} */
function rank(names, edges) {
  const ranks = new Map(names.map(name => [name, 0]));
  for (const name of names) {
    ranks.set(name, Math.max(0, ...edges.filter(edge => edge.to === name).map(edge => ranks.get(edge.from) + 1)));
  }
  return ranks;
}

/** Sweeps to and fro, and moves each spot towards its neighbours in the layer just left. @param {Spot[][]} layers */
function arrange(layers) {
  layers.forEach(layer => spread(layer, () => 0));
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const [side, order] = sweep % 2 ? ["after", layers.toReversed()] : ["before", layers];
    for (const layer of order) {
      const wish = spot => spot[side].length ? spot[side].reduce((sum, other) => sum + other.at, 0) / spot[side].length : spot.at;
      spread(layer.sort((a, b) => wish(a) - wish(b)), wish);
    }
  }
}

/** Spots that would overlap form a block, which lies where they wish on average. @param {Spot[]} layer @param {(spot: Spot) => number} wish */
function spread(layer, wish) {
  const blocks = [];
  let edge = 0;
  for (const spot of layer) {
    const packed = edge + spot.size / 2;
    edge += spot.size + GAP.across;
    let block = { members: [[spot, packed]], shift: wish(spot) - packed };
    while (blocks.at(-1)?.shift > block.shift) {
      const last = blocks.pop(), members = [...last.members, ...block.members];
      block = { members, shift: (last.shift * last.members.length + block.shift * block.members.length) / members.length };
    }
    blocks.push(block);
  }
  for (const { members, shift } of blocks) members.forEach(([spot, packed]) => spot.at = Math.round(packed + shift));
}
