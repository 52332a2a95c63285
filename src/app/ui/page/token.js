// The token that lets this tab see records: where it is kept, how it is sent, and the form that
// asks for it.

import { form, h, prose } from "./dom.js";

/** A proxy may serve several workers, each with its own token, under the paths of one origin. */
const STORAGE_KEY = `token ${location.pathname}`;

/**
 * Returns the headers that carry the token, if the user has entered one. A header holds bytes, so
 * the token is sent as UTF-8, with one character for each byte.
 * @returns {Record<string, string>}
 */
export function tokenHeaders() {
  const token = sessionStorage.getItem(STORAGE_KEY);
  if (!token) return {};
  const bytes = Array.from(new TextEncoder().encode(token), byte => String.fromCharCode(byte));
  return { authorization: `Bearer ${bytes.join("")}` };
}

/**
 * Removes what no token can have: white space at its ends, and control characters other than tabs.
 * @param {string} typed
 */
const tidy = typed => typed.replace(/^\p{White_Space}+|\p{White_Space}+$|(?!\t)\p{Cc}/gu, "");

/**
 * Renders the form for the token.
 * @param {string} title what needs the token
 * @param {() => void} retry called once a token has been entered
 */
export function tokenForm(title, retry) {
  const unlock = ({ token }) => {
    sessionStorage.setItem(STORAGE_KEY, tidy(token));
    retry();
  };
  return h(
    "div.empty.unlock",
    {},
    h("strong", {}, sessionStorage.getItem(STORAGE_KEY) ? "That token was not accepted" : title),
    h(
      "p",
      {},
      prose(
        "Enter the `worker.token`, or the `RAINBAND_TOKEN` that `topology ui` was started with. This tab remembers it until you close it.",
      ),
    ),
    form(
      unlock,
      h("input", { name: "token", type: "password", "aria-label": "Token", autocomplete: "off" }),
      h("button", {}, "Unlock"),
    ),
  );
}
