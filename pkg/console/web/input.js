// The keyboard, the search box and the theme. Listeners sit on the document, so redrawing never loses one.

import { changed, current } from "./route.js";

const THEME = "muster.theme";

function toggleTheme() {
  const theme = document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.setItem(THEME, (document.documentElement.dataset.theme = theme === "dark" ? "light" : "dark"));
}

const showKeys = () => document.querySelector("dialog")?.showModal();

/** @param {number} by */
function moveRow(by) {
  const rows = [...document.querySelectorAll("a.row")];
  const row = rows[Math.max(0, Math.min(rows.length - 1, rows.findIndex((each) => each === document.activeElement) + by))];
  if (row instanceof HTMLElement) row.focus();
}

/** @type {Record<string, () => void>} */
const KEYS = {
  "/": () => document.querySelector("input")?.select(),
  "?": showKeys,
  j: () => moveRow(1),
  k: () => moveRow(-1),
  t: toggleTheme,
};

/** @param {KeyboardEvent} event */
function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target instanceof HTMLInputElement) {
    if (!["Escape", "Enter", "ArrowDown"].includes(event.key)) return;
    event.target.blur();
    if (event.key !== "Escape") moveRow(1);
  } else if (/^[1-9]$/.test(event.key)) {
    const tab = document.querySelectorAll("#top nav a")[Number(event.key) - 1];
    if (tab instanceof HTMLElement) tab.click();
  } else if (event.key in KEYS) {
    KEYS[event.key]?.();
  } else {
    return;
  }
  event.preventDefault();
}

/** @param {() => void} redraw */
export function listen(redraw) {
  const theme = localStorage.getItem(THEME);
  if (theme) document.documentElement.dataset.theme = theme;
  document.addEventListener("keydown", onKey);
  document.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement)) return;
    history.replaceState(null, "", changed(current(), { [target.name]: target.value }));
    redraw();
  });
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLElement)) return;
    if (target.dataset.search) location.hash = changed(current(), { search: target.dataset.search });
    else if (target.id === "theme") toggleTheme();
    else if (target.id === "help") showKeys();
    else if (target instanceof HTMLDialogElement) target.close();
  });
}
