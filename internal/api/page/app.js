// @ts-check
// Keeps the page in step with the daemon: polling, the filter and the token.

import { clock, find, render, setText } from "./render.js";

const pollMs = 1000;
const typingMs = 120;
const timeoutMs = 15000;
/** A slow answer makes the page ask less often, so that it never loads the daemon it shows. */
const restPerMsWaited = 10;
const longestPollMs = 5000;
const tokenKey = "capsync-token";

/** @param {string} selector */
const input = (selector) => /** @type {HTMLInputElement} */ (find(selector));
const [filter, attention, token] = [input("#filter"), input("#attention"), input("#token")];
const service = new URLSearchParams(location.search).get("service") ?? "";

let rows = 0;
let nextRows = 0;
let paused = false;
let timer = 0;
let request = new AbortController();
/** @type {Date | undefined} */
let lastAnswer;

/** The filter lives in the fragment, so that a view can be shared as a link. */
function filterParams() {
  const params = new URLSearchParams();
  if (filter.value) params.set("filter", filter.value);
  if (attention.checked) params.set("attention", "1");
  return params;
}

function readFragment() {
  const params = new URLSearchParams(location.hash.slice(1));
  filter.value = params.get("filter") ?? "";
  attention.checked = params.has("attention");
  schedule(0);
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
  const secret = sessionStorage.getItem(tokenKey);
  const params = filterParams();
  params.set("service", service);
  params.set("rows", String(rows));
  try {
    const response = await fetch(`page/view?${params}`, {
      headers: secret ? { Authorization: `Bearer ${secret}` } : {},
      signal: AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]),
    });
    if (response.status === 401) return askForToken(secret !== null);
    if (response.ok) {
      showView(await response.json());
    } else {
      /** @type {{error?: string}} */
      const failure = await response.json().catch(() => ({}));
      showFault(`The daemon can't answer: ${failure.error ?? `status ${response.status}`}.`);
    }
  } catch {
    if (signal.aborted) return;
    showFault("The daemon is unreachable.");
  }
  if (!paused && !document.hidden) {
    schedule(Math.min(Math.max(pollMs, restPerMsWaited * (performance.now() - started)), longestPollMs));
  }
}

/** @param {import("./render.js").View} view */
function showView(view) {
  lastAnswer = new Date();
  nextRows = view.next_rows;
  render(view);
  find("#live").hidden = false;
  find("#live").classList.remove("stale");
  find("#fault").hidden = find("#login").hidden = true;
  showLink(paused ? "warn" : "advertise", paused ? `Paused at ${clock(lastAnswer)}` : "Live");
}

/** @param {string} message */
function showFault(message) {
  const age = lastAnswer ? ` What you see is from ${clock(lastAnswer)}.` : "";
  setText(find("#fault"), message + age + (paused ? "" : " Retrying."));
  find("#fault").hidden = false;
  find("#live").classList.add("stale");
  document.title = "(no answer) capsync";
  showLink("withhold", "No answer");
}

/** @param {boolean} refused whether a token was sent */
function askForToken(refused) {
  sessionStorage.removeItem(tokenKey);
  setText(find("#login-hint"), refused ? "That token was refused." : "It is kept in this tab until you close it.");
  find("#live").hidden = find("#fault").hidden = true;
  find("#login").hidden = false;
  showLink("warn", "Locked");
  token.focus();
}

/**
 * @param {import("./render.js").Routing} tone
 * @param {string} label
 */
function showLink(tone, label) {
  const link = find("#link");
  link.dataset.routing = tone;
  link.classList.add("marked");
  setText(link, label);
}

find("search").addEventListener("input", () => {
  history.replaceState(null, "", `#${filterParams()}`);
  rows = 0;
  schedule(typingMs);
});
find("#more").addEventListener("click", () => {
  rows = nextRows;
  schedule(0);
});
find("#pause").addEventListener("click", () => {
  paused = !paused;
  setText(find("#pause"), paused ? "Resume" : "Pause");
  schedule(paused ? undefined : 0);
  if (paused) showLink("warn", lastAnswer ? `Paused at ${clock(lastAnswer)}` : "Paused");
});
find("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header holds bytes: send UTF-8's, as curl would.
  sessionStorage.setItem(tokenKey, String.fromCharCode(...new TextEncoder().encode(token.value.trim())));
  token.value = "";
  schedule(0);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    filter.focus();
  }
});
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused) schedule(0);
});
window.addEventListener("hashchange", readFragment);

find("#everything").hidden = !service;
readFragment();
