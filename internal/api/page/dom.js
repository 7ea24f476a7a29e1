// @ts-check
// The page's tools for drawing. Text enters only through textContent, and an element
// stays with its item, so that a selection or the focus outlives a refresh.

/** @param {Intl.DateTimeFormatOptions} more */
const timeFormat = (more) => new Intl.DateTimeFormat("en", { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...more }).format;
const timeOfDay = timeFormat({ second: "2-digit", timeZoneName: "short" });
const dayAndTime = timeFormat({ month: "short", day: "numeric", timeZoneName: "short" });
export const minute = timeFormat({});
export const zone = () => timeOfDay().split(" ").at(-1);
export const number = new Intl.NumberFormat("en").format;

/**
 * A moment by the reader's clock, with its zone, and its day unless that is today.
 * @param {string | Date} moment
 */
export function clock(moment) {
  const at = new Date(moment);
  return at.toDateString() === new Date().toDateString() ? timeOfDay(at) : dayAndTime(at);
}

/**
 * @param {number} n
 * @param {string} noun
 */
export const counted = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/**
 * Keeps each number on the line of the word after it.
 * @param {string} text
 */
export const unbroken = (text) => text.replace(/(?<=\d) (?=[a-z])/g, "\u00a0");

/**
 * The address of the page for one service, or for one instance of it.
 * @param {{service: string, instance?: string}} scope
 */
export const linkTo = (scope) => `?${new URLSearchParams(scope)}`;

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 * @returns {HTMLElement}
 */
export function find(selector, within = document) {
  const element = within.querySelector(selector);
  if (!element) throw new Error(`the page has no ${selector}`);
  return /** @type {HTMLElement} */ (element);
}

/** @param {string} selector */
export const findAll = (selector) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);

/** @param {string} selector */
export const findInput = (selector) => /** @type {HTMLInputElement} */ (find(selector));

/**
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Sets the text of an element's parts, each named by its class.
 * @param {HTMLElement} element
 * @param {Record<string, string>} texts
 */
export function setTexts(element, texts) {
  for (const [part, text] of Object.entries(texts)) setText(find(`.${part}`, element), text);
}

/**
 * Gives parent one copy of a template for each item, and fills each in.
 * @template T
 * @param {HTMLElement} parent
 * @param {string} template
 * @param {T[] | undefined} items
 * @param {(element: HTMLElement, item: T) => void} draw
 * @param {(item: T, index: number) => string} [keyOf] what makes an item the same as before; its place, if left out
 */
export function repeat(parent, template, items = [], draw, keyOf = (_, index) => String(index)) {
  const model = find("*", /** @type {HTMLTemplateElement} */ (find(template)).content);
  const children = /** @type {HTMLElement[]} */ ([...parent.children]);
  const unused = new Map(children.map((child) => [child.dataset.key, child]));
  const wanted = new Set(items.map((item, index) => {
    const key = keyOf(item, index);
    const element = unused.get(key) ?? /** @type {HTMLElement} */ (model.cloneNode(true));
    unused.delete(key);
    element.dataset.key = key;
    draw(element, item);
    return element;
  }));
  for (const child of children) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of wanted) {
    if (element === next) next = element.nextElementSibling;
    else parent.insertBefore(element, next);
  }
}

/**
 * Draws, and then scrolls so that the pool that the reader is at stays where it was: the one under the pointer, or else the first in a scrolled window.
 * @param {() => void} draw
 */
export function keepingPlace(draw) {
  const pools = findAll(".pool");
  const anchor = pools.find((pool) => pool.matches(":hover")) ?? pools.find((pool) => scrollY > 0 && pool.getBoundingClientRect().top >= 0);
  const before = anchor?.getBoundingClientRect().top ?? 0;
  const rows = anchor?.querySelectorAll(".row").length;
  draw();
  // One whose own rows have changed may have gone up or down the list, and to follow it would move all the others.
  if (anchor?.isConnected && anchor.querySelectorAll(".row").length === rows) scrollBy(0, anchor.getBoundingClientRect().top - before);
}

/**
 * Draws, and then gives the focus back to an element that lost it by moving. If that
 * element is gone, its service gets the focus, or else the list: never another service.
 * @param {() => void} draw
 */
export function keepingFocus(draw) {
  const focused = document.activeElement;
  const heirs = [focused, focused?.closest("section")?.querySelector("header a"), find("#pools")];
  draw();
  const heir = heirs.find((element) => element?.isConnected && !element.closest("[hidden]"));
  if (heir instanceof HTMLElement && heir !== document.activeElement) heir.focus({ preventScroll: true });
}
