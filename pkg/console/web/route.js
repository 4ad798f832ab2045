// Everything that a person has chosen lives in the address, so every view can be linked to.

/** @returns {Route} */
export function current() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").filter(Boolean).map(decodeURIComponent), params: new URLSearchParams(query.join("?")) };
}

/** @param {string[]} path @param {Record<string, string | undefined>} [params] empty ones are left out */
export function to(path, params = {}) {
  const query = new URLSearchParams(Object.entries(params).flatMap(([key, value]) => (value ? [[key, value]] : [])));
  return `#/${path.map(encodeURIComponent).join("/")}${query.size ? `?${query}` : ""}`;
}

/**
 * The address of the same view with some parameters changed. It goes back to the first page, unless it names a page.
 * @param {Route} route @param {Record<string, string | undefined>} changes
 */
export const changed = (route, changes) => to(route.path, { ...Object.fromEntries(route.params), offset: undefined, ...changes });

/** A browser would take an id of dots alone for a step up the path. @param {Application} app */
export const toApplication = (app) => to(["applications", app.namespace, /^\.*$/.test(app.id) ? app.pod : app.id]);

/** @param {Route} route @param {string} name */
export const param = (route, name) => route.params.get(name) ?? "";
