// The frame around the views, and the loop that keeps the page live.

import * as api from "./api.js";
import { application } from "./application.js";
import { applications, waiting } from "./applications.js";
import { h, show } from "./dom.js";
import { listen } from "./input.js";
import { nodes } from "./nodes.js";
import { notice } from "./parts.js";
import { queueFile } from "./queuefile.js";
import { queues } from "./queues.js";
import { current, to } from "./route.js";

/** @type {{path: string, title: string, view: View}[]} */
const TABS = [
  { path: "queues", title: "Queues", view: queues },
  { path: "waiting", title: "Waiting", view: waiting },
  { path: "applications", title: "Applications", view: applications },
  { path: "nodes", title: "Nodes", view: nodes },
  { path: "queue-file", title: "Queue file", view: queueFile },
];

const REFRESH_MS = 1000;
/** A view that is slow to fetch or draw refreshes less often: it is busy for at most one part in this many. */
const REST = 10;
const SLOWEST_REFRESH_MS = 10000;

const top = /** @type {HTMLElement} */ (document.getElementById("top"));
const main = /** @type {HTMLElement} */ (document.getElementById("view"));

/** @type {Overview | undefined} */
let overview;
/** The address of what is on the page, without its parameters. @type {string | undefined} */
let drawn;
let turn = 0;
let timer = 0;

/** @param {string} path @param {"Live" | "Standby" | "Offline"} link */
const frame = (path, link) => [
  h("a.brand", { href: to([]) }, h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }), "Muster"),
  h("nav", { "aria-label": "Views" }, TABS.map((tab) => h("a", { href: to([tab.path]), "aria-current": tab.path === path && "page" }, tab.title,
    tab.view === waiting && !!overview?.blocked && h("span.count.warn", {}, overview.blocked),
    tab.view === queueFile && overview?.queueFileRefused && h("span.count.bad", {}, "refused")))),
  h("span.link", { role: "status", "data-link": link }, link === "Offline" ? "Offline, retrying" : link),
  h("button", { id: "theme", title: "Light or dark (t)", "aria-label": "Light or dark" }),
  h("button", { id: "help", title: "Keyboard (?)", "aria-label": "Keyboard" }, "?"),
];

/** @returns {Promise<{path: string, title: string, content: Child}>} */
async function load() {
  const route = current();
  const [path = "queues", , name] = route.path;
  const tab = TABS.find((each) => each.path === path);
  overview = await api.overview();
  if (!overview.leader) {
    return { path, title: "Standby", content: notice("info", "This replica is a standby, not the leader",
      h("p", {}, "Only the leader knows the queues and applications. Port-forward to the pod that holds Muster's Lease, or stay: this page fills in if this replica takes over.")) };
  }
  try {
    if (!tab) throw new api.Refusal(404, "The console has no such view.");
    return { path, title: name ?? tab.title, content: await (tab.view === applications && name ? application : tab.view)(route, overview) };
  } catch (error) {
    if (!(error instanceof api.Refusal)) throw error;
    return { path, title: "Nothing to show", content: notice("info", "Nothing to show", h("p", {}, error.message)) };
  }
}

async function refresh() {
  clearTimeout(timer);
  if (document.hidden && drawn !== undefined) return;
  const [mine, began, address] = [++turn, performance.now(), location.hash.split("?")[0]];
  try {
    const { path, title, content } = await load();
    if (mine !== turn) return;
    const moved = address !== drawn;
    if (moved) main.replaceChildren();
    show(top, frame(path, overview?.leader ? "Live" : "Standby"));
    show(main, content);
    main.classList.remove("stale");
    document.title = `${title} · Muster`;
    if (moved && drawn !== undefined) {
      main.focus();
      scrollTo(0, 0);
    }
    drawn = address;
  } catch (error) {
    if (mine !== turn) return;
    show(top, frame("", "Offline"));
    // What was last known stays on the page, dimmed, unless it belongs to another view.
    if (address === drawn) main.classList.add("stale");
    else show(main, notice("bad", "This view could not be loaded", h("p", {}, String(error))));
  }
  timer = setTimeout(refresh, Math.min(SLOWEST_REFRESH_MS, Math.max(REFRESH_MS, REST * (performance.now() - began))));
}

listen(refresh);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
refresh();
