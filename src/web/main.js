// Keeps the page in step with the server.

import { noteAnswer, noteFailure } from "./age.js";
import { get } from "./api.js";
import { byId, html, quiet, show } from "./dom.js";
import { jobDetails, namespaceDetails, showHeld, showJobs } from "./jobs.js";
import { followMoreButtons } from "./lists.js";
import { showMap } from "./map.js";
import { followAddress, openPlace } from "./navigation.js";
import { nodeDetails } from "./node.js";
import { loadPending, showPending } from "./pending.js";
import { showFound } from "./search.js";
import { hasTrouble, showConfig, showDecisions, showNamespaces, showTotals } from "./tables.js";

const REFRESH_MS = 5000;
const TYPING_PAUSE_MS = 150;

const search = /** @type {HTMLInputElement} */ (byId("search"));
const troubled = /** @type {HTMLInputElement} */ (byId("troubled"));

/** @type {{summary: Summary, backlog: Backlog, jobs: Jobs, decisions: Decision[], config: Config} | undefined} */
let cluster;
/** @type {{text: string, found: Found | null}} */
let result = { text: "", found: null };
/** @typedef {{nodes: string[], draw: (summary: Summary) => import("./dom.js").Child[]}} Details */
/** @type {Details} */
let details = { nodes: [], draw: () => [] };
/** @type {string | undefined} */
let firstNode;

/** @returns {void} */
function draw() {
  if (!cluster) return;
  const { summary, backlog, jobs, decisions, config } = cluster;
  // A search that finds a job and no node leaves the map whole, to show where the job runs.
  const found = new Set(result.found?.nodes);
  const nodes = summary.nodes.filter((node) => (found.size === 0 || found.has(node.name)) && (!troubled.checked || hasTrouble(node)));
  const untroubled = found.size > 0 ? "None of the nodes that were found has trouble." : "No node has trouble.";
  showMap(nodes, details.nodes, summary.nodes.length > 0 ? untroubled : "No node has registered cards.");
  showFound(result.text, result.found);
  showTotals(summary, backlog.total);
  showPending();
  showHeld(summary.held);
  showJobs(jobs);
  showNamespaces(summary.namespaces);
  showDecisions(decisions);
  showConfig(config);
  const content = html("div", { "data-key": location.hash }, ...details.draw(summary));
  show(byId("details"), openPlace() && html("a", { href: "#", class: "back" }, "← Overview"), content);
}

/** @type {(place: import("./navigation.js").Place) => Promise<Details>} */
async function fetchDetails({ kind, names }) {
  const [name = ""] = names;
  /** @type {(why: string) => Details} */
  const missing = (why) => ({ nodes: [], draw: () => [html("h2", {}, names.join("/")), quiet(why)] });
  if (kind === "node") {
    /** @type {NodeView | null} */
    const node = await get(["nodes", name]);
    return node ? { nodes: names, draw: () => nodeDetails(node) } : missing("The cluster has no node of this name.");
  }
  if (kind === "namespace") {
    /** @type {Jobs} */
    const jobs = (await get(["jobs"], { namespace: name })) ?? { total: 0, jobs: [] };
    return { nodes: [], draw: () => namespaceDetails(name, jobs) };
  }
  /** @type {Explanation | null} */
  const job = await get([`${kind}s`, ...names]);
  if (!job) return missing(`No ${kind} of this name has cards or waits for them. It may have ended.`);
  return { nodes: (job.members ?? []).flatMap((member) => member.node ?? []), draw: (summary) => jobDetails(job, summary) };
}

/** @returns {Promise<void>} */
async function loadDetails() {
  const hash = location.hash;
  const place = openPlace() ?? (firstNode ? { kind: "node", names: [firstNode] } : null);
  const fetched = place ? await fetchDetails(place) : { nodes: [], draw: () => [quiet("Choose a node, a job or a pod to see it here.")] };
  if (hash === location.hash) details = fetched;
}

/** @returns {Promise<void>} */
async function loadResult() {
  const text = search.value.trim();
  const found = text ? await get(["search"], { q: text }) : null;
  if (text === search.value.trim()) result = { text, found };
}

/** @returns {Promise<void>} */
async function refresh() {
  /** @type {[Summary | null, Backlog | null, Jobs | null, Decision[] | null, Config | null]} */
  const [summary, backlog, jobs, decisions, config] = await Promise.all([
    get(["summary"]),
    get(["pending"]),
    get(["jobs"]),
    get(["decisions"]),
    get(["config"]),
  ]);
  if (!summary || !backlog || !jobs || !decisions || !config) throw new Error("the leader runs an older release of toposched");
  firstNode ??= (summary.nodes.find(hasTrouble) ?? summary.nodes[0])?.name;
  await Promise.all([loadDetails(), loadResult()]);
  cluster = { summary, backlog, jobs, decisions, config };
  noteAnswer(summary);
  const explained = loadPending(backlog, summary.time);
  draw();
  await explained;
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  if (!document.hidden || !cluster) await refresh().catch(noteFailure);
  setTimeout(keepRefreshing, REFRESH_MS);
}

let typing = 0;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(async () => {
    await loadResult().then(draw, noteFailure);
    // On a narrow screen, the details take the place of the results.
    if (!byId("overview").checkVisibility()) location.hash = "";
    scrollTo(0, 0);
  }, TYPING_PAUSE_MS);
});
troubled.addEventListener("change", draw);
followMoreButtons(draw);
followAddress(() => loadDetails().then(draw, noteFailure));
keepRefreshing();
