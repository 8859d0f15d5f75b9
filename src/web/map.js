// The fabric as nested groups, with a cell for each node. The arrow keys move between cells.

import { byId, html, quiet, show } from "./dom.js";
import { address } from "./navigation.js";
import { counted, inOrder, number } from "./words.js";

/** With more nodes than this, cells are too small for names. */
const MAX_NAMED = 120;
/** Up to this many nodes of a group form a narrow block, so that groups sit side by side. */
const MAX_BLOCK = 256;

/** @typedef {{groups: Map<string, Group>, nodes: NodeLine[]}} Group */

/** @type {(nodes: NodeLine[], selected: string[], whyEmpty: string) => void} */
export function showMap(nodes, selected, whyEmpty) {
  show(byId("map"), ...(nodes.length ? fabric(nodes, (node) => node.model ?? "no cards", new Set(selected)) : [quiet(whyEmpty)]));
}

/** @type {(nodes: NodeLine[], caption: (node: NodeLine) => string, selected?: Set<string>) => HTMLElement[]} */
export function fabric(nodes, caption, selected = new Set()) {
  const isNamed = nodes.length <= MAX_NAMED;
  const byHost = Map.groupBy(nodes, (node) => node.name.split(".")[0]);
  /** @type {(node: NodeLine) => HTMLElement} */
  const drawNode = (node) => {
    // The domain says nothing, unless it is all that tells two nodes apart.
    const [host = ""] = node.name.split(".");
    const name = byHost.get(host)?.length === 1 && !/^\d+$/.test(host) ? host : node.name;
    return cell(node, selected.has(node.name), isNamed ? [html("b", {}, name), html("small", {}, caption(node))] : []);
  };
  const drawing = html("div", { class: isNamed ? "groups named" : "groups dense" }, ...draw(tree(nodes), drawNode));
  // Only one cell is a Tab stop.
  const focused = document.activeElement?.getAttribute("href");
  const cells = [...drawing.querySelectorAll("a")];
  const stop = cells.find((it) => it.getAttribute("href") === focused) ?? drawing.querySelector(".selected") ?? cells[0];
  stop?.setAttribute("tabindex", "0");
  return [drawing];
}

/** @type {(nodes: NodeLine[]) => Group} */
function tree(nodes) {
  /** @type {Group} */
  const root = { groups: new Map(), nodes: [] };
  for (const node of nodes) {
    let group = root;
    for (const name of node.groups) {
      const child = group.groups.get(name) ?? { groups: new Map(), nodes: [] };
      group.groups.set(name, child);
      group = child;
    }
    group.nodes.push(node);
  }
  return root;
}

/** @type {(group: Group, drawNode: (node: NodeLine) => HTMLElement) => HTMLElement[]} */
function draw(group, drawNode) {
  const inner = [...group.groups].sort(([a], [b]) => inOrder(a, b));
  const boxes = inner.map(([name, child]) =>
    html("div", { class: "group", "data-key": name }, html("h3", {}, name), html("div", { class: "groups" }, ...draw(child, drawNode))),
  );
  const own = group.nodes.sort((a, b) => inOrder(a.name, b.name)).map(drawNode);
  return own.length ? [...boxes, html("div", { class: own.length > MAX_BLOCK ? "cells" : "cells few" }, ...own)] : boxes;
}

/** @type {(node: NodeLine, isSelected: boolean, label: HTMLElement[]) => HTMLElement} */
function cell(node, isSelected, label) {
  const isClosed = node.closed !== null || node.cordoned;
  const condition = node.trouble ?? (node.cordoned ? "cordoned" : { healthy: "healthy", degraded: "degraded", unavailable: "some cards are unavailable" }[node.health]);
  const title = `${node.name}: ${number(node.used)} of ${counted(node.cards, "card")} in use; ${condition}`;
  const use = node.used / Math.max(node.cards, 1);
  const look = `cell ${isClosed ? "closed" : node.health}${use > 0.6 ? " busy" : ""}${isSelected ? " selected" : ""}`;
  const element = html("a", { href: address("node", node.name), title, class: look, tabindex: -1 }, ...label);
  element.style.setProperty("--use", `${Math.round(100 * use)}%`);
  return element;
}

/** @type {(cells: HTMLElement[], from: HTMLElement, direction: number) => HTMLElement | undefined} */
function nearestVertically(cells, from, direction) {
  const start = from.getBoundingClientRect();
  const distances = cells.map((cell) => {
    const { left, top } = cell.getBoundingClientRect();
    const down = direction * (top - start.top);
    return down > start.height / 2 ? down + 2 * Math.abs(left - start.left) : Infinity;
  });
  const least = Math.min(...distances);
  return least < Infinity ? cells[distances.indexOf(least)] : undefined;
}

addEventListener("keydown", (event) => {
  const from = event.target;
  if (!(from instanceof HTMLAnchorElement && from.matches(".cell")) || event.altKey || event.metaKey) return;
  const cells = [...(from.closest(".fabric")?.querySelectorAll("a") ?? [])];
  /** @type {Record<string, () => HTMLElement | undefined>} */
  const moves = {
    ArrowLeft: () => cells[cells.indexOf(from) - 1],
    ArrowRight: () => cells[cells.indexOf(from) + 1],
    ArrowUp: () => nearestVertically(cells, from, -1),
    ArrowDown: () => nearestVertically(cells, from, 1),
    Home: () => cells[0],
    End: () => cells.at(-1),
  };
  const to = moves[event.key]?.();
  if (!to) return;
  event.preventDefault();
  for (const cell of cells) if (cell.tabIndex === 0) cell.tabIndex = -1;
  to.tabIndex = 0;
  to.focus();
});
