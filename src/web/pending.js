// The Pending pods, a page at a time. Only those in view are explained, since each asks every node.

import { get } from "./api.js";
import { byId, html, quiet, show } from "./dom.js";
import { explain } from "./explanation.js";
import { link } from "./navigation.js";
import { counted, duration } from "./words.js";

const PAGE = 10;
const EXPLAIN_AGAIN_MS = 15_000;

/** @type {Map<string, {askedAt: number, explanation?: Explanation | null}>} */
let answers = new Map();
/** @type {{backlog: Backlog, now: string}} */
let latest = { backlog: { total: 0, pods: [] }, now: "" };
let page = 0;

/** @type {(pod: Waiter) => string} */
const key = (pod) => `${pod.namespace}/${pod.name}`;
/** @type {() => number} */
const lastPage = () => Math.max(0, Math.ceil(latest.backlog.pods.length / PAGE) - 1);
/** @type {() => Waiter[]} */
const inView = () => latest.backlog.pods.slice(page * PAGE, (page + 1) * PAGE);

byId("pending").addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement && target.dataset.turn)) return;
  page += Number(target.dataset.turn);
  // A failure shows at the next refresh.
  loadPending(latest.backlog, latest.now).catch(() => {});
});

/** @type {(backlog: Backlog, now: string) => Promise<void>} */
export async function loadPending(backlog, now) {
  latest = { backlog, now };
  page = Math.max(0, Math.min(page, lastPage()));
  answers = new Map(inView().map((pod) => [key(pod), answers.get(key(pod)) ?? { askedAt: 0 }]));
  showPending();
  for (const pod of inView()) {
    const answer = answers.get(key(pod));
    if (!answer || Date.now() - answer.askedAt < EXPLAIN_AGAIN_MS) continue;
    answer.askedAt = Date.now();
    answer.explanation = await get(["pending", pod.namespace, pod.name]);
    showPending();
  }
}

/** @returns {void} */
export function showPending() {
  const [{ total }, last] = [latest.backlog, lastPage()];
  const count = counted(total, "pod") + (last > 0 ? `, page ${page + 1} of ${last + 1}` : "");
  /** @type {(label: string, turn: number, isAtEnd: boolean) => HTMLElement | false} */
  const button = (label, turn, isAtEnd) => last > 0 && html("button", { "data-turn": turn, "aria-disabled": String(isAtEnd) }, label);
  const buttons = [button("Previous", -1, page === 0), button("Next", 1, page === last)];
  show(
    byId("pending"),
    html("div", { class: "heading" }, html("h2", {}, "Pending"), html("span", { class: "quiet" }, count), ...buttons),
    total === 0 && quiet("No pod is waiting for cards."),
    ...inView().map(row),
  );
}

/** @type {(pod: Waiter, position: number) => HTMLElement} */
function row(pod, position) {
  const explanation = answers.get(key(pod))?.explanation;
  const seconds = (Date.parse(latest.now) - Date.parse(pod.created ?? latest.now)) / 1000;
  const verdict = explanation === undefined ? "…" : `The pod ${explanation?.summary ?? "no longer waits"}`;
  const head = html(
    "summary",
    {},
    link("pod", pod.namespace, pod.name),
    html("code", {}, pod.asks),
    seconds >= 60 && html("span", { class: "quiet" }, `has waited ${duration(seconds)}`),
    html("span", { class: "verdict", "data-key": "verdict" }, verdict),
  );
  const body = html("div", {}, ...(explanation ? explain(explanation) : []));
  return html("details", { "data-key": key(pod), ...(position === 0 && { open: "" }) }, head, body);
}
