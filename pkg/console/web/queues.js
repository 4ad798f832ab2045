// The cluster's totals and the queue tree.

import * as api from "./api.js";
import { h } from "./dom.js";
import { badge, bar, heading, legend, matchesSearch, pageOf, pager, resourceChoice, searchBox, table } from "./parts.js";
import { param, to } from "./route.js";
import * as words from "./words.js";

/** @type {View} */
export async function queues(route, overview) {
  const { items } = await api.queues();
  const byPath = new Map(items.map((q) => [q.path, q]));
  // With the dot as the lowest character, every queue comes straight before its own subtree.
  const key = (/** @type {Queue} */ q) => q.path.replaceAll(".", "\0");
  const shown = items.filter((q) => matchesSearch(route, q.path)).sort((a, b) => (key(a) < key(b) ? -1 : 1));
  const resources = param(route, "resource") ? [param(route, "resource")] : ["cpu", "memory"];

  /** The tightest max on the way to the root. @param {Queue | undefined} q @param {string} resource @returns {number} */
  const ceiling = (q, resource) => (q ? Math.min(q.max?.[resource] ?? Infinity, ceiling(byPath.get(q.parent ?? ""), resource)) : Infinity);

  /** @type {Column<Queue>[]} */
  const columns = [
    { title: "Queue", class: "name", cell: (q) => name(q, !!param(route, "search")) },
    ...resources.map((resource) => ({
      title: resource === "cpu" ? "CPU, in cores" : words.title(resource),
      class: "usage",
      cell: (/** @type {Queue} */ q) => usage(q, resource, ceiling(q, resource), overview.capacity[resource] ?? 0),
    })),
    { title: "Running", class: "number", cell: (q) => [q.runningApplications, !!q.maxApplications && h("span.muted", {}, " of ", q.maxApplications)] },
    { title: "Waiting", class: "number", cell: (q) => (q.waitingApplications
      ? h("a.count.warn", { href: to(["waiting"], { queue: q.path }) }, q.waitingApplications) : h("span.muted", {}, 0)) },
  ];
  return [
    totals(overview),
    heading("Queues", legend("Used", "Held", "Waiting", "Guarantee"),
      resourceChoice(route, overview, ["", "CPU and memory"]), searchBox(route, "Search queues")),
    h("section.card.flush", {}, table(columns, pageOf(route, shown), items.length ? "No queue matches." : "No queue file is in force."), pager(route, shown.length)),
  ];
}

/** @param {Overview} o */
function totals(o) {
  /** @param {string} href @param {string} label @param {Child} figure @param {Child[]} more */
  const tile = (href, label, figure, ...more) => h("a.tile", { href }, h("span.muted", {}, label), h("strong", {}, figure), more);
  /** @param {string} resource */
  const room = (resource) => tile(to(["nodes"], { resource: resource === "cpu" ? "" : resource }), words.title(resource),
    [words.number(resource, o.used[resource]), h("span.muted", {}, " of ", words.quantity(resource, o.capacity[resource]))],
    bar({ used: o.used[resource], held: o.held[resource], whole: o.capacity[resource] }));
  const [commonest] = Object.entries(o.reasons).sort((a, b) => b[1] - a[1]);
  return h("div.tiles", {}, room("cpu"), room("memory"),
    tile(to(["applications"], { state: "Running" }), "Running", o.states.Running ?? 0, h("small", {}, o.states.Starting ?? 0, " more starting")),
    tile(to(["waiting"]), "Waiting", o.blocked, h("small", {}, commonest ? `Most often: ${words.sentence(commonest[0]).toLowerCase()}` : "Nothing is held up")),
    tile(to(["nodes"]), "Nodes", o.nodes, h("small", {}, o.closedNodes, " closed to new pods")));
}

/** @param {Queue} q @param {boolean} alone whether its ancestors may be missing from the list */
function name(q, alone) {
  const steps = q.path.split(".");
  return h("div.branch", { "--depth": alone ? 0 : steps.length - 1, "data-parent": !q.leaf },
    h("a.row", { href: to(["applications"], { queue: q.path }), title: q.path }, alone ? q.path : steps.at(-1)),
    q.state !== "Active" && badge(q.state), q.dynamic && h("span.tag", { title: "Made by a placement rule" }, "dynamic"));
}

/** A bar that ends at the queue's max, or else at the cluster's size. @param {Queue} q @param {string} resource @param {number} max @param {number} capacity */
function usage(q, resource, max, capacity) {
  const [used, held, waiting, guaranteed] = [q.used[resource], q.held[resource], q.waiting[resource], q.guaranteed?.[resource]];
  const n = (/** @type {number | undefined} */ value) => words.number(resource, value);
  const bounds = [guaranteed && `${n(guaranteed)} guaranteed`, q.max?.[resource] !== undefined && `${n(q.max[resource])} max`];
  return [
    h("div.figures", {},
      h("span", {}, h("strong", {}, n(used)), !!held && h("span.held-text", {}, ` + ${n(held)} held`)),
      h("span.muted", {}, bounds.filter(Boolean).join(" · "))),
    h("div", { title: `${n(used)} used, ${n(held)} held, ${n(waiting)} waiting` },
      bar({ used, held, waiting, guaranteed, whole: max < Infinity ? max : capacity })),
  ];
}
