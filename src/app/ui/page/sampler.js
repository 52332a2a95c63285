// The side panel of the Flow view. A click on a component or a stream in the graph opens it, and it
// shows the samples of a SampleFeed for as long as it is open.

import { offer } from "./commands.js";
import { empty, form, h, prose } from "./dom.js";
import { clock, counted, hasEnded, recordId } from "./format.js";
import { SampleFeed } from "./sample-feed.js";
import { tokenForm } from "./token.js";

/** The pause in typing after which a filter is tried. */
const TYPING_MS = 400;
/** An example of a filter that works on every stream. */
const GENERAL_EXAMPLE = "message.partition == 0";

/**
 * Returns a filter that matches a sample, or undefined if the sample has no suitable field.
 * @param {{record: string}} [sample]
 */
function exampleFilter(sample) {
  const record = sample && JSON.parse(sample.record);
  if (record?.constructor !== Object) return undefined;
  const isName = name => /^(?!(in|null|true|false)$)[a-z_]\w{0,19}$/i.test(name);
  const isText = value => typeof value === "string" && /^[\w ./@:-]{1,20}$/.test(value);
  const [name, value] =
    Object.entries(record).find(
      ([name, value]) => isName(name) && (isText(value) || Number.isSafeInteger(value)),
    ) ?? [];
  return name && `record.${name} == ${isText(value) ? `'${value}'` : value}`;
}

/**
 * Whether a click is the second of a double click. The first may have opened the panel under the
 * pointer.
 * @param {MouseEvent} event
 */
const isSecondClick = event => event.detail > 1;

export class Sampler {
  /** The feed for the chosen stream and the text in the filter's box, or null while closed. */
  feed = null;
  /** The text in the filter's box. */
  typed = "";
  isPaused = false;

  /** @param {import("./main.js").Page} page */
  constructor(page) {
    this.page = page;
    addEventListener("hashchange", () => this.feed?.stop(), { once: true });
  }

  /** @param {import("./sample-feed.js").Stream} stream */
  open(stream) {
    this.opener = document.activeElement;
    const shown = this.feed?.stream;
    if (shown?.component !== stream.component || shown.output !== stream.output) {
      this.example = undefined;
      this.listen(stream);
    }
    document.querySelector("aside h2").focus();
  }

  /**
   * Replaces the feed, so that what is shown always belongs to the text in the filter's box.
   * @param {import("./sample-feed.js").Stream} stream @param {number} [delayMs]
   */
  listen(stream, delayMs) {
    this.feed?.stop();
    this.feed = new SampleFeed(this.page, stream, this.typed.trim());
    this.isPaused = false;
    this.feed.start(delayMs);
    this.page.draw();
  }

  /** @param {string} text */
  setFilter(text) {
    this.typed = text;
    if (text.trim() !== this.feed.filter) this.listen(this.feed.stream, TYPING_MS);
  }

  togglePause() {
    this.isPaused = !this.isPaused;
    if (this.isPaused) this.feed.stop();
    else this.feed.start();
    this.page.draw();
  }

  close() {
    this.feed.stop();
    Object.assign(this, { feed: null, typed: "" });
    this.page.draw();
    this.opener?.focus();
  }

  /** Says what the feed is doing. */
  renderActivity() {
    const { failure, hasAnswer, filter, skipped } = this.feed;
    if (failure) return null;
    if (this.isPaused) return "Paused.";
    if (!hasAnswer) return "Searching the recent records…";
    if (hasEnded(this.page.overview)) return "The run has ended. Its last records come first.";
    return [
      h("span.live", {}, "Listening. The newest records come first."),
      filter && skipped > 0 && ` The filter had no time for ${counted(skipped, "record")}.`,
    ];
  }

  renderProblems() {
    const { failure, workerErrors, stream } = this.feed;
    if (failure?.status === 401)
      return tokenForm("Records need the token", () => this.listen(stream));
    if (failure) {
      const title = failure.status === 400 ? "No samples" : "No answer";
      return h("div", { role: "alert" }, empty(title, prose(failure.message)));
    }
    return [...workerErrors].map(([id, { error }]) =>
      h("p.note", {}, prose(`Nothing from worker ${id}: ${error}`)),
    );
  }

  renderSamples() {
    const { samples, failure, hasAnswer, filter } = this.feed;
    const item = sample =>
      h(
        "li",
        {},
        h("a", { href: this.page.link("trace", recordId(sample)) }, recordId(sample)),
        sample.seen_ms != null && h("span.note", {}, ` at ${clock(sample.seen_ms)}`),
        sample.key != null && h("span.note", {}, ` key ${sample.key}`),
        h("pre", {}, sample.record),
        sample.note && h("p.note", {}, prose(sample.note)),
      );
    if (samples.length) return h("ol.samples", {}, samples.map(item));
    if (failure || !hasAnswer) return null;
    return filter
      ? empty("No match", "No recent record matches the filter.")
      : empty("No records", "No record has passed here recently.");
  }

  /** @param {(component: string) => any} facts renders the figures of a component */
  render(facts) {
    if (!this.feed) return null;
    const { stream, filter, samples } = this.feed;
    const { component, output } = stream;
    this.example ??= exampleFilter(samples[0]);
    const flags = [
      ...(output ? ["--output", output] : []),
      ...(filter ? ["--filter", filter] : []),
    ];
    const button = (label, action) =>
      h("button", { name: label, onclick: event => isSecondClick(event) || action() }, label);
    // Each part has an element of its own even while it is empty, so that the filter's box keeps
    // its place, and with it the focus.
    return h(
      "aside",
      {
        "aria-label": "Samples",
        onkeydown: event => {
          if (event.key === "Escape") this.close();
        },
        onclick: event => {
          if (isSecondClick(event)) event.preventDefault();
        },
      },
      h(
        "div.head",
        {},
        h("h2", { tabindex: -1 }, component, output && ` → ${output}`),
        button("Close", () => this.close()),
      ),
      h("div", {}, facts(component)),
      form(
        () => this.listen(stream),
        h("input", {
          name: "filter",
          value: this.typed,
          oninput: ({ target }) => this.setFilter(target.value),
          "aria-label": "Filter",
          placeholder: `Filter, such as ${this.example ?? GENERAL_EXAMPLE}`,
          spellcheck: "false",
          autocomplete: "off",
        }),
      ),
      h("div", {}, offer(this.page, "tap", component, ...flags)),
      h(
        "div.activity",
        {},
        h("p.note", {}, this.renderActivity()),
        !hasEnded(this.page.overview) &&
          (this.isPaused || !this.feed.failure) &&
          button(this.isPaused ? "Resume" : "Pause", () => this.togglePause()),
      ),
      h("div", {}, this.renderProblems()),
      this.renderSamples(),
    );
  }
}
