// Requests to the server. A failure is an Error with a message for the user.
// It also has the HTTP `status`, unless the server did not answer at all.

import { fetchWithToken } from "../token.js";

const UNAUTHORISED = 401;
const NEEDS_TOKEN = "Open the address that vlssl label printed in its terminal. It changes at each start.";
let project = "";

/** Every later request names this project, so that a server of another project refuses it. */
export function setProject(key) {
  project = key;
}

async function request(path, query, options) {
  const parameters = Object.entries({ ...query, project }).filter(([, value]) => value);
  let response;
  let content;
  try {
    response = await fetchWithToken(`/api/${path}?${new URLSearchParams(parameters)}`, options);
    content = await response.text();
  } catch {
    throw new Error("The server does not answer.");
  }
  const json = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(content) : null;
  if (response.ok) return json;
  const explanation = response.status === UNAUTHORISED ? NEEDS_TOKEN : json?.error;
  const message = explanation ?? `The server answered with error ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = (path, query) => request(path, query, { cache: "no-store" });
export const post = (path, body = {}) =>
  request(path, null, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
