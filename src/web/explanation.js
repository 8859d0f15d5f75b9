// Why a pod waits, and what would help.

import { html } from "./dom.js";
import { inline } from "./lists.js";
import { link } from "./navigation.js";
import { counted } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {(explanation: Explanation) => Child[]} */
export function explain({ namespace, name, verdict, best, refusals, remedies, makeRoom, notes, notEvaluated }) {
  /** @type {(heading: string, items: Child[][]) => HTMLElement | false} */
  const part = (heading, items) =>
    items.length > 0 &&
    html("div", { "data-key": heading }, html("h3", {}, heading), html("ul", {}, ...items.map((item) => html("li", {}, ...item))));
  /** @type {(key: string, pods: PodName[] | undefined) => Child} */
  const podLinks = (key, pods = []) =>
    pods.length > 0 && html("small", {}, inline(`${namespace}/${name} ${key}`, pods, (pod) => link("pod", pod.namespace, pod.name)));
  /** @type {(refusal: Refusal) => Child[]} */
  const refusal = ({ nodes, message, sentence, detail }) => [
    `${sentence}: `,
    inline(`${namespace}/${name} ${message}`, nodes, (node) => link("node", node)),
    detail && html("small", {}, detail),
  ];
  return [
    part("Best nodes", best.map(candidate)),
    part(best.length ? "Why other nodes refuse it" : "Why nodes refuse it", refusals.map(refusal)),
    part("Smallest change that would make it fit", remedies.map(({ change, pods }, at) => [at > 0 && "or ", change, podLinks("remedy", pods)])),
    part("Making room", makeRoom.map(({ action, summary, pods }) => [summary, podLinks(action, pods)])),
    part("Notes", notes.map((note) => [note])),
    verdict !== "bound" && html("small", { class: "caveat" }, `These checks of the scheduler were not evaluated: ${notEvaluated.join("; ")}.`),
  ];
}

/** @type {(candidate: Candidate) => Child[]} */
function candidate({ node, score, containers, terms }) {
  const parts = containers.map(({ pooled, cards, ringName }) => {
    const indices = `${cards.length > 1 ? "cards" : "card"} ${cards.map((card) => card.index).join(", ")}`;
    return (pooled ? counted(cards.length, "card") : indices) + (ringName ? ` (${ringName})` : "");
  });
  const sum = terms.map(({ name, value, weight }) => `${name} ${value.toFixed(2)} × ${weight}`).join(" + ");
  return [link("node", node), `: ${parts.join("; ")}`, html("small", {}, `score ${score.toFixed(2)} = ${sum}`)];
}
