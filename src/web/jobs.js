// Jobs and pods: lists of them, one of them in full, and the room that is held for them.

import { byId, html, quiet, show, table } from "./dom.js";
import { explain } from "./explanation.js";
import { inline, limited } from "./lists.js";
import { fabric } from "./map.js";
import { address, jobLink, link } from "./navigation.js";
import { counted, number } from "./words.js";

/** @typedef {import("./dom.js").Child} Child */

/** @type {(job: JobLine) => Child} */
function state({ kind, queued, pods, bound }) {
  if (pods === 0 && !queued) return "no pods";
  if (bound === pods && pods > 0) return kind === "Pod" ? "bound" : `${counted(pods, "pod")} bound`;
  const text = pods === 0 ? "waiting, with no pods yet" : `${pods - bound} of ${counted(pods, "pod")} waiting`;
  return html("span", { class: "degraded" }, kind === "Pod" ? "waiting" : text);
}

/** @type {(key: string, listing: Jobs) => Child[]} */
export function jobTable(key, { total, jobs }) {
  const [shown, more] = limited(key, jobs, 10);
  /** @type {(job: JobLine) => string} */
  const kind = (job) => (job.gang && !["Gang", "Pod"].includes(job.kind) ? `${job.kind} (gang)` : job.kind);
  return [
    table(["Name", "Kind", "State", "Cards"], shown.map((job) => [jobLink(job), kind(job), state(job), number(job.cards)])),
    more || (total > jobs.length && quiet(`These are ${number(jobs.length)} of ${number(total)}. Search by name to find the others.`)),
  ];
}

/** @type {(jobs: Jobs) => void} */
export function showJobs(jobs) {
  const list = jobs.total > 0 ? jobTable("jobs", jobs) : [quiet("No gang or workload has cards or waits for them.")];
  show(byId("jobs"), html("h2", {}, "Gangs and workloads"), ...list);
}

/** @type {(key: string, held: HeldRoom[]) => Child[]} */
function heldTable(key, held) {
  const [shown, more] = limited(key, held, 10);
  /** @type {(room: HeldRoom) => Child} */
  const nodes = (room) => inline(`${key} ${room.namespace}/${room.name}`, room.nodes, (node) => link("node", node));
  return [table(["For", "Cards", "On", "Why"], shown.map((room) => [jobLink(room), number(room.cards), nodes(room), room.why])), more];
}

/** @type {(held: HeldRoom[]) => void} */
export function showHeld(held) {
  const list = held.length > 0 ? heldTable("held", held) : [quiet("No cards are held for a waiting job, and no pod is being moved.")];
  show(byId("held"), html("h2", {}, "Held room and moves"), ...list);
}

/** @type {(name: string, jobs: Jobs) => Child[]} */
export function namespaceDetails(name, jobs) {
  const list = jobs.total > 0 ? jobTable(`namespace ${name}`, jobs) : [quiet("No pod in this namespace has cards or waits for them.")];
  return [html("h2", {}, `Namespace ${name}`), ...list];
}

/** @type {(explanation: Explanation, summary: Summary) => Child[]} */
export function jobDetails(explanation, summary) {
  const { kind, namespace, name, job, members = [] } = explanation;
  const [shown, more] = limited(`members ${namespace}/${name}`, members, 32);
  const rows = shown.map((member) => [
    html("a", { href: address("pod", namespace, member.name) }, member.name),
    String(member.rank ?? "–"),
    member.node ? html("span", {}, member.bound ? "" : "planned on ", link("node", member.node)) : "waiting",
    member.cards ?? "–",
  ]);
  /** @type {Map<string | null, Member[]>} */
  const byNode = Map.groupBy(members, (member) => member.node);
  /** @type {(node: NodeLine) => string} */
  const ranks = (node) => {
    const all = (byNode.get(node.name) ?? []).flatMap((member) => member.rank ?? []);
    return all.length ? `${all.length > 1 ? "ranks" : "rank"} ${all.join(", ")}` : counted(byNode.get(node.name)?.length ?? 0, "pod");
  };
  const nodes = summary.nodes.filter((node) => byNode.has(node.name));
  const held = summary.held.filter((room) => room.namespace === namespace && [name, job?.name].includes(room.name));
  return [
    html("h2", {}, `${kind} `, link("namespace", namespace), `/${name}`),
    html("p", {}, `It ${explanation.summary}`),
    job ? html("p", {}, `It belongs to the ${job.kind} `, link("job", namespace, job.name), ".") : null,
    nodes.length > 0 && html("div", { class: "fabric", "data-key": "fabric" }, ...fabric(nodes, ranks)),
    members.length > 0 && table(["Pod", "Rank", "Node", "Cards"], rows),
    more,
    held.length > 0 && html("div", { "data-key": "held" }, html("h3", {}, "Held room"), ...heldTable("own held", held)),
    ...explain(explanation),
  ];
}
