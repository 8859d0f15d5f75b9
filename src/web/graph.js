// A node's cards on a ring, with their links between them and their slices inside.

import { svg } from "./dom.js";

const CARD = { width: 64, height: 40 };
/** More would not be legible, and the table lists them anyway. */
const MAX_CARDS = 32;
const COLOURS = 6;

/** @typedef {{x: number, y: number}} Point */

/**
 * A pod keeps its colour on all cards of the node.
 * @type {(node: NodeView) => (pod: {namespace: string, name: string}) => string}
 */
export function colours(node) {
  const pods = [...new Set(node.cards.flatMap((card) => card.pods.map((pod) => `${pod.namespace}/${pod.name}`)))];
  return (pod) => `pod-${pods.indexOf(`${pod.namespace}/${pod.name}`) % COLOURS}`;
}

/** @type {(node: NodeView) => SVGElement | null} */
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
  return svg("svg", view, ...wiring(cards, node.links, at), ...cards.map((card) => box(card, at(card.index), colour)));
}

/** @type {(cards: Card[], links: Link[], at: (index: number) => Point) => SVGElement[]} */
function wiring(cards, links, at) {
  const direct = links.filter((link) => link.lanes > 0);
  const [first] = direct;
  if (!first) {
    const numas = [...new Set(cards.map((card) => card.numa))];
    return numas.flatMap((numa) => {
      const members = cards.filter((card) => card.numa === numa).map((card) => at(card.index));
      return hub(members, `PCIe, NUMA ${numa}`, 0);
    });
  }
  if (cards.length > 4 && direct.length === links.length && direct.every((link) => link.lanes === first.lanes)) {
    return hub(cards.map((card) => at(card.index)), `every pair: ${first.path}`, first.lanes);
  }
  return direct.map((link) => wire(at(link.a), at(link.b), link.lanes, `${link.a} to ${link.b}: ${link.path}`));
}

/** @type {(members: Point[], label: string, lanes: number) => SVGElement[]} */
function hub(members, label, lanes) {
  /** @type {(axis: "x" | "y") => number} */
  const mean = (axis) => members.reduce((sum, member) => sum + member[axis], 0) / members.length;
  const centre = { x: 0.5 * mean("x"), y: 0.5 * mean("y") };
  const width = 6.4 * label.length + 16;
  return [
    ...members.map((member) => wire(member, centre, lanes, label)),
    svg("rect", { class: "hub", x: centre.x - width / 2, y: centre.y - 12, width, height: 24, rx: 12 }),
    svg("text", { x: centre.x, y: centre.y + 4 }, label),
  ];
}

/** @type {(from: Point, to: Point, lanes: number, label: string) => SVGElement} */
function wire(from, to, lanes, label) {
  const ends = { x1: from.x, y1: from.y, x2: to.x, y2: to.y };
  const look = { class: lanes ? "link" : "link pcie", "stroke-width": Math.min(1.5 * lanes || 1, 4) };
  return svg("line", { ...ends, ...look }, svg("title", {}, label));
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
