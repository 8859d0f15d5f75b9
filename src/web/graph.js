// A node's cards on a ring, with their links between them and their slices inside.

import { html, svg } from "./dom.js";
import { counted } from "./words.js";

const CARD = { width: 64, height: 40 };
/** More would not be legible, and the table lists them anyway. */
const MAX_CARDS = 32;
const COLOURS = 6;
/** Fastest first. Each has a line style of its own. */
const PCIE_PATHS = ["one board", "one PCIe switch", "several PCIe switches", "one PCIe host bridge", "PCIe within a NUMA node", "PCIe across NUMA nodes"];

/** @typedef {{x: number, y: number}} Point */

/**
 * A pod keeps its colour on all cards of the node.
 * @type {(node: NodeView) => (pod: {namespace: string, name: string}) => string}
 */
export function colours(node) {
  const pods = [...new Set(node.cards.flatMap((card) => card.pods.map((pod) => `${pod.namespace}/${pod.name}`)))];
  return (pod) => `pod-${pods.indexOf(`${pod.namespace}/${pod.name}`) % COLOURS}`;
}

/** @type {(node: NodeView) => HTMLElement | null} */
export function graph(node) {
  const cards = node.cards.filter((card) => card.pool === null);
  if (cards.length < 2 || cards.length > MAX_CARDS) return null;
  const radius = { x: Math.max(190, 17 * cards.length), y: cards.length > 2 ? Math.max(105, 12 * cards.length) : 0 };
  const places = new Map(cards.map((card, position) => {
    const angle = (2 * Math.PI * (position + 0.5)) / cards.length;
    return [card.index, { x: radius.x * Math.sin(angle), y: -radius.y * Math.cos(angle) }];
  }));
  /** @type {(index: number) => Point} */
  const at = (index) => places.get(index) ?? { x: 0, y: 0 };
  const [width, height] = [2 * radius.x + CARD.width + 8, 2 * radius.y + CARD.height + 8];
  const view = { viewBox: `${-width / 2} ${-height / 2} ${width} ${height}`, role: "img", "aria-label": "Cards and links" };
  const colour = colours(node);
  const links = node.links.toSorted((a, b) => speed(a) - speed(b));
  const kinds = [...Map.groupBy(links, (link) => link.name).values()].reverse();
  const wires = kinds.length === 1 && cards.length > 4 ? hub(cards.map((card) => at(card.index)), links) : links.map((link) => wire(at(link.a), at(link.b), link));
  const drawing = svg("svg", view, ...wires, ...cards.map((card) => box(card, at(card.index), colour)));
  return html("div", { class: "graph", "data-key": "graph" }, drawing, legend(kinds), kinds.length > 1 && linkList(cards, links));
}

/** @type {(link: Link) => number} */
const speed = (link) => link.lanes || -1 - PCIE_PATHS.indexOf(link.path);

/** @type {(link: Link) => Record<string, string | number>} */
function look(link) {
  if (link.lanes) return { class: "link direct", "stroke-width": (1.6 * link.lanes ** 0.65).toFixed(1) };
  return { class: `link pcie pcie-${PCIE_PATHS.indexOf(link.path)}`, "stroke-width": 1.2 };
}

/** @type {(from: Point, to: Point, link: Link, title?: string) => SVGElement} */
function wire(from, to, link, title = `${link.a} to ${link.b}: ${link.name}`) {
  return svg("line", { x1: from.x, y1: from.y, x2: to.x, y2: to.y, ...look(link) }, svg("title", {}, title));
}

/**
 * For cards of which every pair has the same link.
 * @type {(members: Point[], links: Link[]) => SVGElement[]}
 */
function hub(members, [link]) {
  if (!link) return [];
  const label = `every pair: ${link.name}`;
  const width = 6.4 * label.length + 16;
  return [
    ...members.map((member) => wire(member, { x: 0, y: 0 }, link, label)),
    svg("rect", { class: "hub", x: -width / 2, y: -12, width, height: 24, rx: 12 }),
    svg("text", { x: 0, y: 4 }, label),
  ];
}

/** @type {(kinds: Link[][]) => HTMLElement} */
function legend(kinds) {
  const entries = kinds.map(([link, ...others]) => {
    if (!link) return null;
    const sample = svg("svg", { viewBox: "0 -7 36 14", "aria-hidden": "true" }, svg("line", { x2: 36, ...look(link) }));
    return html("span", {}, sample, `${link.name} (${counted(others.length + 1, "pair")})`);
  });
  return html("p", { class: "legend" }, ...entries, html("span", {}, "A bar shows how much of a card its pods have."));
}

/** @type {(cards: Card[], links: Link[]) => HTMLElement} */
function linkList(cards, links) {
  const rows = cards.map(({ index }) => {
    const own = Map.groupBy(links.filter((link) => link.a === index || link.b === index).reverse(), (link) => link.name);
    const parts = [...own].map(([name, alike]) => `${name} to ${alike.map((link) => link.a + link.b - index).sort((a, b) => a - b).join(", ")}`);
    return html("li", {}, `Card ${index}: ${parts.join("; ")}`);
  });
  return html("details", {}, html("summary", {}, "The links of each card"), html("ul", {}, ...rows));
}

/** @type {(card: Card, place: Point, colour: ReturnType<typeof colours>) => SVGElement} */
function box(card, place, colour) {
  const bar = { y: 23, height: 11, rx: 1 };
  const length = CARD.width - 12;
  const measure = card.capacity.memoryMiB ? "memoryMiB" : card.capacity.cores ? "cores" : "slots";
  const whole = Math.max(card.capacity[measure], card.used[measure], 1);
  let start = 6;
  const slices = card.pods.map((pod) => {
    const width = (length * pod[measure]) / whole;
    const look = { ...bar, class: `slice ${colour(pod)}`, x: start, width };
    start += width;
    return svg("rect", look, svg("title", {}, `${pod.namespace}/${pod.name}`));
  });
  const mark = { healthy: "", degraded: " !", unavailable: " ×" }[card.health];
  return svg(
    "g",
    { class: `card ${card.health}`, transform: `translate(${place.x - CARD.width / 2} ${place.y - CARD.height / 2})` },
    svg("rect", { ...CARD, class: "body", rx: 6 }, svg("title", {}, `${card.id}: ${card.outage ?? card.health}`)),
    svg("text", { x: CARD.width / 2, y: 16 }, `${card.index}${mark}`),
    svg("rect", { ...bar, class: "free", x: 6, width: length }),
    ...slices,
  );
}
