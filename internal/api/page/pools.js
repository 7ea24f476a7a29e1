// @ts-check
// Draws the pools and their instances.

import { pathOf } from "./charts.js";
import { clock, find, linkTo, number, repeat, setText, setTexts, unbroken } from "./dom.js";

/** @typedef {import("./view.js").State} State */

/** @param {import("./view.js").View} view */
export function drawPools({ pools, scope }) {
  repeat(find("#pools"), "#pool", pools, (element, pool) => drawPool(element, pool, scope !== undefined), (pool) => pool.service);
}

/**
 * @param {HTMLElement} element
 * @param {import("./view.js").Pool} pool
 * @param {boolean} alone whether this is the service's own page
 */
function drawPool(element, pool, alone) {
  const { service, all, rows = [] } = pool;
  const summary = [
    `${number(pool.serving)} of ${number(pool.total - (all.standby ?? 0))} serving`,
    pool.elsewhere && `${number(pool.elsewhere)} serving elsewhere`,
    all.standby && `${number(all.standby)} on standby`,
    pool.waiting && `${number(pool.waiting)} waiting for room`,
    pool.traffic,
  ];
  element.classList.toggle("empty", pool.serving + pool.elsewhere === 0);
  element.classList.toggle("listed", rows.length > 0);
  setTexts(element, {
    service: pool.name,
    summary: unbroken(summary.filter(Boolean).join(" · ")),
    lowest: `lowest headroom ${pool.lowest?.toFixed(0)}%`,
    rest: pool.left_out ? `${number(pool.left_out)} more in this service` : "",
  });
  find(".service", element).setAttribute("href", linkTo({ service }));
  find(".rest", element).setAttribute("href", linkTo({ service }) + location.hash);
  find(".rest", element).hidden = pool.left_out === 0 || alone;
  find(".tightest", element).hidden = pool.lowest === undefined;
  find(".tightest .fill", element).style.width = `${pool.lowest ?? 0}%`;
  for (const part of /** @type {NodeListOf<HTMLElement>} */ (element.querySelectorAll(".split i"))) {
    const n = all[/** @type {State} */ (part.dataset.state)] ?? 0;
    part.hidden = n === 0;
    part.style.flexGrow = String(n);
  }

  const fold = find(".fold", element);
  fold.hidden = pool.foldable === 0;
  fold.dataset.service = service;
  fold.ariaExpanded = String(pool.open);
  fold.ariaLabel = `${number(pool.foldable)} healthy in ${pool.name}`;
  setText(fold, pool.foldable < pool.total ? `${number(pool.foldable)} healthy` : "");

  find("table", element).hidden = rows.length === 0;
  repeat(find("tbody", element), "#row", rows, (tr, row) => drawRow(tr, row, service), (row) => `${row.registry} ${row.name}`);
}

/**
 * @param {HTMLElement} element
 * @param {import("./view.js").Row} row
 * @param {string} service
 */
function drawRow(element, row, service) {
  const { name, where, label, quota, notes, verdict, weight } = row;
  element.dataset.state = row.state;
  element.classList.toggle("attention", row.attention);
  element.classList.toggle("unknown", row.headroom === undefined);
  setTexts(element, {
    name, where, label, quota, notes, verdict, weight,
    since: row.since ? `since ${clock(row.since)}` : "",
    reason: row.until ? `${row.reason}, until ${clock(row.until)}` : row.reason,
    headroom: row.headroom === undefined ? "unknown" : `${row.headroom.toFixed(1)}%`,
    threshold: `needs ${row.threshold.toFixed(1)}%`,
  });
  find(".name", element).setAttribute("href", linkTo({ service, instance: name }));
  find(".fill", element).style.width = `${row.headroom ?? 0}%`;
  find(".mark", element).style.left = `${row.threshold}%`;
  drawSpark(find(".spark", element), row.history ?? [], row.threshold);
}

/**
 * The scale is always 0 to 100%, and an unknown reading leaves a gap.
 * @param {HTMLElement} svg
 * @param {number[]} history
 * @param {number} threshold
 */
function drawSpark(svg, history, threshold) {
  svg.setAttribute("viewBox", `0 0 ${history.length} 100`);
  find(".line", svg).setAttribute("d", pathOf(history, 100));
  find(".area", svg).setAttribute("d", pathOf(history, 100, true));
  find(".level", svg).setAttribute("d", `M0 ${100 - threshold}H${history.length}`);
  const known = history.filter((pct) => pct >= 0);
  svg.setAttribute("aria-label", known.length
    ? `Recent headroom: between ${Math.min(...known)}% and ${Math.max(...known)}%`
    : "No recent figure");
}
