// The fabric as nested groups, with a cell for each node.

import { byId, counted, html, nodeAddress, show } from "./dom.js";

/** With more nodes than this, cells are too small for names. */
const MAX_NAMED = 120;
/** Up to this many nodes of a group form a narrow block, so that groups sit side by side. */
const MAX_BLOCK = 256;

/** @typedef {{groups: Map<string, Group>, nodes: NodeLine[]}} Group */

/** @type {Map<string, HTMLElement>} */
const cells = new Map();
const inOrder = new Intl.Collator("en", { numeric: true }).compare;

/**
 * The cells stay from one refresh to the next, and are only painted again.
 * @type {(nodes: NodeLine[], selected: string | undefined) => void}
 */
export function showMap(nodes, selected) {
  const named = nodes.length <= MAX_NAMED;
  byId("map").className = named ? "named" : "dense";
  show(byId("map"), nodes.map((node) => [node.name, node.model, node.groups]), () => {
    cells.clear();
    return nodes.length ? draw(tree(nodes), named) : [html("p", { class: "quiet" }, "No node with cards to show.")];
  });
  for (const node of nodes) paint(node, node.name === selected);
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

/** @type {(group: Group, named: boolean) => HTMLElement[]} */
function draw(group, named) {
  const inner = [...group.groups].sort(([a], [b]) => inOrder(a, b));
  const boxes = inner.map(([name, child]) => html("div", { class: "group" }, html("h3", {}, name), ...draw(child, named)));
  const own = group.nodes.sort((a, b) => inOrder(a.name, b.name)).map((node) => {
    const label = named ? [html("b", {}, node.name), html("small", {}, node.model ?? "no cards")] : [];
    const cell = html("a", { href: nodeAddress(node.name) }, ...label);
    cells.set(node.name, cell);
    return cell;
  });
  return own.length ? [...boxes, html("div", { class: own.length > MAX_BLOCK ? "cells" : "cells few" }, ...own)] : boxes;
}

/** @type {(node: NodeLine, isSelected: boolean) => void} */
function paint(node, isSelected) {
  const cell = cells.get(node.name);
  const closure = node.closed ?? (node.cordoned ? "cordoned" : null);
  const title = `${node.name}: ${+node.used.toFixed(1)} of ${counted(node.cards, "card")} in use, ${closure ?? node.health}`;
  const use = node.used / Math.max(node.cards, 1);
  const classes = `cell ${closure ? "closed" : node.health}${use > 0.6 ? " busy" : ""}${isSelected ? " selected" : ""}`;
  if (!cell || (cell.title === title && cell.className === classes)) return;
  Object.assign(cell, { title, className: classes });
  cell.style.setProperty("--use", `${Math.round(100 * use)}%`);
}
