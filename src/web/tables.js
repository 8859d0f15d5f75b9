// The totals, the latest decisions, and the configuration in force.

import { byId, html, show, table } from "./dom.js";

/** @type {(models: ModelTotal[]) => void} */
export function showModels(models) {
  show(byId("models"), models, () => {
    const rows = models.map(({ model, nodes, cards, idle, unavailable, room }) =>
      [model, nodes, cards, idle, unavailable, Object.values(room).join(" / ")].map(String),
    );
    const header = ["Model", "Nodes", "Cards", "Idle", "Unavailable", "Room for pods of 1 / 2 / 4 / 8"];
    return [html("h2", {}, "Cards"), table(header, rows)];
  });
}

const log = html("ul", { class: "log" });
byId("decisions").append(html("h2", {}, "Recent decisions"), log);

/** @type {(decisions: Decision[]) => void} */
export function showDecisions(decisions) {
  show(log, decisions, () => {
    if (decisions.length === 0) return [html("li", { class: "quiet" }, "None since this replica began to lead.")];
    return decisions.map(({ time, namespace, name, outcome, message, count }) =>
      html(
        "li",
        {},
        html("time", { datetime: time }, new Date(time).toLocaleTimeString()),
        html("b", {}, `${namespace}/${name}`),
        html("span", { class: outcome === "CardsAssigned" ? "quiet" : "degraded" }, count > 1 ? `${outcome} × ${count}` : outcome),
        html("small", {}, message),
      ),
    );
  });
}

/** @type {(config: Config) => void} */
export function showConfig(config) {
  show(byId("config"), config, () => {
    const policies = Object.entries(config.policies);
    const terms = Object.keys(policies[0]?.[1].weights ?? {});
    const rows = policies.map(([name, { weights, cards }]) => [name, ...terms.map((term) => String(weights[term])), cards]);
    /** @type {(title: string, text: string) => HTMLElement} */
    const folded = (title, text) => html("details", {}, html("summary", {}, title), html("pre", {}, text));
    return [
      html("h2", {}, "In force"),
      ...Object.entries(config.invalid).map(([name, why]) => html("p", { class: "problem" }, `${name} is not in force: ${why}`)),
      table(["Policy", ...terms, "cards"], rows),
      folded("All of each policy", JSON.stringify(config.policies, null, 2)),
      folded("Topology", config.topology ?? "There is no ConfigMap, so the fabric is what was discovered."),
    ];
  });
}
