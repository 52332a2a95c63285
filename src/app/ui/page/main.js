// The page's entry point. It picks a view from the address (`#/TOPOLOGY/VIEW/ARGUMENT`), fetches
// the overview every two seconds, and redraws. Each view is a module in views/.

import { ApiError, get } from "./api.js";
import { pollDeadLetterCount } from "./dead-letter-count.js";
import { empty, h, prose, show } from "./dom.js";
import { clock } from "./format.js";
import { brief, headline, healthSummary } from "./health.js";
import audit from "./views/audit.js";
import files from "./views/files.js";
import flow from "./views/flow.js";
import deadLetters from "./views/dead-letters.js";
import partitions from "./views/partitions.js";
import topologies from "./views/topologies.js";
import trace from "./views/trace.js";
import workers from "./views/workers.js";

/**
 * @typedef {object} Page What a view is given.
 * @property {string} name The topology's name, or "" for the list of topologies.
 * @property {string} argument What follows the view in the address.
 * @property {any} overview The latest overview from the API.
 * @property {boolean} isLoaded Whether `overview` was fetched for this view, with its `query`.
 * @property {Map<string, any>} gone Workers that have vanished since the page was opened, by id.
 * @property {(view: string, argument?: string) => string} link
 * @property {() => void} draw
 * @property {() => any} [deadLetterListing] Returns what the Dead letters view is showing.
 */
/** @typedef {{render: () => any, refresh?: () => Promise<void>, query?: object}} View */

const VIEWS = {
  flow: ["Flow", flow],
  partitions: ["Partitions", partitions],
  workers: ["Workers", workers],
  files: ["Files", files],
  "dead-letters": ["Dead letters", deadLetters],
  trace: ["Trace", trace],
  audit: ["Audit", audit],
};
const PERIOD_MS = 2000;
/** The page is stale once this many polls were skipped, because an earlier one has no answer. */
const MAX_MISSED_POLLS = 3;
const element = id => document.getElementById(id);

/** @type {Page} */
let page;
/** @type {View} */
let view;
let timer;
/** The page whose overview is being fetched, and the view whose own data is. */
let pendingPage, pendingView;
let missedPolls = 0;
/** The error of the latest refresh, if it failed. */
let failure;
/** The time of the latest successful refresh. */
let lastUpdate;
let isPaused = false;

/** Switches to the view that the address names. */
function route() {
  const decode = part => {
    try {
      return decodeURIComponent(part);
    } catch {
      return part;
    }
  };
  const [name = "", wanted, argument = ""] = location.hash.split("/").slice(1).map(decode);
  const chosen = Object.hasOwn(VIEWS, wanted) ? wanted : "flow";
  const kept = page?.name === name ? page : { gone: new Map() };
  const link = (to, what) =>
    ["#", ...[name, to, what].filter(Boolean).map(encodeURIComponent)].join("/");
  const thisPage = {
    name,
    argument,
    link,
    chosen,
    overview: kept.overview,
    gone: kept.gone,
    isLoaded: false,
    // Does nothing once the user has navigated elsewhere.
    draw: () => thisPage === page && view && draw(),
  };
  page = thisPage;
  view = null;
  view = (name ? VIEWS[chosen][1] : topologies)(page);
  show(element("title"), name || "Topologies");
  show(
    element("views"),
    name &&
      Object.entries(VIEWS).map(([to, [label]]) =>
        h("a", { href: link(to), "aria-current": to === chosen && "page" }, label),
      ),
  );
  const hadFocus = element("view").contains(document.activeElement);
  // Within one view, keep the elements if a form control has the focus. Its value is what caused
  // this navigation.
  if (kept.chosen !== chosen || !document.activeElement.matches("#view form *, #view select"))
    element("view").replaceChildren();
  draw();
  if (hadFocus && document.activeElement === document.body)
    element("view").focus({ preventScroll: true });
  refresh();
}

/** Fetches the overview, and schedules the next poll whether or not this one gets an answer. */
async function refresh() {
  clearTimeout(timer);
  if (!isPaused && !document.hidden) timer = setTimeout(poll, PERIOD_MS);
  if (pendingPage === page) return;
  // The user may navigate while the request is under way.
  const thisPage = (pendingPage = page);
  const thisView = view;
  const outcome = await get(thisPage.name ? [thisPage.name] : [], thisView.query).then(
    overview => ({ overview }),
    error => ({ error }),
  );
  if (thisPage !== page) return;
  pendingPage = null;
  missedPolls = 0;
  failure = outcome.error;
  if (outcome.overview) {
    noteGone(page, outcome.overview);
    Object.assign(page, { overview: outcome.overview, isLoaded: true });
    lastUpdate = Date.now();
    pollDeadLetterCount(page);
  }
  draw();
  if (failure || !thisView.refresh || pendingView === thisView) return;
  pendingView = thisView;
  // Errors are ignored here, because the overview already shows that no worker answers.
  await thisView.refresh().catch(() => {});
  if (pendingView === thisView) pendingView = null;
  thisPage.draw();
}

/** A server that is frozen accepts a request and never answers, so no error reports it in time. */
function poll() {
  if (pendingPage && ++missedPolls >= MAX_MISSED_POLLS) {
    failure = new ApiError(`${location.host} does not answer`);
    draw();
  }
  refresh();
}

/**
 * Remembers workers that have vanished unplanned, as a Pod does that is replaced under a new name.
 * @param {Page} page
 * @param {any} next
 */
function noteGone({ overview, gone }, next) {
  if ([overview?.state, next.state].includes("deactivated")) return;
  for (const old of overview?.workers ?? []) {
    const isPlanned = overview.state === "changing" || next.wanted_workers < overview.wanted_workers;
    if (!isPlanned && old.version === next.version) gone.set(old.id, { ...old, time: Date.now() });
  }
  for (const worker of next.workers ?? []) gone.delete(worker.id);
}

function draw() {
  const { name, overview } = page;
  const isUnknown = failure?.status === 404 || failure?.status === 400;
  const title = failure ? "Disconnected" : name && overview ? headline(overview).text : "";
  document.title = [title, name, "rainband"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", Boolean(failure) && !isUnknown);
  // Leave figures out of the text for screen readers, or it would be read out on every refresh.
  const reason = !failure && overview?.holdups?.[0]?.reason;
  show(
    element("spoken"),
    title,
    reason && `. ${brief(reason).replace(/\d+% of/, "most of")}`,
  );
  show(
    element("pulse"),
    isPaused ? `As of ${clock(lastUpdate)}` : !failure && lastUpdate && h("span.live", {}, "Live"),
  );
  show(
    element("offline"),
    failure &&
      !isUnknown && [
        h("strong", {}, overview ? "Disconnected, and stale. " : "Disconnected. "),
        prose(`${failure.message}. `),
        overview ? `What you see is from ${clock(lastUpdate)}. ` : "",
        "The page keeps trying.",
      ],
  );
  show(element("health"), name && overview && !isUnknown && healthSummary(page));
  show(
    element("view"),
    isUnknown
      ? empty("No such topology", prose(`${failure.message}. `), h("a", { href: "#/" }, "See all"))
      : overview
        ? view.render()
        : !failure && empty("", "Asking the workers…"),
  );
}

element("pause").onclick = ({ target }) => {
  isPaused = !isPaused;
  target.setAttribute("aria-pressed", isPaused);
  if (isPaused) {
    clearTimeout(timer);
    draw();
  } else {
    refresh();
  }
};

/** @param {string?} theme */
function setTheme(theme) {
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  const other = isDark ? "light" : "dark";
  element("theme").textContent = isDark ? "Light" : "Dark";
  element("theme").onclick = () => {
    localStorage.setItem("theme", other);
    setTheme(other);
  };
}

setTheme(localStorage.getItem("theme"));
matchMedia("(prefers-color-scheme: dark)").onchange = () => setTheme(localStorage.getItem("theme"));
addEventListener("hashchange", route);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => document.hidden || isPaused || refresh());
route();
