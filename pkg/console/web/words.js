// Numbers and times, as people read them.

const rounded = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });

/** @param {string} resource */
const isBytes = (resource) => /^(memory|ephemeral-storage|hugepages-.*)$/.test(resource);

/** "1.5", "48 GiB". @param {string} resource @param {number} [value] */
export function number(resource, value = 0) {
  if (resource === "cpu") return (value < 1000 ? exact : rounded).format(value / 1000);
  if (!isBytes(resource) || value <= 0) return rounded.format(value);
  const power = Math.floor(Math.log2(value) / 10);
  return `${rounded.format(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

/** "1.5 cores", "48 GiB", "2 nvidia.com/gpu". @param {string} resource @param {number} [value] */
export function quantity(resource, value = 0) {
  const unit = resource === "cpu" ? (value === 1000 ? " core" : " cores") : resource === "memory" ? "" : ` ${resource}`;
  return number(resource, value) + unit;
}

/** Leaves out the count of pods, which every amount has. @param {Amount} room @param {number} [times] */
export const amount = (room, times = 1) =>
  Object.entries(room).filter(([name]) => name !== "pods").map(([name, value = 0]) => quantity(name, value * times)).join(" · ") || "–";

const TITLES = new Map([["cpu", "CPU"], ["memory", "Memory"], ["pods", "Pods"], ["ephemeral-storage", "Local storage"]]);

/** @param {string} resource */
export const title = (resource) => TITLES.get(resource) ?? resource;

/** "1 node", "5,000 nodes". @param {number} count @param {string} noun */
export const counted = (count, noun) => `${rounded.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** "QueueFull" becomes "Queue full". @param {string} kind */
export const sentence = (kind) => kind.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

/** "45s", "3m 20s", "2d 4h". @param {string} from @param {string} [to] now, if left out */
export function elapsed(from, to) {
  const s = Math.max(0, Math.floor(((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000));
  const [m, hours] = [Math.floor(s / 60), Math.floor(s / 3600)];
  if (s < 60) return `${s}s`;
  if (m < 60) return `${m}m ${s % 60}s`;
  return hours < 24 ? `${hours}h ${m % 60}m` : `${Math.floor(hours / 24)}d ${hours % 24}h`;
}

/** @param {Application} app */
export const waited = (app) =>
  app.state === "Waiting" || app.admitted || app.ended ? elapsed(app.submitted, app.admitted ?? app.ended) : "–";

const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {string} time */
export const clock = (time) => dateAndTime.format(new Date(time));
