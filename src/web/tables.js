// The totals, the use by namespace, the latest decisions, and the configuration in force.

import { byId, html, quiet, show, table } from "./dom.js";
import { limited } from "./lists.js";
import { link } from "./navigation.js";
import { counted, duration, number } from "./words.js";

/** @type {(node: NodeLine) => boolean} */
export const hasTrouble = (node) => node.health !== "healthy" || node.closed !== null || node.cordoned;

/** @type {(summary: Summary, pending: number) => void} */
export function showTotals({ models, nodes, namespaces }, pending) {
  /** @type {(values: number[]) => number} */
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const inUse = sum(namespaces.map((namespace) => namespace.cards));
  /** @type {[number, string, boolean][]} */
  const figures = [
    [nodes.length, "Nodes", false],
    [sum(models.map((model) => model.cards)), "Cards", false],
    // A large total with its fraction is too wide for its tile.
    [inUse < 100 ? inUse : Math.round(inUse), "Cards in use", false],
    [sum(models.map((model) => model.idle)), "Idle cards", false],
    [pending, "Pending pods", true],
    [nodes.filter(hasTrouble).length, "Nodes with trouble", true],
  ];
  const tiles = figures.map(([value, name, isBad]) =>
    html("div", {}, html("b", { class: isBad && value > 0 ? "degraded" : "" }, number(value)), html("small", {}, name)),
  );
  const rows = models.map(({ model, nodes, cards, idle, unavailable, room }) =>
    [model, ...[nodes, cards, idle, unavailable].map(number), Object.values(room).join(" / ")],
  );
  const header = ["Model", "Nodes", "Cards", "Idle", "Unavailable", "Room for pods of 1 / 2 / 4 / 8 cards"];
  show(byId("totals"), ...tiles);
  show(byId("models"), rows.length ? table(header, rows) : quiet("No node has registered cards. The command toposched doctor may say why."));
}

/** @type {(namespaces: NamespaceUsage[]) => void} */
export function showNamespaces(namespaces) {
  const [shown, more] = limited("namespaces", namespaces, 10);
  const rows = shown.map(({ name, cards, models, pods, waiting, longestWaitSeconds }) => [
    link("namespace", name),
    number(cards),
    number(pods),
    waiting ? `${counted(waiting, "pod")}, for up to ${duration(longestWaitSeconds)}` : "none",
    Object.entries(models).map(([model, cards]) => `${number(cards)} × ${model}`).join(", "),
  ]);
  const list = rows.length ? table(["Namespace", "Cards", "Pods", "Waiting", "Models"], rows) : quiet("No pod has cards or waits for them.");
  show(byId("namespaces"), html("h2", {}, "Use by namespace"), list, more);
}

/** @type {(decisions: Decision[]) => void} */
export function showDecisions(decisions) {
  const [shown, more] = limited("decisions", decisions, 8);
  const entries = shown.map(({ time, namespace, name, outcome, message, count }) =>
    html(
      "li",
      { "data-key": `${namespace}/${name} ${outcome}` },
      html("time", { datetime: time }, new Date(time).toLocaleTimeString()),
      link("pod", namespace, name),
      html("span", { class: outcome === "CardsAssigned" ? "quiet" : "degraded" }, count > 1 ? `${outcome} × ${count}` : outcome),
      html("small", {}, message),
    ),
  );
  const list = entries.length ? html("ul", { class: "log" }, ...entries) : quiet("toposched has made no decision since it last started.");
  show(byId("decisions"), html("h2", {}, "Recent decisions"), list, more);
}

/** @type {(config: Config) => void} */
export function showConfig(config) {
  const policies = Object.entries(config.policies);
  const terms = Object.keys(policies[0]?.[1].weights ?? {});
  const rows = policies.map(([name, { weights, cards }]) => [name, ...terms.map((term) => String(weights[term])), cards]);
  /** @type {(title: string, text: string) => HTMLElement} */
  const folded = (title, text) => html("details", {}, html("summary", {}, title), html("pre", {}, text));
  show(
    byId("config"),
    html("h2", {}, "Configuration"),
    ...Object.entries(config.invalid).map(([name, why]) => html("p", { class: "problem" }, `${name} is not in force: ${why}`)),
    ...Object.entries(config.failingKinds).map(([kind, why]) => html("p", { class: "problem" }, `${kind} cannot be listed: ${why}`)),
    ...config.unmatched.map(({ configMap, message }) => html("p", { class: "problem mild" }, `${configMap}: ${message}`)),
    table(["Policy", ...terms, "cards"], rows),
    folded("Every setting of each policy", JSON.stringify(config.policies, null, 2)),
    folded("Topology", config.topology ?? "There is no topology ConfigMap, so toposched uses the groups that it has discovered."),
  );
}
