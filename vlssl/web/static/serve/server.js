// Requests to the server, and what is known of it. It may be stopped, or restarted with another model.

import { fetchWithToken } from "../token.js";

const CHECK_EVERY_MS = 2000;
const CHECK_TIMEOUT_MS = 8000;
const NO_ANSWER = "The server does not answer. Is vlssl serve still running?";
const NO_TOKEN =
  "This page needs the server's token. Open the address that vlssl serve printed as it started.";

/** `health` and `api` are the last that the server gave. `fault` says why it cannot be used now. */
export const server = { health: null, api: null, fault: null, onchange: () => {} };

/** Gives `{ body, headers }`. An error has a message for the user and, if the server is busy, `retryMs`. */
export async function request(address, options) {
  let answer;
  let text;
  try {
    answer = await fetchWithToken(address, options);
    text = await answer.text();
  } catch {
    throw new Error(NO_ANSWER);
  }
  if (answer.status === 401) throw new Error(NO_TOKEN);
  const isJson = answer.headers.get("Content-Type") === "application/json"; // a proxy's own errors are not
  const body = isJson ? JSON.parse(text) : null;
  if (answer.ok && body) return { body, headers: answer.headers };
  const error = new Error(body?.error ?? `The server answered with status ${answer.status}.`);
  if (answer.status === 503) error.retryMs = 1000 * Number(answer.headers.get("Retry-After"));
  throw error;
}

async function ask() {
  const before = { ...server };
  const signal = AbortSignal.timeout(CHECK_TIMEOUT_MS);
  try {
    const { body: health } = await request("health", { signal });
    if (health.instance !== server.health?.instance) {
      const { body: api } = await request("openapi.json", { signal });
      Object.assign(server, { health, api });
    }
    server.fault = null;
  } catch (error) {
    server.fault = error.message;
  }
  if (server.health !== before.health || server.fault !== before.fault) server.onchange();
}

let asking = null;

/** Brings `server` up to date. Calls at the same time share one request. */
export function check() {
  asking ??= ask().finally(() => {
    asking = null;
  });
  return asking;
}

/** Checks now, and then for as long as the page is in view. */
export function keepChecking() {
  const checkIfVisible = () => document.hidden || check();
  setInterval(checkIfVisible, CHECK_EVERY_MS);
  document.addEventListener("visibilitychange", checkIfVisible);
  return check();
}
