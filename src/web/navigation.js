// The address names the node, job, pod or namespace that is open.

import { byId, html } from "./dom.js";

/** @typedef {{kind: string, names: string[]}} Place */

const PARTS = new Map([["node", 1], ["namespace", 1], ["job", 2], ["pod", 2]]);

/** @type {(kind: string, ...names: string[]) => string} */
export const address = (kind, ...names) => `#${kind}/${names.map(encodeURIComponent).join("/")}`;

/** @type {(kind: string, ...names: string[]) => HTMLElement} */
export const link = (kind, ...names) => html("a", { href: address(kind, ...names) }, names.join("/"));

/** @type {(job: {kind: string, namespace: string, name: string}) => HTMLElement} */
export const jobLink = ({ kind, namespace, name }) => link(kind === "Pod" ? "pod" : "job", namespace, name);

/** @returns {Place | null} */
export function openPlace() {
  const [kind = "", ...parts] = location.hash.slice(1).split("/");
  // Unlike decodeURIComponent, this does not fail on a stray percent sign.
  const names = parts.map((part) => new URLSearchParams(`name=${part}`).get("name") ?? "");
  return PARTS.get(kind) === names.length && names.every(Boolean) ? { kind, names } : null;
}

/**
 * Calls `load` for each new address. It then shows what has opened or, after Back, returns to where the reader was.
 * @type {(load: () => Promise<void>) => void}
 */
export function followAddress(load) {
  /** @type {Map<string, {top: number, focused: Element | null}>} */
  const left = new Map();
  history.scrollRestoration = "manual";
  /** @type {(from: string | null) => Promise<void>} */
  async function arrive(from) {
    if (from !== null) left.set(from, { top: scrollY, focused: document.activeElement });
    const [hash, place] = [location.hash, openPlace()];
    const earlier = history.state || !place ? left.get(hash) : undefined;
    history.replaceState({ isVisited: true }, "");
    await load();
    if (hash !== location.hash) return;
    document.body.classList.toggle("has-details", place !== null);
    if (document.activeElement === byId("search") && !place) return;
    const target = earlier ? earlier.focused : place && byId("details");
    if (target instanceof HTMLElement) target.focus({ preventScroll: true });
    // The details are always at the top of their column.
    scrollTo(0, earlier?.top ?? 0);
  }
  addEventListener("hashchange", (event) => arrive(new URL(event.oldURL).hash));
  arrive(null);
}
