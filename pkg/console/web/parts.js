// The pieces that several views share.

import { h } from "./dom.js";
import { changed, param, to, toApplication } from "./route.js";
import * as words from "./words.js";

export const PAGE_SIZE = 50;

/** @param {string} title @param {Child} about @param {Child[]} controls */
export const heading = (title, about, ...controls) =>
  h("div.heading", {}, h("div", {}, h("h1", {}, title), h("p.muted", {}, about)), h("div.controls", {}, controls));

/** @param {string} title @param {Child[]} content */
export const card = (title, ...content) => h("section.card", {}, h("h2", {}, title), content);

/** @param {"bad" | "warn" | "good" | "info"} tone @param {string} title @param {Child[]} content */
export const notice = (tone, title, ...content) => h(`section.notice.${tone}`, {}, h("h2", {}, title), content);

/** @param {string[]} items */
export const bullets = (items) => h("ul", {}, items.map((item) => h("li", {}, item)));

/** @param {string} state */
export const badge = (state) => h("span.badge", { "data-state": state }, state);

/**
 * @template T
 * @param {Column<T>[]} columns @param {T[]} items @param {string} [empty] what to say in place of no rows
 */
export function table(columns, items, empty) {
  if (!items.length) return h("p.empty", {}, empty);
  return h("div.scroll", {}, h("table", {},
    h("thead", {}, h("tr", {}, columns.map((c) => h("th", { scope: "col", class: c.class }, c.title)))),
    h("tbody", {}, items.map((item) => h("tr", {}, columns.map((c) => h("td", { class: c.class }, c.cell(item))))))));
}

/** A box whose text goes into a parameter of the address. @param {Route} route @param {string} label */
export const searchBox = (route, label) =>
  h("input", { type: "search", name: "search", value: param(route, "search"), placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: "false" });

/** @param {Route} route @param {string} text */
export const matchesSearch = (route, text) =>
  param(route, "search").toLowerCase().split(/\s+/).every((word) => text.toLowerCase().includes(word));

/** Links that set one parameter. @param {Route} route @param {string} name @param {[value: string, label: Child][]} options */
export const choice = (route, name, options) =>
  h("nav.choice", { "aria-label": name }, options.map(([value, label]) =>
    h("a", { href: changed(route, { [name]: value }), "aria-current": param(route, name) === value && "true" }, label)));

/** A choice among the cluster's resources. @param {Route} route @param {Overview} overview @param {[string, string][]} first */
export const resourceChoice = (route, overview, ...first) =>
  choice(route, "resource", [...first, ...Object.keys(overview.capacity).filter((name) => name !== "cpu" && name !== "memory")
    .map((name) => /** @type {[string, string]} */ ([name, words.title(name)]))]);

/** @param {Route} route */
export const offsetOf = (route) => Math.max(0, parseInt(param(route, "offset")) || 0);

/** @template T @param {Route} route @param {T[]} items */
export const pageOf = (route, items) => items.slice(offsetOf(route), offsetOf(route) + PAGE_SIZE);

/** @param {Route} route @param {number} total */
export function pager(route, total) {
  const offset = offsetOf(route);
  /** @param {string} label @param {number} start @param {boolean} possible */
  const step = (label, start, possible) =>
    h("a.button", { href: possible && changed(route, { offset: start > 0 ? String(start) : undefined }) }, label);
  return (total > PAGE_SIZE || offset > 0) && h("nav.pager", { "aria-label": "Pages" },
    h("span.muted", {}, Math.min(offset + 1, total), "–", Math.min(offset + PAGE_SIZE, total), " of ", total),
    step("Previous", Math.min(offset, total) - PAGE_SIZE, offset > 0), step("Next", offset + PAGE_SIZE, offset + PAGE_SIZE < total));
}

/** @param {number | undefined} value @param {number | undefined} whole */
export const percent = (value = 0, whole = 0) => `${whole > 0 ? Math.min(100, (100 * value) / whole).toFixed(1) : 0}%`;

/**
 * Room as a bar: used, then held, then waiting, with a mark at the guarantee.
 * @param {{used?: number, held?: number, waiting?: number, guaranteed?: number, whole?: number}} room
 */
export const bar = ({ used = 0, held = 0, waiting = 0, guaranteed, whole = 0 }) =>
  h("div.bar", { "aria-hidden": "true" },
    h("i.waiting", { "--to": percent(used + held + waiting, whole) }),
    h("i.held", { "--to": percent(used + held, whole) }),
    h("i.used", { "--to": percent(used, whole) }),
    !!guaranteed && h("b", { "--to": percent(guaranteed, whole) }));

/** @param {string[]} keys */
export const legend = (...keys) =>
  h("div.legend", {}, keys.map((key) => h("span", {}, h("i", { class: key.toLowerCase() }), key)));

/** @param {string | undefined} queue */
export const queueLink = (queue) => (queue ? h("a.quiet", { href: to(["applications"], { queue }) }, queue) : "–");

/** @param {Application} a @returns {Child} */
function executors(a) {
  if (a.bound > a.wanted) return [a.bound, h("span.muted", {}, ` (${a.bound - a.wanted} surplus)`)];
  return a.wanted ? [a.bound, h("span.muted", {}, " of ", a.wanted)] : "–";
}

/** The columns of a table of applications. @satisfies {Record<string, Column<Application>>} */
export const appColumns = {
  name: { title: "Application", class: "name", cell: (a) => [h("a.row", { href: toApplication(a) }, a.name || a.id), h("small", {}, a.namespace)] },
  state: { title: "State", cell: (a) => badge(a.state) },
  queue: { title: "Queue", cell: (a) => queueLink(a.queue) },
  user: { title: "User", class: "clip", cell: (a) => h("a.quiet", { href: to(["applications"], { user: a.user }), title: a.user }, a.user.replace(/^system:serviceaccount:/, "")) },
  executors: { title: "Executors", class: "number", cell: executors },
  room: { title: "Using", class: "unbroken", cell: (a) => [words.amount(a.used), !!a.held.pods && h("small", {}, words.amount(a.held), " held")] },
  waited: { title: "Waited", class: "number", cell: words.waited },
  age: { title: "Age", class: "number", cell: (a) => words.elapsed(a.submitted) },
};
