// What the search box has found.

import { byId, html, quiet, show } from "./dom.js";
import { jobTable } from "./jobs.js";
import { inline } from "./lists.js";
import { link } from "./navigation.js";

/** @type {(text: string, found: Found | null) => void} */
export function showFound(text, found) {
  byId("results").hidden = found === null;
  if (!found) return;
  const { jobs, pods, namespaces, nodes } = found;
  /** @type {(title: string, count: number, ...content: import("./dom.js").Child[]) => HTMLElement | false} */
  const part = (title, count, ...content) => count > 0 && html("div", { "data-key": title }, html("h3", {}, title), ...content);
  const parts = [
    part("Gangs and workloads", jobs.total, ...jobTable(`jobs of ${text}`, jobs)),
    part("Pods", pods.total, ...jobTable(`pods of ${text}`, pods)),
    part("Namespaces", namespaces.length, inline(`namespaces of ${text}`, namespaces, (name) => link("namespace", name))),
    part("Nodes", nodes.length, inline(`nodes of ${text}`, nodes, (name) => link("node", name))),
  ];
  const nothing = `No pod, job, namespace or node matches “${text}”. Only pods that have cards or wait for them are searched.`;
  show(byId("results"), html("h2", {}, `Results for “${text}”`), ...parts, !parts.some(Boolean) && quiet(nothing));
}
