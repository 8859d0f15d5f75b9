// The Pending pods, a page at a time. Only those in view are explained, since each asks every node.

import { get } from "./api.js";
import { byId, counted, html, nodeAddress, show } from "./dom.js";

const PAGE = 10;
const EXPLAIN_AGAIN_MS = 15_000;

/** @typedef {{element: HTMLElement, age: HTMLElement, verdict: HTMLElement, body: HTMLElement, askedAt: number}} Row */

/** @type {Map<string, Row>} */
let rows = new Map();
/** @type {{backlog: Backlog, now: string}} */
let latest = { backlog: { total: 0, pods: [] }, now: "" };
let page = 0;

const count = html("span", { class: "quiet" });
const search = html("input", { type: "search", "aria-label": "Filter pods", placeholder: "Namespace or pod" });
const [back, forward] = [html("button", {}, "Previous"), html("button", {}, "Next")];
const list = html("div");
byId("pending").append(html("div", { class: "heading" }, html("h2", {}, "Pending"), count, search, back, forward), list);

/** @type {(to: number) => void} */
function turn(to) {
  page = to;
  // A failure shows at the next refresh.
  showPending(latest.backlog, latest.now).catch(() => {});
}
search.addEventListener("input", () => turn(0));
back.addEventListener("click", () => turn(page - 1));
forward.addEventListener("click", () => turn(page + 1));

/** @type {(pod: Waiter) => string} */
const key = (pod) => `${pod.namespace}/${pod.name}`;

/** @type {(backlog: Backlog, now: string) => Promise<void>} */
export async function showPending(backlog, now) {
  latest = { backlog, now };
  const matching = backlog.pods.filter((pod) => key(pod).includes(search.value.trim().toLowerCase()));
  const last = Math.max(0, Math.ceil(matching.length / PAGE) - 1);
  page = Math.min(page, last);
  const pods = matching.slice(page * PAGE, (page + 1) * PAGE);
  [back.disabled, forward.disabled] = [page === 0, page === last];
  back.hidden = forward.hidden = search.hidden = backlog.total <= PAGE && !search.value;
  count.textContent = counted(backlog.total, "pod") + (last > 0 ? `, page ${page + 1} of ${last + 1}` : "");

  const inView = new Map(pods.map((pod, at) => [key(pod), rows.get(key(pod)) ?? row(pod, at === 0)]));
  rows = inView;
  show(list, [...rows.keys()], () => [...rows.values()].map((row) => row.element));
  for (const pod of pods) {
    const row = inView.get(key(pod));
    if (row && rows.get(key(pod)) === row) await update(row, pod, now);
  }
}

/** @type {(pod: Waiter, isOpen: boolean) => Row} */
function row(pod, isOpen) {
  const [age, verdict, body] = [html("span", { class: "quiet" }), html("span", { class: "verdict" }, "…"), html("div")];
  const head = html("summary", {}, html("b", {}, key(pod)), html("code", {}, pod.asks), age, verdict);
  return { element: html("details", isOpen ? { open: "" } : {}, head, body), age, verdict, body, askedAt: 0 };
}

/** @type {(row: Row, pod: Waiter, now: string) => Promise<void>} */
async function update(row, pod, now) {
  const minutes = Math.max(0, Math.floor((Date.parse(now) - Date.parse(pod.created ?? now)) / 60_000));
  row.age.textContent = minutes < 1 ? "" : `for ${minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h`}`;
  if (Date.now() - row.askedAt < EXPLAIN_AGAIN_MS) return;
  row.askedAt = Date.now();
  /** @type {Explanation | null} */
  const explanation = await get("pending", pod.namespace, pod.name);
  row.verdict.textContent = explanation?.summary ?? "no longer waits";
  show(row.body, explanation, () => (explanation ? explain(explanation) : []));
}

/** @type {(explanation: Explanation) => import("./dom.js").Child[]} */
function explain({ best, refusals, remedies, makeRoom, notes, notEvaluated }) {
  /** @type {(heading: string, items: import("./dom.js").Child[][]) => HTMLElement | false} */
  const part = (heading, items) =>
    items.length > 0 && html("div", {}, html("h3", {}, heading), html("ul", {}, ...items.map((item) => html("li", {}, ...item))));
  return [
    part("Best nodes", best.map(candidate)),
    part("Refused by", refusals.map(({ nodes, message, detail }) => [...links(nodes), `: ${message}`, detail && html("small", {}, detail)])),
    part("Smallest change that would make it fit", remedies.map(({ change }, at) => [at > 0 && "or ", change])),
    part("Making room", makeRoom.map(({ summary }) => [summary])),
    part("Notes", notes.map((note) => [note])),
    html("small", {}, `Not evaluated: ${notEvaluated.join("; ")}.`),
  ];
}

/** @type {(candidate: Candidate) => import("./dom.js").Child[]} */
function candidate({ node, score, containers, terms }) {
  const parts = containers.map(({ pooled, cards, ring }) => {
    const which = pooled ? counted(cards.length, "card") : `card ${cards.map((card) => card.index).join(", ")}`;
    return ring ? `${which} (${ring})` : which;
  });
  const sum = terms.map(({ name, value, weight }) => `${name} ${value.toFixed(2)} × ${weight}`).join(" + ");
  return [...links([node]), `: ${parts.join("; ")}`, html("small", {}, `${score.toFixed(2)} = ${sum}`)];
}

/** @type {(nodes: string[]) => import("./dom.js").Child[]} */
function links(nodes) {
  const named = nodes.slice(0, 3).flatMap((node, at) => [at > 0 && ", ", html("a", { href: nodeAddress(node) }, node)]);
  return [...named, nodes.length > 3 && ` and ${nodes.length - 3} more`];
}
