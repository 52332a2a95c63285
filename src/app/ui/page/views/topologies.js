// The start view: a table of all topologies, with the least healthy first. If there is only one
// topology, it redirects to that.

import { badge, card, empty, h, prose, table } from "../dom.js";
import { short } from "../format.js";
import { headline, lagTime } from "../health.js";

const URGENCY = ["bad", "slow", "plain", "good"];

/** @param {import("../main.js").Page} page @returns {import("../main.js").View} */
export default function topologies(page) {
  const row = topology => {
    const { health, text } = headline(topology);
    return [
      h("a.name", { href: `#/${encodeURIComponent(topology.name)}` }, topology.name),
      badge(health, text),
      prose(topology.error ?? topology.holdups[0]?.reason ?? ""),
      short(topology.records_per_second),
      topology.wanted_workers && topology.state !== "deactivated" ? lagTime(topology.lag_seconds) : "–",
      topology.error ? "–" : `${topology.running_workers}/${topology.wanted_workers}`,
      topology.version ?? "–",
    ];
  };
  return {
    async refresh() {
      const [only, other] = page.overview.topologies;
      if (only && !other && location.hash === "")
        location.replace(`#/${encodeURIComponent(only.name)}`);
    },

    render() {
      const urgency = topology => URGENCY.indexOf(headline(topology).health);
      const all = page.overview.topologies.toSorted((a, b) => urgency(a) - urgency(b));
      return card(
        "Submitted here",
        null,
        all.length
          ? table(
              ["Name", "State", "Why", "#Records/s", "#Lag", "#Workers", "#Version"],
              all.map(row),
            )
          : empty(
              "No topology is submitted",
              prose("A topology appears here once you `submit` its TOML file, crate or binary."),
            ),
      );
    },
  };
}
