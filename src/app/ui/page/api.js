// The client of the JSON API in ui/api.rs. It sends the token that the user has entered, and asks
// for the token when the server requires it.

import { empty, h, prose } from "./dom.js";
import { tokenForm, tokenHeaders } from "./token.js";

/** The shortest pause before a failed query is sent again. */
const RETRY_MS = 2000;

/** Aborted when the user leaves the view. This listener runs before that of main.js. */
let currentView = new AbortController();
addEventListener("hashchange", () => {
  currentView.abort();
  currentView = new AbortController();
});

/** A failed request. `status` is the HTTP status, or undefined if the server did not answer. */
export class ApiError extends Error {
  /** @param {string} message @param {number} [status] */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string[]} path below `api/topologies`
 * @param {Record<string, any>} parameters
 * @param {AbortSignal} [abandoned] closes the connection, upon which the server stops its work
 * @returns {Promise<any>}
 */
export async function get(path, parameters = {}, seconds = 30, abandoned) {
  const query = new URLSearchParams(
    Object.entries(parameters).filter(([, value]) => value != null && value !== ""),
  );
  const url = `${["api/topologies", ...path.map(encodeURIComponent)].join("/")}?${query}`;
  const headers = tokenHeaders();
  let response;
  let answer;
  try {
    const timeout = AbortSignal.timeout(seconds * 1000);
    const signal = abandoned ? AbortSignal.any([timeout, abandoned]) : timeout;
    response = await fetch(url, { headers, signal });
    answer = await response.json();
  } catch {
    throw new ApiError(`${location.host} does not answer`);
  }
  if (!response.ok) throw new ApiError(answer.error, response.status);
  return answer;
}

/**
 * Joins the items of all workers in a response, and adds the worker's id to each.
 * @param {{workers: any[]}} answer
 */
export const allItems = answer =>
  answer.workers.flatMap(part => part.items.map(item => ({ ...item, worker: part.id })));

/**
 * A costly query, such as an audit, that runs when the user asks instead of on every refresh. It is
 * repeated while it fails, and cancelled when the user asks again or leaves the view.
 */
export class OnDemandQuery {
  /** @param {() => void} draw */
  constructor(draw) {
    this.draw = draw;
  }

  /** @param {string[]} path @param {Record<string, any>} [parameters] */
  async ask(path, parameters) {
    this.again = () => this.ask(path, parameters);
    Object.assign(this, { isWaiting: true, failure: null });
    this.draw();
    await this.update(path, parameters);
  }

  /**
   * Like `ask`, but the previous answer stays on screen until the next one arrives.
   * @param {string[]} path @param {Record<string, any>} [parameters]
   */
  async update(path, parameters) {
    this.cancel();
    this.request = new AbortController();
    const abandoned = AbortSignal.any([this.request.signal, currentView.signal]);
    const began = Date.now();
    this.isUnderWay = true;
    const outcome = await get(path, parameters, 70, abandoned).then(
      answer => ({ answer, failure: null }),
      failure => ({ failure, answer: null }),
    );
    if (abandoned.aborted) return;
    Object.assign(this, outcome, { isWaiting: false, isUnderWay: false });
    this.draw();
    // Only the user can mend a bad request or a missing token.
    if (!outcome.failure || [400, 401].includes(outcome.failure.status)) return;
    const retry = () => {
      if (abandoned.aborted) return;
      if (document.hidden) setTimeout(retry, RETRY_MS);
      else this.update(path, parameters);
    };
    // A query that was slow to fail gets as long a pause, so that it does not occupy the worker.
    setTimeout(retry, Math.max(RETRY_MS, Date.now() - began));
  }

  /** Abandons the request that is under way, and any retry. */
  cancel() {
    this.request?.abort();
  }

  /**
   * Renders `doing` while waiting, then the answer, an error or a form for the token.
   * @param {string} doing
   * @param {(answer: any) => any} shown
   */
  show(doing, shown) {
    if (this.isWaiting) return h("div.empty", { role: "status" }, h("p", {}, `${doing}…`));
    if (!this.failure) return shown(this.answer);
    const { status, message } = this.failure;
    if (status === 401) return tokenForm("Records need the token", () => this.again());
    const title = [400, 403].includes(status) ? "Not accepted" : "No answer";
    return h("div", { role: "alert" }, empty(title, prose(message)));
  }
}
