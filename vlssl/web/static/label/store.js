// The server's state, asked for once a second, and more often while it is at work.

import { setProject, get } from "./api.js";

// How long to wait before asking again.
const POLL_MS = 1000;
const POLL_WHILE_FITTING_MS = 300;
const POLL_WHILE_HIDDEN_MS = 5000;

export let state = null;
export let connectionError = null; // why the last request failed
const listeners = [];
let lastAsked = 0; // requests are numbered, so that a late answer cannot replace a newer one
let lastReceived = 0;
let timer;

export const onState = (listener) => listeners.push(listener);
export const classNames = () => state.classes.map(({ name }) => name);

function pollDelay() {
  if (document.hidden) return POLL_WHILE_HIDDEN_MS;
  return state?.refitting && !connectionError ? POLL_WHILE_FITTING_MS : POLL_MS;
}

/** Fetches the state now, tells the listeners, and schedules the next request. */
export async function refresh() {
  const request = ++lastAsked;
  let fresh = state;
  let failure = null;
  try {
    fresh = await get("state");
  } catch (error) {
    failure = error;
  }
  if (request < lastReceived) return;
  lastReceived = request;
  state = fresh;
  connectionError = failure;
  if (state) setProject(state.project);
  clearTimeout(timer);
  timer = setTimeout(refresh, pollDelay());
  for (const listener of listeners) listener();
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});
