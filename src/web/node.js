// One node: its problems, its links and its cards.

import { html, table } from "./dom.js";
import { colours, graph } from "./graph.js";
import { link } from "./navigation.js";
import { counted } from "./words.js";

const LOOKS = { isolate: "problem", avoid: "problem mild", ignore: "quiet" };

/** @type {(node: NodeView) => import("./dom.js").Child[]} */
export function nodeDetails(node) {
  const models = new Set(node.cards.map((card) => card.model));
  const facts = [...models, ...node.groups.map((group) => `${group.level} ${group.name}`)];
  const faults = node.faults.flatMap((report) => report.faults);
  const isOut = node.closed !== null || node.cards.every((card) => card.health === "unavailable");
  return [
    html("div", { class: "heading" }, html("h2", {}, node.name), html("span", { class: "quiet" }, facts.join(" · "))),
    node.trouble && html("p", { class: isOut ? LOOKS.isolate : LOOKS.avoid }, node.trouble),
    node.cordoned && html("p", { class: LOOKS.isolate }, "The node is cordoned."),
    ...faults.map((fault) => html("p", { class: LOOKS[fault.action] }, fault.summary)),
    graph(node),
    node.cards.length > 0 && cards(node),
  ];
}

/** @type {(node: NodeView) => HTMLElement} */
function cards(node) {
  const colour = colours(node);
  /** @type {(pod: Slice) => HTMLElement} */
  const holder = (pod) => {
    // A claim, a planned rank and a replacement have a name with a # in it, and are no pods.
    const name = pod.name.includes("#") ? `${pod.namespace}/${pod.name}` : link("pod", pod.namespace, pod.name);
    const title = pod.memoryMiB ? `${pod.memoryMiB} MiB and ${pod.cores ? counted(pod.cores, "core") : "no limit on cores"}` : "";
    const look = { class: "pod", title, "data-key": `${pod.namespace}/${pod.name}` };
    return html("span", look, html("i", { class: colour(pod) }), name, pod.stage !== "bound" && ` (${pod.stage})`);
  };
  const rows = node.cards.map((card) => {
    /** @type {(measure: keyof Share) => string} */
    const part = (measure) => (card.capacity[measure] ? `${card.used[measure]}/${card.capacity[measure]}` : "–");
    const health = html("span", { class: card.health }, card.outage ?? card.health);
    const pods = card.pods.length > 0 && html("div", {}, ...card.pods.map(holder));
    return [card.pool ? "any" : String(card.index), part("memoryMiB"), part("cores"), part("slots"), health, pods];
  });
  return table(["Card", "MiB", "Cores", "Slots", "Health", "Pods"], rows);
}
