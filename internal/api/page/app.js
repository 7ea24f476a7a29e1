// @ts-check
// Keeps the page in step with the daemon, and with what the reader chooses to see.

import { clock, find, findAll, findInput, setText } from "./dom.js";
import { render } from "./render.js";
import { acceptToken, askForToken, authorization, isAsking, onToken } from "./token.js";
import { narrow } from "./view.js";

const pollMs = 1000;
const typingMs = 120;
/** After lateMs without an answer the page stops saying that it is live. It waits on until timeoutMs. */
const lateMs = 2000;
const timeoutMs = 15000;
/** A slow answer makes the page ask less often, so that it never loads the daemon it shows. */
const restPerMsWaited = 10;
/** A hidden tab asks this often too, to keep its title true. */
const longestPollMs = 5000;

const [filter, attention] = [findInput("#filter"), findInput("#attention")];

let paused = false;
let stale = false;
let timer = 0;
let request = new AbortController();
/** @type {{view: import("./view.js").View, at: Date} | undefined} */
let last;
/** @type {Set<HTMLElement> | undefined} the links there were before "Show more" */
let linksBefore;

/** Every choice lives in the fragment, so that a view can be shared as a link. */
const choices = () => new URLSearchParams(location.hash.slice(1));

/**
 * @param {Record<string, string[]>} changes the new values of some choices
 * @param {number} [delayMs]
 */
function choose(changes, delayMs) {
  const chosen = choices();
  for (const [name, values] of Object.entries(changes)) {
    chosen.delete(name);
    for (const value of values) if (value) chosen.append(name, value);
  }
  history.replaceState(null, "", `#${chosen}`);
  follow(delayMs);
}

/** Brings the controls and the view in line with the fragment. */
function follow(delayMs = 0) {
  const chosen = choices();
  const words = chosen.get("filter") ?? "";
  if (filter.value !== words) filter.value = words;
  attention.checked = chosen.has("attention");
  for (const tile of findAll("#totals [data-state]")) tile.ariaPressed = String(tile.dataset.state === chosen.get("state"));
  schedule(paused ? undefined : delayMs);
  if (paused || stale) showLast();
}

/** Filters the figures in hand, where the daemon has only newer ones or none. */
function showLast() {
  if (last) render(narrow(last.view, choices()), true);
  if (stale) document.title = "(no answer) capsync";
}

/**
 * Drops any request under way, so that an old answer can't replace a newer one.
 * @param {number} [delayMs] when to ask next; never, if left out
 */
function schedule(delayMs) {
  request.abort();
  clearTimeout(timer);
  if (delayMs !== undefined) timer = setTimeout(refresh, delayMs);
}

async function refresh() {
  const { signal } = (request = new AbortController());
  const started = performance.now();
  const late = setTimeout(() => isAsking() || showFault("The daemon doesn't answer."), lateMs);
  const answer = await ask(signal);
  clearTimeout(late);
  if (signal.aborted) return;
  if ("view" in answer) showView(answer.view);
  else if (answer.locked || isAsking()) return showLogin(answer.fault);
  else showFault(answer.fault);
  const rest = document.hidden ? longestPollMs : restPerMsWaited * (performance.now() - started);
  schedule(Math.min(Math.max(pollMs, rest), longestPollMs));
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<{view: import("./view.js").View} | {fault: string, locked?: boolean}>}
 */
async function ask(signal) {
  const headers = authorization();
  try {
    const response = await fetch(`page/view?${new URLSearchParams(location.search)}&${choices()}`, {
      headers, signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]),
    });
    if (response.ok) return { view: await response.json() };
    if (response.status === 401) return { locked: true, fault: headers.Authorization ? "That token was refused." : "" };
    /** @type {{error?: string}} */
    const failure = await response.json().catch(() => ({}));
    return { fault: `The daemon can't answer: ${failure.error ?? `status ${response.status}`}.` };
  } catch {
    return { fault: "The daemon is unreachable." };
  }
}

/** @param {import("./view.js").View} view */
function showView(view) {
  if (view.stuck) return showFault("The daemon has stopped deciding.");
  last = { view, at: new Date() };
  acceptToken();
  find("#live").hidden = find("#pause").hidden = false;
  render(view, false);
  if (linksBefore) findAll("#pools a.service, #pools a.name").find((link) => !linksBefore?.has(link))?.focus();
  linksBefore = undefined;
  showStale("");
  showLink("advertised", "Live");
}

/** @param {string} message */
function showFault(message) {
  showStale(last ? `${message} What you see is from ${clock(last.at)}.` : message);
}

/** @param {string} why empty if the figures are fresh */
function showStale(why) {
  setText(find("#fault"), why);
  stale = find("#live").classList.toggle("stale", why !== "");
  if (!stale) return;
  showLast();
  showLink("withheld", "No answer");
}

/** @param {string} fault */
function showLogin(fault) {
  find("#live").hidden = find("#pause").hidden = true;
  showStale("");
  document.title = "(locked) capsync";
  showLink("warned", "Locked");
  askForToken(fault);
}

/**
 * @param {import("./view.js").State} tone
 * @param {string} label
 */
function showLink(tone, label) {
  find("#link").dataset.state = tone;
  setText(find("#link"), label);
}

find("search").addEventListener("input", () => {
  choose({ filter: [filter.value], attention: attention.checked ? ["1"] : [], rows: [] }, typingMs);
});
for (const tile of findAll("#totals button")) {
  tile.addEventListener("click", () => choose({ state: tile.ariaPressed === "true" ? [] : [tile.dataset.state ?? ""], rows: [] }));
}
find("#pools").addEventListener("click", ({ target }) => {
  const service = target instanceof HTMLElement ? target.dataset.service : undefined;
  if (service === undefined || paused || stale) return;
  const open = choices().getAll("open");
  choose({ open: open.includes(service) ? open.filter((other) => other !== service) : [...open, service] });
});
find("#more").addEventListener("click", () => {
  linksBefore = new Set(findAll("#pools a"));
  choose({ rows: [String(last?.view.next_rows)] });
});
find("#pause").addEventListener("click", () => {
  paused = !paused;
  setText(find("#pause"), paused ? "Resume" : "Pause");
  showLink(paused ? "warned" : "standby", paused && last ? `Paused at ${clock(last.at)}` : "Connecting");
  follow();
});
onToken(() => schedule(0));
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    filter.focus();
  }
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused && !isAsking()) schedule(0);
});
// Where the cards can't stand beside the pools, they stand above them, closed.
const narrowWindow = matchMedia("(max-width: 1040px)");
const placeCards = () => findAll("aside details").forEach((card) => card.toggleAttribute("open", !narrowWindow.matches));
narrowWindow.addEventListener("change", placeCards);
placeCards();
window.addEventListener("hashchange", () => follow());
follow();
