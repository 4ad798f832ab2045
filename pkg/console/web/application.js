// One application: why it waits, what it needs, its life so far and where it runs.

import * as api from "./api.js";
import { h } from "./dom.js";
import { appColumns as c, badge, bullets, card, notice, pageOf, pager, queueLink, table } from "./parts.js";
import { to } from "./route.js";
import * as words from "./words.js";

const EXPLAIN_AGAIN_MS = 20000;

/** @type {{address: string, at: number, explanation: Explanation} | undefined} */
let last;

/**
 * An explanation costs the scheduler a plan, and a row of the snapshot costs it nothing. So the row keeps the figures
 * live, and says when it is time to ask again.
 * @param {string} namespace @param {string} name @returns {Promise<Explanation>}
 */
async function explain(namespace, name) {
  const address = `${namespace}/${name}`;
  if (last?.address === address && performance.now() - last.at < EXPLAIN_AGAIN_MS) {
    const e = last.explanation;
    const row = (await api.applications({ namespace, search: `${e.id} ${e.pod}` })).items.find((a) => a.id === e.id);
    if (row?.state === e.state && row.bound === e.bound && row.reason?.kind === e.reason?.kind) return { ...e, ...row, reason: e.reason };
  }
  last = { address, at: performance.now(), explanation: await api.explanation(namespace, name) };
  return last.explanation;
}

/** @type {View} */
export async function application(route) {
  const [, namespace = "", name = ""] = route.path;
  const e = await explain(namespace, name);
  const places = e.places ?? [];
  return [
    h("nav.crumbs", { "aria-label": "Breadcrumbs" }, h("a.quiet", { href: to(["applications"]) }, "Applications"), " / ",
      h("a.quiet", { href: to(["applications"], { namespace }) }, namespace)),
    h("div.title", {}, h("h1", {}, e.name || e.id), badge(e.state)),
    facts(e),
    h("div.columns", {},
      h("div", {},
        e.reason && notice("warn", `Why it waits: ${words.sentence(e.reason.kind).toLowerCase()}`, h("p", {}, e.reason.message)),
        e.suggestions && notice("good", "What would let it start", bullets(e.suggestions)),
        e.advice && notice("info", "Sizing advice", bullets(e.advice)),
        needs(e),
        e.ahead && card("Ahead of it", table([c.name, c.queue, c.executors, c.waited], e.ahead)),
        e.holders && card("Holding the room", table([c.name, c.queue, c.executors, c.room], e.holders)),
        places.length > 0 && card(`On ${words.counted(places.length, "node")}`, h("div.places", {}, pageOf(route, places).map((p) =>
          h("a", { href: to(["nodes"], { search: p.node }) }, p.node,
            h("small", {}, words.counted(p.pods, "pod"), p.slots > 0 && h("span.held-text", {}, ` + ${words.counted(p.slots, "slot")}`))))), pager(route, places.length))),
      card("Timeline", h("ol.timeline", {}, (e.timeline ?? []).map((moment) =>
        h("li", {}, moment.what, h("small", {}, h("time", { datetime: moment.at }, words.clock(moment.at)))))))),
  ];
}

/** @param {Explanation} e */
function facts(e) {
  /** @type {[string, Child][]} */
  const all = [
    ["Queue", queueLink(e.queue)], ["Place in line", e.position], ["Executors", c.executors.cell(e)], ["Waited", words.waited(e)],
    ["Using", e.used.pods && words.amount(e.used)], ["Holding", e.held.pods && words.amount(e.held)], ["Priority", e.priority],
    ["User", e.user && c.user.cell(e)], ["Pod", e.pod], ["ID", e.id],
  ];
  return h("dl.facts.card", {}, all.filter(([, value]) => value).map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

/** @param {Explanation} e */
function needs(e) {
  const groups = [...(e.driver ? [{ name: "driver", count: 1, min: 1, requests: e.driver }] : []), ...(e.groups ?? [])];
  return card("What it needs", table([
    { title: "Group", cell: (g) => g.name || "pod" },
    { title: "Pods", class: "number", cell: (g) => [g.count, g.min < g.count && h("span.muted", {}, ", at least ", g.min)] },
    { title: "Each", cell: (g) => words.amount(g.requests) },
    { title: "Together", cell: (g) => words.amount(g.requests, g.count) },
  ], groups, "Not known yet."), e.source && h("p.source.muted", {}, "Forecast: ", e.source));
}
