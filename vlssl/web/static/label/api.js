// Requests to the server. A failure is an Error with a message for the user, and a status unless there was no reply.

let project = "";

/** Every later request names this project, so that another one's server on the same port refuses it. */
export function belongTo(key) {
  project = key;
}

async function request(path, query, options) {
  const given = Object.entries({ ...query, project }).filter(([, value]) => value);
  let response, content;
  try {
    response = await fetch(`/api/${path}?${new URLSearchParams(given)}`, options);
    content = await response.text();
  } catch {
    throw new Error("The server does not answer.");
  }
  const json = response.headers.get("Content-Type")?.includes("json") ? JSON.parse(content) : null;
  if (response.ok) return json;
  const message = json?.error ?? `The server answered with error ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = (path, query) => request(path, query, { cache: "no-store" });
export const post = (path, body = {}) =>
  request(path, null, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
