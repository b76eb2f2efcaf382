// The server's state, asked for once a second, and more often while it is at work.

import { belongTo, get } from "./api.js";

export let state = null;
export let unreachable = null; // why the last request failed
const listeners = [];
let asked = 0, received = 0, timer;

export const onState = (listener) => listeners.push(listener);
export const classNames = () => state.classes.map((own) => own.name);

export async function refresh() {
  const turn = ++asked;
  let fresh = state, fault = null;
  try {
    fresh = await get("state");
  } catch (error) {
    fault = error;
  }
  if (turn < received) return;
  [received, state, unreachable] = [turn, fresh, fault];
  if (state) belongTo(state.project);
  clearTimeout(timer);
  timer = setTimeout(refresh, document.hidden ? 5000 : state?.refitting && !fault ? 300 : 1000);
  for (const listener of listeners) listener();
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
