// The two lists of applications: all of them, and the waiting line.

import * as api from "./api.js";
import { h } from "./dom.js";
import { PAGE_SIZE, appColumns as c, choice, heading, offsetOf, pager, searchBox, table } from "./parts.js";
import { changed, param } from "./route.js";
import * as words from "./words.js";

/** The filters that a link sets and a chip takes away. */
const FILTERS = ["queue", "user", "namespace"];

/** @type {State[]} */
const STATES = ["Waiting", "Starting", "Running", "Holding", "Finished"];

/** @type {Column<Application>} */
const place = { title: "Place", class: "place", cell: (a) => h("span.count", { title: "Place in its queue's line" }, a.position ?? "–") };

/** @type {Column<Application>} */
const why = { title: "Why it waits", class: "why", cell: (a) => (a.reason ? [h("strong", {}, words.sentence(a.reason.kind)), h("small", {}, a.reason.message)] : "Its turn is coming") };

/** @type {View} */
export async function applications(route, overview) {
  const page = await fetchPage(route, { order: "newest", state: param(route, "state") });
  const states = STATES.map((state) => option(route, state, state, overview.states[state]));
  return [
    heading("Applications", `${words.counted(page.total, "application")}, newest first`, searchBox(route, "Search by name, pod, queue or user")),
    filters(route, choice(route, "state", [["", "All"], ...states])),
    list(route, page, [c.name, c.state, c.queue, c.user, c.executors, c.room, c.waited, c.age], "No application matches."),
  ];
}

/** @type {View} */
export async function waiting(route, overview) {
  const page = await fetchPage(route, { order: "line", blocked: "true", reason: param(route, "reason") });
  const counts = param(route, "reason") ? { [param(route, "reason")]: 0, ...overview.reasons } : overview.reasons;
  const reasons = Object.keys(counts).sort().map((kind) => option(route, kind, words.sentence(kind), counts[kind]));
  return [
    heading("Waiting", `${words.counted(page.total, "application")}, the head of each queue's line first`, searchBox(route, "Search by name, pod, queue or user")),
    filters(route, choice(route, "reason", [["", "Any reason"], ...reasons])),
    list(route, page, [place, c.name, c.queue, c.executors, c.waited, why], overview.blocked ? "No waiting application matches." : "Nothing is waiting."),
  ];
}

/** @param {Route} route @param {Record<string, string>} query */
const fetchPage = (route, query) => api.applications({
  ...Object.fromEntries([...FILTERS, "search"].map((name) => [name, param(route, name)])),
  ...query, offset: String(offsetOf(route)), limit: String(PAGE_SIZE),
});

/**
 * The count is the whole cluster's, so it is shown only while nothing narrows the list.
 * @param {Route} route @param {string} value @param {string} label @param {number} [count] @returns {[string, Child]}
 */
const option = (route, value, label, count = 0) =>
  [value, [label, ![...FILTERS, "search"].some((name) => param(route, name)) && h("span.muted", {}, count)]];

/** @param {Route} route @param {Child} choices */
const filters = (route, choices) => h("div.filters", {}, choices, FILTERS.filter((name) => param(route, name)).map((name) =>
  h("a.chip", { href: changed(route, { [name]: undefined }), title: "Remove this filter" }, h("span.muted", {}, name), param(route, name), " ×")));

/** @param {Route} route @param {Page<Application>} page @param {Column<Application>[]} columns @param {string} empty */
const list = (route, page, columns, empty) => h("section.card.flush", {}, table(columns, page.items, empty), pager(route, page.total));
