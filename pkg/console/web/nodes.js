// The node map, and the same nodes as a table.

import * as api from "./api.js";
import { h } from "./dom.js";
import { bar, heading, legend, matchesSearch, pageOf, pager, percent, resourceChoice, searchBox, table } from "./parts.js";
import { changed, param } from "./route.js";
import * as words from "./words.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @type {View} */
export async function nodes(route, overview) {
  const resource = param(route, "resource") || "cpu";
  const shown = (await api.nodes()).items.filter((n) => n.allocatable[resource] && matchesSearch(route, `${n.name} ${n.zone ?? ""}`))
    .sort((a, b) => byName(a.name, b.name));
  /** @type {Map<string, ClusterNode[]>} */
  const zones = new Map();
  for (const node of shown) {
    const zone = node.zone ?? "No zone";
    if (!zones.has(zone)) zones.set(zone, []);
    zones.get(zone)?.push(node);
  }
  const size = shown.length > 1000 ? 10 : shown.length > 150 ? 18 : 34;
  /** @type {Column<ClusterNode>[]} */
  const columns = [
    { title: "Node", class: "name", cell: (n) => [h("a.row", { href: changed(route, { search: n.name }) }, n.name), n.closed && h("small.closed-text", {}, n.closed)] },
    { title: "Zone", cell: (n) => n.zone ?? "–" },
    ...[...new Set(["cpu", "memory", resource])].map((name) => ({ title: words.title(name), class: "usage", cell: (/** @type {ClusterNode} */ n) => usage(n, name) })),
    { title: "Pods", class: "number", cell: (n) => n.used.pods ?? 0 },
    { title: "Slots", class: "number", cell: (n) => n.held.pods ?? 0 },
  ];
  return [
    heading("Nodes", legend("Used", "Held", "Free", "Closed"),
      resourceChoice(route, overview, ["", "CPU"], ["memory", "Memory"]), searchBox(route, "Search nodes and zones")),
    h("div.zones", { "--cell": `${size}px` }, [...zones].sort(([a], [b]) => byName(a, b)).map(([zone, members]) => map(zone, members, resource))),
    h("section.card.flush", {}, table(columns, pageOf(route, shown), overview.nodes ? "No node matches." : "The cluster has no nodes."), pager(route, shown.length)),
  ];
}

/** @param {ClusterNode} n @param {string} resource */
const free = (n, resource) => Math.max(0, (n.allocatable[resource] ?? 0) - (n.used[resource] ?? 0) - (n.held[resource] ?? 0));

/** Keyboards and screen readers get the table in place of the cells. @param {string} zone @param {ClusterNode[]} members @param {string} resource */
function map(zone, members, resource) {
  const room = members.reduce((sum, n) => sum + (n.closed ? 0 : free(n, resource)), 0);
  return h("section.card", {},
    h("h2", {}, zone, h("span.muted", {}, `${words.counted(members.length, "node")} · ${words.quantity(resource, room)} free`)),
    h("div.map", { "aria-hidden": "true" }, members.map((n) => {
      const [used = 0, held = 0, whole] = [n.used[resource], n.held[resource], n.allocatable[resource]];
      return h(n.closed ? "i.closed" : "i", {
        "data-search": n.name, title: `${n.name}: ${n.closed ?? `${words.quantity(resource, free(n, resource))} free`}`,
        "--used-to": percent(used, whole), "--held-to": percent(used + held, whole),
      });
    })));
}

/** @param {ClusterNode} n @param {string} resource */
const usage = (n, resource) => [
  h("div.figures", {},
    h("span", {}, h("strong", {}, words.number(resource, n.used[resource])),
      !!n.held[resource] && h("span.held-text", {}, ` + ${words.number(resource, n.held[resource])} held`)),
    h("span.muted", {}, `${words.number(resource, free(n, resource))} of ${words.quantity(resource, n.allocatable[resource])} free`)),
  bar({ used: n.used[resource], held: n.held[resource], whole: n.allocatable[resource] }),
];
