import { empty, form, h, prose } from "./dom.js";

/** A refusal has the status of its answer, and a failure to connect has none. */
export class Failure extends Error {
  /** @param {string} message @param {number} [status] */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string[]} path below `api/topologies` @param {Record<string, any>} parameters @returns {Promise<any>} */
export async function get(path, parameters = {}, seconds = 30) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null && value !== ""));
  const url = `${["api/topologies", ...path.map(encodeURIComponent)].join("/")}?${query}`;
  const token = sessionStorage.getItem("token");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  let response, answer;
  try {
    response = await fetch(url, { headers, signal: AbortSignal.timeout(seconds * 1000) });
    answer = await response.json();
  } catch {
    throw new Failure(`${location.host} does not answer`);
  }
  if (!response.ok) throw new Failure(answer.error, response.status);
  return answer;
}

/** The items of all workers, each with its `worker`. @param {{workers: any[]}} answer */
export const gathered = answer => answer.workers.flatMap(part => part.items.map(item => ({ ...item, worker: part.id })));

/** A question that is put when someone wants to know, and not every few seconds. */
export class Inquiry {
  /** @param {() => void} draw */
  constructor(draw) {
    this.draw = draw;
  }

  /** @param {string[]} path @param {Record<string, any>} [parameters] */
  async ask(path, parameters) {
    const own = this.again = () => this.ask(path, parameters);
    Object.assign(this, { isWaiting: true, failure: null });
    this.draw();
    const outcome = await get(path, parameters, 70).then(answer => ({ answer }), failure => ({ failure, answer: null }));
    if (own !== this.again) return;
    Object.assign(this, outcome, { isWaiting: false });
    this.draw();
  }

  /** @param {string} doing @param {(answer: any) => any} shown */
  show(doing, shown) {
    if (this.isWaiting) return h("div.empty", { role: "status" }, h("p", {}, `${doing}…`));
    if (this.failure?.status !== 401) {
      return this.failure ? h("div", { role: "alert" }, empty("No answer", prose(this.failure.message))) : shown(this.answer);
    }
    const unlock = ({ token }) => (sessionStorage.setItem("token", token.replace(/[^!-~]/g, "")), this.again());
    return h("div.empty", {},
      h("strong", {}, sessionStorage.getItem("token") ? "That token was not taken" : "Records need the token"),
      h("p", {}, prose("It is `worker.token`, or for `topology ui` its `RAINBAND_TOKEN`. This tab keeps it until it is closed.")),
      form(unlock, h("input", { name: "token", type: "password", "aria-label": "Token", autocomplete: "off" }), h("button", {}, "Unlock")));
  }
}
