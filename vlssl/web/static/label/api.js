// Requests to the server. A failure is an Error with a message for the user.
// It also has the HTTP `status`, unless the server did not answer at all.

import { fetchWithToken } from "../token.js";

const UNAUTHORISED = 401;
const OVERDUE_MS = 4000; // after this long without a reply, the user is told
const GIVE_UP_MS = 120_000;
const NEEDS_TOKEN = "Open the address that vlssl label printed in its terminal. It changes at each start.";
const NO_ANSWER = "The server does not answer.";

let project = "";

/**
 * Makes every later request name this project, so that a server of another project refuses it.
 * @param {string} key
 */
export function setProject(key) {
  project = key;
}

async function request(path, query, options, onOverdue) {
  const parameters = Object.entries({ ...query, project }).filter(([, value]) => value);
  const address = `/api/${path}?${new URLSearchParams(parameters)}`;
  const overdue = Object.assign(new Error(NO_ANSWER), { isOverdue: true });
  const timer = setTimeout(() => onOverdue?.(overdue), OVERDUE_MS);
  let response;
  let content;
  try {
    response = await fetchWithToken(address, { ...options, signal: AbortSignal.timeout(GIVE_UP_MS) });
    content = await response.text();
  } catch {
    throw new Error(NO_ANSWER);
  } finally {
    clearTimeout(timer);
  }
  const json = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(content) : null;
  if (response.ok) return json;
  const explanation = response.status === UNAUTHORISED ? NEEDS_TOKEN : json?.error;
  const message = explanation ?? `The server answered with error ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/**
 * Fetches JSON from /api/`path`.
 * @param {string} path
 * @param {object} [query] Its empty values are left out.
 * @param {(error: Error) => void} [onOverdue] Called if the reply is late. The request goes on.
 */
export function get(path, query, onOverdue) {
  return request(path, query, { cache: "no-store" }, onOverdue);
}

/**
 * Sends JSON, or a file as it is, to /api/`path`, and resolves to the reply.
 * @param {string} path
 * @param {object | Blob} [body]
 * @param {(error: Error) => void} [onOverdue] Called if the reply is late. The request goes on.
 */
export function post(path, body = {}, onOverdue = undefined) {
  if (body instanceof Blob) return request(path, null, { method: "POST", body }, onOverdue);
  const headers = { "Content-Type": "application/json" };
  return request(path, null, { method: "POST", headers, body: JSON.stringify(body) }, onOverdue);
}
