// @ts-check
// Draws a view into the page: the headline, the totals and the cards beside the pools.

import { drawCharts } from "./charts.js";
import { clock, counted, find, findAll, keepingFocus, keepingPlace, linkTo, number, repeat, setText, setTexts, unbroken } from "./dom.js";
import { drawPools } from "./pools.js";

/** @typedef {import("./view.js").View} View */
/** @typedef {import("./view.js").State} State */

/**
 * @param {View} view
 * @param {boolean} frozen whether the view is an old one
 */
export function render(view, frozen) {
  keepingPlace(() => keepingFocus(() => {
    setText(find("#version"), view.version);
    drawScope(view);
    drawHeadline(view);
    repeat(find("#problems"), "#alert", view.problems, setText);
    repeat(find("#warnings"), "#alert", view.warnings, setText);
    drawTotals(view);
    drawCharts(view);
    drawPools(view);
    setText(find("#shown"), frozen ? "The figures stand still, so the filter searches only the rows that were listed." : describeShown(view));
    find("#more").hidden = frozen || !view.next_rows;
    for (const fold of findAll(".fold")) fold.ariaDisabled = String(frozen);
    repeat(find("#elsewhere"), "#line", view.total > 0 ? view.elsewhere : [], setText);
    drawCards(view);
  }));
}

/** @param {View} view */
function drawScope({ scope = [], pools }) {
  const [service = "", instance = ""] = scope;
  find("#scope").hidden = scope.length === 0;
  setTexts(find("#scope"), { service, instance });
  find("#scope .service").setAttribute("href", linkTo({ service: new URLSearchParams(location.search).get("service") ?? pools?.[0]?.service ?? "" }));
}

/**
 * What is wrong, in a few words each.
 * @param {View} view
 */
const faults = ({ all, problems = [] }) => [
  all.withheld && `${number(all.withheld)} withheld`,
  all.unpublished && `${number(all.unpublished)} not published yet`,
  all.warned && `${number(all.warned)} warned`,
  problems.length && counted(problems.length, "problem"),
].filter(Boolean);

/**
 * The instance whose own page this is.
 * @param {View} view
 */
const ownRow = ({ scope, total, pools }) => (scope?.[1] && total === 1 ? pools?.[0]?.rows?.[0] : undefined);

/**
 * @param {View} view
 * @returns {[tone: State, title: string, detail: string]}
 */
function headline(view) {
  const { all, total, attention, waiting, elsewhere = [] } = view;
  const wrong = faults(view).join(", ");
  const tone = all.withheld || view.problems ? "withheld" : "warned";
  if (view.missing) return ["standby", "Not found", view.missing];
  const own = ownRow(view);
  if (own) return [own.state, `${own.name}: ${own.label}`, `${[own.reason, own.notes].filter(Boolean).join("; ")}${own.since ? `. Since ${clock(own.since)}` : ""}.`];
  if (total === 0) {
    const why = elsewhere.join(" ") || "This daemon guards no instance. Check the service blocks of its config.";
    return wrong ? [tone, wrong, elsewhere.join(" ")] : ["standby", elsewhere.length ? "Guarded elsewhere" : "Nothing to guard", why];
  }
  const instances = attention
    ? `${number(attention)} of ${counted(total, "instance")} ${attention === 1 ? "needs" : "need"} attention, in ${view.troubled}.`
    : "No instance needs attention.";
  const detail = waiting ? `${instances} ${counted(waiting, "request")} ${waiting === 1 ? "waits" : "wait"} for room.` : instances;
  if (wrong) return [tone, wrong, detail];
  return attention || waiting || view.warnings ? ["observed", "Nothing is out of rotation", detail] : ["advertised", "All clear", detail];
}

/** @param {View} view */
function drawHeadline(view) {
  const [tone, title, detail] = headline(view);
  const [first] = faults(view);
  const own = ownRow(view);
  document.title = own ? `(${title}) capsync` : first ? `(${first}) capsync` : "capsync";
  const { withheld = [] } = own ? {} : view;
  repeat(find("#withheld .names"), "#named", [...withheld.entries()], (link, [i, { name, service, of }]) => {
    setTexts(link, { name, service: of === withheld[i + 1]?.of || view.services === 1 ? "" : of });
    link.setAttribute("href", linkTo({ service, instance: name }));
  });
  const more = (view.all.withheld ?? 0) - withheld.length;
  setText(find("#withheld .others"), more ? ` and ${number(more)} more.` : ".");
  find("#withheld").hidden = withheld.length === 0;
  find("#headline").dataset.state = tone;
  setTexts(find("#headline"), { title: unbroken(title), detail });
  const { observed = 0 } = view.all;
  setText(find("#observed"), observed ? `Only observing ${number(observed)} of ${counted(view.total, "instance")}: capsync publishes nothing for them.` : "");
}

/** @param {View} view */
function drawTotals({ all, total, services, scope }) {
  find("#totals").hidden = find("search").hidden = total === 0 || scope?.[1] !== undefined;
  setText(find("#services"), `in ${counted(services, "service")}`);
  for (const tile of findAll("#totals button")) {
    const state = /** @type {State | undefined} */ (tile.dataset.state);
    const n = state ? all[state] ?? 0 : total;
    setText(find("b", tile), number(n));
    tile.classList.toggle("none", n === 0);
    tile.hidden = n === 0 && tile.classList.contains("rare") && tile.ariaPressed !== "true";
  }
}

/** @param {View} view */
function describeShown({ total, matched, missing, rows_left_out, pools_left_out, next_rows }) {
  if (total === 0 || missing) return "";
  if (matched === 0) return "No instance matches.";
  const leftOut = [rows_left_out && counted(rows_left_out, "more instance"), pools_left_out && counted(pools_left_out, "more service")].filter(Boolean);
  return [
    matched < total && `${number(matched)} of ${counted(total, "instance")} ${matched === 1 ? "matches" : "match"}.`,
    leftOut.length > 0 && `Not shown: ${leftOut.join(" and ")}.${next_rows ? "" : " Filter to find them."}`,
  ].filter(Boolean).join(" ");
}

/** @param {View} view */
function drawCards(view) {
  repeat(find("#overrides"), "#line", view.overrides, (line, { text, since, until }) => {
    setText(line, [text, since && `set at ${clock(since)}`, until && `until ${clock(until)}`].filter(Boolean).join(", "));
  });
  repeat(find("#budgets"), "#budget", view.budgets, drawBudget);
  repeat(find("#queues"), "#queue", view.queues, drawQueue);
  repeat(find("#reports"), "#line", view.reports, setText);
  repeat(find("#registries"), "#system", view.registries, drawSystem);
  repeat(find("#peers"), "#system", view.peers && [view.peers], drawSystem);
  repeat(find("#changes"), "#changed", view.changes, drawChanges, (changes) => changes.service);
  const more = view.changed_left_out;
  setText(find("#changes-note"), [
    !view.changes && "None to show.",
    more && `Not shown: ${counted(more, "more service")} that changed earlier. Filter to find them.`,
    view.started_at && `The daemon started at ${clock(view.started_at)}. Earlier changes are only in its log.`,
  ].filter(Boolean).join(" "));
}

/**
 * @param {HTMLElement} element
 * @param {import("./view.js").Budget} budget
 */
function drawBudget(element, { name, left, left_pct, reserve_pct, renews, renews_at }) {
  element.dataset.state = left_pct <= reserve_pct + 1 ? "withheld" : "advertised";
  setTexts(element, { name, left, renews: renews_at ? `${renews}, at ${clock(renews_at)}` : renews });
  find(".bar", element).hidden = name === "";
  find(".fill", element).style.width = `${left_pct}%`;
  find(".mark", element).style.left = `${reserve_pct}%`;
}

/**
 * @param {HTMLElement} element
 * @param {import("./view.js").Changes} changes
 */
function drawChanges(element, { service, name, changes, left_out }) {
  setTexts(element, { service: name, earlier: left_out ? `and ${number(left_out)} more` : "" });
  find(".service", element).setAttribute("href", linkTo({ service }));
  repeat(find("ol", element), "#change", changes, (item, { at, name, from, state, label, reason, why }) => {
    item.dataset.state = state;
    setTexts(item, { name, at: clock(at), from: `${from || "new"} →`, label, reason, why });
    find(".at", item).setAttribute("datetime", at);
  }, (change) => `${change.at} ${change.name}`);
}

/**
 * @param {HTMLElement} element
 * @param {import("./view.js").Queue} queue
 */
function drawQueue(element, { service, waiting, callers }) {
  setTexts(element, { service, waiting });
  repeat(find(".callers", element), "#caller", callers, (row, { name, waiting, share_pct }) => {
    setTexts(row, { name, waiting, share: `${share_pct.toFixed(0)}%` });
    find(".fill", row).style.width = `${share_pct}%`;
  });
}

/**
 * @param {HTMLElement} element
 * @param {import("./view.js").System} system
 */
function drawSystem(element, { name, ready, problem, members }) {
  const [state, label] = !ready ? ["withheld", "not ready"] : problem ? ["warned", "has a problem"] : ["advertised", "ready"];
  element.dataset.state = state;
  setTexts(element, { name, label });
  repeat(find(".members", element), "#line", members, setText);
}
