// Long lists show their start, and a button for more.

import { html } from "./dom.js";
import { number } from "./words.js";

const STEP = 200;

/** @type {Map<string, number>} */
const extended = new Map();

/**
 * The items to show, and the button if there are more.
 * @template T
 * @param {string} key
 * @param {T[]} items
 * @param {number} first
 * @returns {[T[], HTMLElement | false]}
 */
export function limited(key, items, first) {
  const shown = items.slice(0, first + (extended.get(key) ?? 0));
  const rest = items.length - shown.length;
  return [shown, rest > 0 && html("button", { class: "more", "data-more": key }, `and ${number(rest)} more`)];
}

/**
 * With commas between them.
 * @template T
 * @param {string} key
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} draw
 * @returns {HTMLElement}
 */
export function inline(key, items, draw) {
  const [shown, more] = limited(key, items, 3);
  return html("span", {}, ...shown.flatMap((item, at) => [at > 0 && ", ", draw(item)]), more && " ", more);
}

/** @type {(redraw: () => void) => void} */
export function followMoreButtons(redraw) {
  addEventListener("click", ({ target }) => {
    const key = target instanceof HTMLElement ? target.dataset.more : undefined;
    if (key === undefined) return;
    extended.set(key, (extended.get(key) ?? 0) + STEP);
    redraw();
  });
}
