// The server's state, asked for once a second, and more often while it is at work.

import { setProject, get } from "./api.js";

// How long to wait before asking again.
const POLL_MS = 1000;
const POLL_WHILE_FITTING_MS = 300;
const POLL_WHILE_HIDDEN_MS = 5000;

/** The `Status` of schema.py, or null until the first has arrived. */
export let state = null;
/** Why the last request failed, or is overdue. */
export let connectionError = null;

const listeners = [];
let classIndices = new Map();
let renamed = new Map();
let lastAsked = 0; // requests are numbered, so that a late reply cannot replace a newer one
let lastReceived = 0;
let timer;

/** Calls `listener` whenever `state` or `connectionError` may have changed. */
export const onState = (listener) => listeners.push(listener);

/** The names of the classes, in order. */
export const classNames = () => [...classIndices.keys()];

/** The position of the class with this name, or -1. */
export const classIndex = (name) => classIndices.get(name) ?? -1;

/** What a class is called now, if it has been renamed or merged since it had this name. */
export const presentName = (name) => renamed.get(name) ?? name;

function pollDelay() {
  if (document.hidden) return POLL_WHILE_HIDDEN_MS;
  return state.refitting ? POLL_WHILE_FITTING_MS : POLL_MS;
}

function setState(fresh) {
  state = fresh;
  classIndices = new Map(state.classes.map(({ name }, index) => [name, index]));
  renamed = new Map(state.renamed);
  setProject(state.project);
}

/** Fetches the state now, tells the listeners, and schedules the next request. */
export async function refresh() {
  const request = ++lastAsked;
  function publish(error) {
    if (request < lastReceived) return;
    connectionError = error;
    for (const listener of listeners) listener();
  }

  let fresh = null;
  let failure = null;
  try {
    fresh = await get("state", null, publish);
  } catch (error) {
    failure = error;
  }
  if (request < lastReceived) return;
  lastReceived = request;
  if (fresh) setState(fresh);
  clearTimeout(timer);
  timer = setTimeout(refresh, failure ? POLL_MS : pollDelay());
  publish(failure);
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refresh();
});
