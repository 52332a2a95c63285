// Builds and updates all elements of the page, and provides its shared widgets. Strings only ever
// become text nodes, so a record's content cannot inject markup.

/** @typedef {Node | string | number | false | null | undefined | Child[]} Child */
/** @typedef {Record<string, any>} Attributes */

/** @param {Element} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Child[]} children @returns {Node[]} */
const nodes = children =>
  children
    .flat(Infinity)
    .filter(child => child !== false && child != null && child !== "")
    .map(child => (child instanceof Node ? child : document.createTextNode(child)));

/**
 * Creates an HTML element.
 * @param {string} tag with classes, as in `p.note`
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  return fill(
    document.createElement(name),
    { class: classes.join(" ") || null, ...attributes },
    children,
  );
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Makes `children` the content of `parent`. Only what differs is changed, so focus, selection
 * and a screen reader's position survive each update.
 * @param {Element} parent @param {Child[]} children
 */
export function show(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old.nodeType === Node.TEXT_NODE) {
      if (old.data !== next.data) old.data = next.data;
    } else update(old, next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

/** @param {HTMLElement} old @param {HTMLElement} next */
function update(old, next) {
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = next.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const event of [
    "onclick",
    "oninput",
    "onchange",
    "onsubmit",
    "onpointermove",
    "onpointerleave",
  ]) {
    old[event] = next[event];
  }
  show(old, ...next.childNodes);
}

/**
 * Renders a message, showing the names between backticks as code.
 * @param {string} text
 */
export const prose = text =>
  text.split(/`([^`]*)`/).map((part, index) => (index % 2 ? h("code", {}, part) : part));

/**
 * Renders the placeholder for a view with nothing to show.
 * @param {string} title
 * @param {Child[]} hint
 */
export const empty = (title, ...hint) =>
  h("div.empty", {}, h("strong", {}, title), h("p", {}, hint));

/** @param {string} title @param {Child} tools @param {Child[]} body */
export const card = (title, tools, ...body) =>
  h("section.card", {}, h("div.head", {}, h("h2", {}, title), h("div.tools", {}, tools)), body);

/** @param {"good" | "slow" | "bad" | "plain"} health @param {string} text */
export const badge = (health, text) => h(`span.badge.${health}`, {}, text);

/** @param {number} share from 0 to 1 */
export const meter = share =>
  h(
    "span.meter",
    { "aria-hidden": "true" },
    h(share >= 0.9 ? "i.full" : "i", { style: { width: `${Math.round(share * 100)}%` } }),
  );

/**
 * @param {string[]} heads the headings; that of a numeric column begins with `#`
 * @param {Child[][]} rows
 */
export function table(heads, rows) {
  const kind = column => (heads[column].startsWith("#") ? ".number" : "");
  return h(
    "div.scroll",
    { tabindex: 0 },
    h(
      "table",
      {},
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          heads.map((head, column) =>
            h(`th${kind(column)}`, { scope: "col" }, head.replace("#", "")),
          ),
        ),
      ),
      h(
        "tbody",
        {},
        rows.map(row =>
          h(
            "tr",
            {},
            row.map((cell, column) => h(`td${kind(column)}`, {}, cell)),
          ),
        ),
      ),
    ),
  );
}

/** The number of table rows on one page. */
export const PAGE_SIZE = 50;

/** @param {number} count @param {number} page @param {(page: number) => void} goTo */
export function pager(count, page, goTo) {
  const last = Math.min(count, (page + 1) * PAGE_SIZE);
  return (
    count > PAGE_SIZE &&
    h(
      "div.pager",
      {},
      h(
        "button",
        { "aria-disabled": String(page === 0), onclick: () => page > 0 && goTo(page - 1) },
        "Previous",
      ),
      h("span", {}, `${page * PAGE_SIZE + 1} to ${last} of ${count.toLocaleString("en")}`),
      h(
        "button",
        { "aria-disabled": String(last === count), onclick: () => last < count && goTo(page + 1) },
        "Next",
      ),
    )
  );
}

/** @param {(fields: Record<string, string>) => void} onSubmit @param {Child[]} children */
export const form = (onSubmit, ...children) =>
  h(
    "form",
    {
      onsubmit: event => {
        event.preventDefault();
        onSubmit(Object.fromEntries(new FormData(event.target)));
      },
    },
    children,
  );

/**
 * Renders a command with a Copy button. Words with shell metacharacters are quoted.
 * @param {string[]} words
 */
export function command(...words) {
  const text = words
    .map(word => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`))
    .join(" ");
  const copy = ({ target }) => {
    getSelection().selectAllChildren(target.previousSibling);
    navigator.clipboard?.writeText(text).then(
      () => (target.textContent = "Copied"),
      () => {},
    );
  };
  return h(
    "span.command",
    {},
    h("code", {}, text),
    h("button", { onclick: copy, "aria-label": `Copy ${text}` }, "Copy"),
  );
}
