// @ts-check
// Draws the last minutes of a service or an instance. The legend has the values at the moment under the pointer, or else the latest.

import { clock, find, minute, number, repeat, setText, setTexts, zone } from "./dom.js";

/** @typedef {{name: string, values: number[], dashed?: boolean, out?: number[]}} Line */
/** @typedef {{title: string, note: string, top: number, unit: string, lines: Line[]}} Chart */

const tickEveryMs = 3 * 60 * 1000;

/** @type {import("./view.js").View | undefined} */
let shown;
/** @type {number | undefined} the step that the reader points at */
let pointed;

/**
 * A path through each run of known values, in a box of one unit for each step by 100.
 * @param {number[]} values negative where unknown
 * @param {number} top
 * @param {boolean} [filled] closes each run along the bottom
 */
export function pathOf(values, top, filled) {
  return values.map((value, i) => {
    if (value < 0) return "";
    const y = (100 - (100 * value) / top).toFixed(1);
    const start = values[i - 1] >= 0 ? "" : filled ? `M${i} 100V${y}` : `M${i} ${y}`;
    return `${start}L${i + 0.5} ${y}${values[i + 1] >= 0 ? "" : `H${i + 1}${filled ? "V100Z" : ""}`}`;
  }).join("");
}

/**
 * @param {import("./view.js").Timeline} timeline
 * @param {import("./view.js").View} view
 * @returns {Chart[]}
 */
function chartsOf({ instances, wait_s, quotas = [], step_s }, { matched, all }) {
  const [first] = instances;
  const some = matched > instances.length ? ` These are ${instances.length} of ${number(matched)} instances: filter to see others.` : "";
  const lines = instances.length === 1
    ? [{ name: "headroom", values: first.headroom, out: first.out }, { name: "threshold", values: first.threshold, dashed: true }]
    : instances.map(({ name, headroom, out }) => ({ name, values: headroom, out }));
  /** @type {Chart[]} */
  const charts = [{ title: "Headroom", note: `The lowest in each ${step_s} s. Red marks when an instance was withheld${all.observed ? ", or would have been" : ""}.${some}`, top: 100, unit: "%", lines }];
  if (wait_s) {
    const top = [1, 2, 4, 10, 20, 40, 60, 120, 300].find((s) => s >= Math.max(...wait_s)) ?? 660;
    charts.push({ title: "Wait for room", note: `The service's longest in each ${step_s} s.`, top, unit: " s", lines: [{ name: "longest wait", values: wait_s }] });
  }
  if (quotas.length > 0) {
    charts.push({ title: "Use by quota", note: `The most in each ${step_s} s, of all instances together.`, top: 100, unit: "%", lines: quotas.map(({ name, used }) => ({ name, values: used })) });
  }
  return charts;
}

/** @param {import("./view.js").View | undefined} view */
export function drawCharts(view) {
  shown = view;
  const timeline = view?.timeline;
  if (!view || !timeline?.instances?.length) return find("#charts").replaceChildren();
  repeat(find("#charts"), "#chart", chartsOf(timeline, view), (element, chart) => drawChart(element, chart, timeline));
}

/**
 * @param {HTMLElement} element
 * @param {Chart} chart
 * @param {import("./view.js").Timeline} timeline
 */
function drawChart(element, { title, note, top, unit, lines }, timeline) {
  const steps = lines[0].values.length;
  const [end, spanMs] = [Date.parse(timeline.end), steps * timeline.step_s * 1000];
  // The newest step may be too young to have a sample.
  const at = pointed ?? steps - (lines.some((line) => line.values[steps - 1] >= 0) ? 1 : 2);
  const moment = pointed === undefined ? `last ${spanMs / 60000} minutes, ${zone()}` : clock(new Date(end - (spanMs * (steps - at)) / steps));
  setTexts(element, { title, note, moment, top: top + unit, middle: top / 2 + unit });
  /** @param {number[]} [out] */
  const spans = (out = []) => pathOf(out.map((isOut) => (isOut ? 1 : -1)), 1, true);

  find(".plot", element).ariaLabel = `${title}: the arrow keys move through time`;
  find(".cursor", element).hidden = pointed === undefined;
  find(".cursor", element).style.left = `${(100 * (at + 0.5)) / steps}%`;
  const lanes = lines.filter((line) => line.out);
  repeat(find(".lines", element), "#curve", lines, (svg, line) => {
    svg.setAttribute("viewBox", `0 0 ${steps} 100`);
    svg.classList.toggle("dashed", line.dashed === true);
    find(".line", svg).setAttribute("d", pathOf(line.values, top));
    find(".area", svg).setAttribute("d", lines.length === 1 || line.out && lanes.length === 1 ? pathOf(line.values, top, true) : "");
    find(".out", svg).setAttribute("d", lanes.length === 1 ? spans(line.out) : "");
  });
  repeat(find(".lanes", element), "#lane", lanes.length > 1 ? lanes : [], (lane, line) => {
    lane.hidden = !line.out?.includes(1);
    setText(find(".name", lane), line.name);
    find("svg", lane).setAttribute("viewBox", `0 0 ${steps} 100`);
    find(".out", lane).setAttribute("d", spans(line.out));
  });
  const ticks = [];
  for (let tick = end - (end % tickEveryMs); tick > end - spanMs; tick -= tickEveryMs) ticks.unshift(tick);
  repeat(find(".ticks", element), "#line", ticks, (label, tick) => {
    setText(label, minute(tick));
    label.style.left = `${100 - (100 * (end - tick)) / spanMs}%`;
  });
  repeat(find(".legend", element), "#key", lines, (key, { name, values, dashed, out }) => {
    key.classList.toggle("dashed", dashed === true);
    setTexts(key, { name, value: (values[at] < 0 ? "unknown" : number(values[at]) + unit) + (out?.[at] ? ", out" : "") });
  });
}

/** @param {(steps: number) => number | undefined} choose */
function point(choose) {
  const steps = shown?.timeline?.instances[0].headroom.length ?? 0;
  const step = choose(steps);
  pointed = step === undefined ? step : Math.min(Math.max(step, 0), steps - 1);
  drawCharts(shown);
}

const charts = find("#charts");
for (const type of /** @type {const} */ (["pointermove", "pointerdown"])) {
  charts.addEventListener(type, ({ target, clientX }) => {
    const box = /** @type {Element} */ (target).closest(".plot")?.getBoundingClientRect();
    point((steps) => box && Math.floor((steps * (clientX - box.left)) / box.width));
  });
}
// A finger leaves as soon as it is lifted, and its reader still wants the values.
charts.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || point(() => undefined));
charts.addEventListener("focusout", () => point(() => undefined));
charts.addEventListener("keydown", ({ key }) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (by) point((steps) => (pointed ?? steps) + by);
});
