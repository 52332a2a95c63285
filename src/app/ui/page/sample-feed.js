// Collects the samples of one stream for one filter, for the panel in sampler.js. A feed starts from
// the workers' recent records, and then polls the API's `tap` query. Each poll brings the workers'
// cursors back, so no record is missed between two polls, and none comes twice.

import { allItems, get } from "./api.js";

/** How many samples a feed keeps, and asks each worker for. */
const MAX_SAMPLES = 30;
const POLL_MS = 1000;

/** @typedef {{component: string, output?: string, worker?: string}} Stream */

export class SampleFeed {
  /** The latest samples, newest first. @type {any[]} */
  samples = [];
  /** Each worker's latest cursor, by its id. @type {Map<string, string>} */
  cursors = new Map();
  /** Why a worker gives no samples, by its id. @type {Map<string, any>} */
  workerErrors = new Map();
  /** How many records the workers had no time to look at. */
  skipped = 0;
  hasAnswer = false;
  /** The error of the latest poll, if it failed. @type {import("./api.js").ApiError?} */
  failure = null;

  /** @param {import("./main.js").Page} page @param {Stream} stream @param {string} filter */
  constructor(page, stream, filter) {
    Object.assign(this, { page, stream, filter });
  }

  /** Polls until `stop` is called. @param {number} delayMs the time before the first poll */
  start(delayMs = 0) {
    this.stop();
    this.timer = setTimeout(() => this.poll(), delayMs);
  }

  stop() {
    clearTimeout(this.timer);
    this.request?.abort();
  }

  async poll() {
    if (document.hidden) return this.start(POLL_MS);
    const began = Date.now();
    this.request = new AbortController();
    const { signal } = this.request;
    const parameters = {
      ...this.stream,
      filter: this.filter,
      recent: "yes",
      after: [...this.cursors.values()].join(","),
      limit: MAX_SAMPLES,
      wait_ms: this.hasAnswer ? POLL_MS : 0,
    };
    const { answer, failure } = await get([this.page.name, "tap"], parameters, 30, signal).then(
      answer => ({ answer, failure: null }),
      failure => ({ answer: null, failure }),
    );
    if (signal.aborted) return;
    this.failure = failure;
    if (answer) this.add(answer);
    // Only the user can mend a bad filter or a missing token.
    if (![400, 401].includes(failure?.status)) this.start(began + POLL_MS - Date.now());
    this.page.draw();
  }

  /** @param {{workers: any[]}} answer */
  add(answer) {
    this.hasAnswer = true;
    const earlierErrors = this.workerErrors;
    this.workerErrors = new Map();
    for (const { id, cursor, error, examined, skipped = 0 } of answer.workers) {
      if (cursor) this.cursors.set(id, cursor);
      this.skipped += skipped;
      const earlier = earlierErrors.get(id);
      // A filter's error holds until the filter has been tried on another record.
      if (error) this.workerErrors.set(id, { error, isOfFilter: examined > 0 });
      else if (earlier?.isOfFilter && !examined) this.workerErrors.set(id, earlier);
    }
    const added = allItems(answer).reverse();
    this.samples = [...added, ...this.samples]
      .sort((a, b) => b.seen_ms - a.seen_ms)
      .slice(0, MAX_SAMPLES);
  }
}
