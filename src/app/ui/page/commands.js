// The commands that the page offers to copy. The server builds their words, in
// deploy/command_lines.rs, and leaves out a command that cannot work for the topology.

import { command, h, prose } from "./dom.js";

/**
 * Renders a command with a Copy button, or nothing if the topology has no such command.
 * @param {import("./main.js").Page} page
 * @param {string} name such as `audit`
 * @param {string[]} more further arguments
 */
export function offer({ overview }, name, ...more) {
  const words = overview.commands[name];
  return words && command(...words, ...more);
}

/**
 * Renders the replays that would repair something, and why the rest cannot be repaired.
 * @param {import("./main.js").Page} page
 * @param {string} purpose the words before each command
 * @param {{replays: string[][], refused: {what: string, reason: string}[]}} [repair]
 */
export function repairs(page, purpose, { replays = [], refused = [] } = {}) {
  if (!page.overview.commands.replay) return null;
  return [
    replays.map(flags => h("p.advice", {}, `${purpose}: `, offer(page, "replay", ...flags))),
    refused.map(({ what, reason }) =>
      h("p.refusal", {}, prose(`A replay would refuse ${what}: ${reason}.`)),
    ),
  ];
}
