// The panel that opens on a click in the graph.

import { Inquiry, gathered } from "./api.js";
import { command, empty, form, h, prose } from "./dom.js";
import { place } from "./format.js";

export class Sampler {
  /** @param {import("./main.js").Page} page */
  constructor(page) {
    Object.assign(this, { page, inquiry: new Inquiry(page.draw), stream: null, filter: "" });
  }

  /** @param {{component: string, output?: string, worker?: string}} stream */
  open(stream) {
    Object.assign(this, { stream, opener: document.activeElement });
    this.sample(this.filter);
    document.querySelector("aside h2").focus();
  }

  /** @param {string} filter */
  sample(filter) {
    this.filter = filter;
    this.inquiry.ask([this.page.name, "tap"], { ...this.stream, filter, limit: 10, wait_ms: 3000 });
  }

  close() {
    Object.assign(this, { stream: null, filter: "" });
    this.page.draw();
    this.opener?.focus();
  }

  /** @param {(component: string) => any} facts */
  render(facts) {
    if (!this.stream) return null;
    const { stream: { component, output }, filter, page: { name, link, overview } } = this;
    const sample = sample => h("li", {},
      h("a", { href: link("trace", place(sample)) }, place(sample)),
      sample.key != null && h("span.note", {}, ` key ${sample.key}`),
      h("pre", {}, sample.record),
      sample.note && h("p.note", {}, prose(sample.note)));
    const list = answer => [
      answer.workers.filter(part => part.error).map(part => h("p.note", {}, `Nothing from worker ${part.id}: ${part.error}`)),
      gathered(answer).length ? h("ol.samples", {}, gathered(answer).map(sample))
        : empty("No records came", filter ? "None that was looked at fits the filter." : "The stream was quiet, or is held up."),
    ];
    const flags = [...output ? ["--output", output] : [], ...filter ? ["--filter", filter] : []];
    const where = overview.submitted ? overview.flags : ["--at", location.host];
    return h("aside", { "aria-label": "Samples", onkeydown: event => { if (event.key === "Escape") this.close(); } },
      h("div.head", {}, h("h2", { tabindex: -1 }, component, output && ` → ${output}`), h("button", { onclick: () => this.close() }, "Close")),
      facts(component),
      form(({ filter }) => this.sample(filter.trim()),
        h("input", { name: "filter", "aria-label": "Filter", placeholder: "Filter, such as record.country == 'DE'", spellcheck: "false" }),
        h("button", {}, "Sample")),
      command("topology", "tap", name, component, ...flags, ...where),
      this.inquiry.show("Sampling", list));
  }
}
