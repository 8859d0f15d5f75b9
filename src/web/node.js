// The selected node.

import { byId, html, show, table } from "./dom.js";
import { colours, graph } from "./graph.js";

/** @type {(name: string | undefined, node: NodeView | null) => void} */
export function showNode(name, node) {
  show(byId("node"), [name, node], () => {
    if (!node) return [html("h2", {}, name ?? "Node"), html("p", { class: "quiet" }, "There is no such node.")];
    const models = new Set(node.cards.map((card) => card.model));
    const facts = [...models, ...node.groups.map((group) => `${group.level} ${group.name}`)];
    const faults = node.faults.flatMap((report) => report.faults.map((fault) => `${describe(fault)}, from ${report.source}`));
    const problems = [node.trouble, node.cordoned && "cordoned", ...faults];
    return [
      html("div", { class: "heading" }, html("h2", {}, node.name), html("span", { class: "quiet" }, facts.join(" · "))),
      ...problems.map((problem) => (problem ? html("p", { class: "problem" }, problem) : null)),
      graph(node),
      node.cards.length > 0 && cards(node),
    ];
  });
}

/** @type {(fault: Fault) => string} */
function describe(fault) {
  const what = fault.code === "Maintenance" ? fault.code : `Fault ${fault.code} (${fault.level})`;
  return `${what} on ${fault.place}${fault.description ? `: ${fault.description}` : ""}`;
}

/** @type {(node: NodeView) => HTMLElement} */
function cards(node) {
  const colour = colours(node);
  const rows = node.cards.map((card) => {
    /** @type {(measure: keyof Share) => string} */
    const part = (measure) => (card.capacity[measure] ? `${card.used[measure]}/${card.capacity[measure]}` : "–");
    const pods = card.pods.map((pod) => {
      const stage = pod.stage === "bound" ? "" : ` (${pod.stage})`;
      const title = `${pod.memoryMiB} MiB, ${pod.cores} cores`;
      return html("span", { class: "pod", title }, html("i", { class: colour(pod) }), `${pod.namespace}/${pod.name}${stage}`);
    });
    const health = html("span", { class: card.health }, card.outage ?? card.health);
    return [card.pool ? "any" : String(card.index), part("memoryMiB"), part("cores"), part("slots"), health, html("div", {}, ...pods)];
  });
  return table(["Card", "MiB", "Cores", "Slots", "Health", "Pods"], rows);
}
