// The side panel of the Flow view. A click on a component or a stream in the graph opens it, and it
// shows sample records from the API's `tap` query.

import { OnDemandQuery, allItems } from "./api.js";
import { offer } from "./commands.js";
import { empty, form, h, prose } from "./dom.js";
import { recordId } from "./format.js";

export class Sampler {
  /** @param {import("./main.js").Page} page */
  constructor(page) {
    Object.assign(this, { page, query: new OnDemandQuery(page.draw), stream: null, filter: "" });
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
    this.query.ask([this.page.name, "tap"], { ...this.stream, filter, limit: 10, wait_ms: 3000 });
  }

  close() {
    this.query.cancel();
    Object.assign(this, { stream: null, filter: "" });
    this.page.draw();
    this.opener?.focus();
  }

  /** @param {(component: string) => any} facts renders the figures of a component */
  render(facts) {
    if (!this.stream) return null;
    const {
      stream: { component, output },
      filter,
      page: { link },
    } = this;
    const sample = sample =>
      h(
        "li",
        {},
        h("a", { href: link("trace", recordId(sample)) }, recordId(sample)),
        sample.key != null && h("span.note", {}, ` key ${sample.key}`),
        h("pre", {}, sample.record),
        sample.note && h("p.note", {}, prose(sample.note)),
      );
    const list = answer => [
      answer.workers
        .filter(part => part.error)
        .map(part => h("p.note", {}, `Nothing from worker ${part.id}: ${part.error}`)),
      allItems(answer).length
        ? h("ol.samples", {}, allItems(answer).map(sample))
        : empty(
            "No records arrived",
            filter ? "No sampled record matches the filter." : "The stream is idle or blocked.",
          ),
    ];
    const flags = [
      ...(output ? ["--output", output] : []),
      ...(filter ? ["--filter", filter] : []),
    ];
    return h(
      "aside",
      {
        "aria-label": "Samples",
        onkeydown: event => {
          if (event.key === "Escape") this.close();
        },
      },
      h(
        "div.head",
        {},
        h("h2", { tabindex: -1 }, component, output && ` → ${output}`),
        h("button", { onclick: () => this.close() }, "Close"),
      ),
      facts(component),
      form(
        ({ filter }) => this.sample(filter.trim()),
        h("input", {
          name: "filter",
          "aria-label": "Filter",
          placeholder: "Filter, such as record.country == 'DE'",
          spellcheck: "false",
        }),
        h("button", {}, "Sample"),
      ),
      offer(this.page, "tap", component, ...flags),
      this.query.show("Sampling", list),
    );
  }
}
