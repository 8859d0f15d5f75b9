// Keeps the page in step with the server.

import { get } from "./api.js";
import { byId, counted } from "./dom.js";
import { showMap } from "./map.js";
import { showNode } from "./node.js";
import { showPending } from "./pending.js";
import { showConfig, showDecisions, showModels } from "./tables.js";

const REFRESH_MS = 5000;

const search = /** @type {HTMLInputElement} */ (byId("search"));
const troubled = /** @type {HTMLInputElement} */ (byId("troubled"));

/** @type {NodeLine[]} */
let nodes = [];
/** @type {string | undefined} */
let firstChoice;

/** @type {(node: NodeLine) => boolean} */
const hasTrouble = (node) => node.health !== "healthy" || node.closed !== null || node.cordoned;

/** @returns {string | undefined} */
function selected() {
  firstChoice ??= (nodes.find(hasTrouble) ?? nodes[0])?.name;
  if (!location.hash.startsWith("#node/")) return firstChoice;
  return new URLSearchParams(`name=${location.hash.slice("#node/".length)}`).get("name") ?? undefined;
}

/** @returns {void} */
function drawMap() {
  const wanted = search.value.trim().toLowerCase();
  /** @type {(node: NodeLine) => boolean} */
  const matches = (node) => [node.name, node.model, ...node.groups].join(" ").toLowerCase().includes(wanted);
  showMap(nodes.filter((node) => matches(node) && (!troubled.checked || hasTrouble(node))), selected());
}

/** @returns {Promise<void>} */
async function drawNode() {
  const name = selected();
  const node = name ? await get("nodes", name) : null;
  if (name === selected()) showNode(name, node);
}

/** @returns {Promise<void>} */
async function refresh() {
  /** @type {[Summary | null, Backlog | null, Decision[] | null, Config | null]} */
  const [summary, backlog, decisions, config] = await Promise.all([
    get("summary"),
    get("pending"),
    get("decisions"),
    get("config"),
  ]);
  if (!summary || !backlog || !decisions || !config) throw new Error("the leader is an older release");
  nodes = summary.nodes;
  drawMap();
  showModels(summary.models);
  showDecisions(decisions);
  showConfig(config);
  await drawNode();
  const cards = summary.models.reduce((sum, model) => sum + model.cards, 0);
  const counts = [counted(nodes.length, "node"), counted(cards, "card"), counted(backlog.total, "Pending pod")];
  byId("state").textContent = `${counts.join(" · ")} · as of ${new Date(summary.time).toLocaleString()}`;
  byId("state").className = "";
  await showPending(backlog, summary.time);
}

/** @type {(error: Error) => void} */
function complain(error) {
  byId("state").textContent = `What is shown may be out of date: ${error.message}`;
  byId("state").className = "problem";
}

/** @returns {Promise<void>} */
async function keepRefreshing() {
  if (!document.hidden || nodes.length === 0) await refresh().catch(complain);
  setTimeout(keepRefreshing, REFRESH_MS);
}

search.addEventListener("input", drawMap);
troubled.addEventListener("change", drawMap);
addEventListener("hashchange", () => {
  drawMap();
  drawNode().then(() => byId("node").scrollIntoView({ block: "nearest" }), complain);
});
keepRefreshing();
