// The count of dead letters at the top of the page. It comes from the API's `dead-letter-count`
// query, which has the totals of the Dead letters view and needs no token.

import { get } from "./api.js";
import { short, whole } from "./format.js";

/**
 * @typedef {object} DeadLetterCount
 * @property {number?} total
 * @property {number?} uncommitted
 * @property {boolean} [partial]
 * @property {{name: string, total: number}[]} [components]
 */

/** @type {Map<string, DeadLetterCount?>} The latest count of each topology. */
const counts = new Map();
/** @type {Set<string>} The topologies whose count is being fetched. */
const polling = new Set();

/**
 * Fetches the count, and redraws. The count is unknown after a failure.
 * @param {import("./main.js").Page} page
 */
export async function pollDeadLetterCount({ name, draw }) {
  if (!name || polling.has(name)) return;
  polling.add(name);
  counts.set(name, await get([name, "dead-letter-count"], {}, 10).catch(() => null));
  polling.delete(name);
  draw();
}

/** @param {import("./main.js").Page} page @returns {DeadLetterCount | undefined | null} */
export const polledCount = ({ name }) => counts.get(name);

/**
 * Returns a component's part of the count, as text.
 * @param {import("./main.js").Page} page @param {string} component
 */
export function deadLettersOf(page, component) {
  const { total, partial, components } = polledCount(page) ?? {};
  if (total == null || !components) return "–";
  return whole(components.find(({ name }) => name === component)?.total ?? 0) + (partial ? "+" : "");
}

/**
 * Returns the figure's value and label. Above a listing, the value is that listing's own total.
 * @param {import("./main.js").Page} page
 * @returns {{value: string, label: string}}
 */
export function deadLetterFigure(page) {
  const { total, partial } = page.deadLetterListing?.() ?? polledCount(page) ?? {};
  return {
    value: short(total) + (partial ? "+" : ""),
    label: total === 1 ? "dead letter" : "dead letters",
  };
}
