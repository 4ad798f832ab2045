// The only module that makes requests.

/** An answer that is an error, with the server's own words. */
export class Refusal extends Error {
  /** @param {number} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** The largest page that the API gives. */
const EVERYTHING = "100000";
const TIMEOUT_MS = 15000;

/**
 * The browser revalidates by ETag, so an answer that has not changed is not sent again.
 * @param {string} path @param {Record<string, string>} [query]
 * @returns {Promise<any>}
 */
async function get(path, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const response = await fetch(`api/v1/${path}?${search}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await response.json();
  if (!response.ok) throw new Refusal(response.status, body.message);
  return body;
}

/** @returns {Promise<Overview>} */
export const overview = () => get("overview");

/** @returns {Promise<Page<Queue>>} */
export const queues = () => get("queues");

/** @returns {Promise<Page<ClusterNode>>} */
export const nodes = () => get("nodes", { limit: EVERYTHING });

/** @returns {Promise<QueueFile>} */
export const queueFile = () => get("queuefile");

/** @param {Record<string, string>} query @returns {Promise<Page<Application>>} */
export const applications = (query) => get("applications", query);

/** @param {string} namespace @param {string} name @returns {Promise<Explanation>} */
export const explanation = (namespace, name) => get(`applications/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`);
