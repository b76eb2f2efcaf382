// Answers on their way to the disk, in order. Each stays in the browser's storage until the server has saved it,
// so a key press never waits, and neither a reload nor a killed server loses one.

import { post } from "./api.js";
import { afterDrawing } from "./parts.js";

const REFUSED = [404, 413, 422]; // sending these again would not help
const waiting = [];
let prefix, sending = false, report;
export let stuck = null; // why the first in line is not saved yet

export const unsaved = () => waiting.reduce((sum, entry) => sum + entry.answers.length, 0);

/** `onChange` gets an Error if the server has refused a batch. Returns the batches that earlier pages left. */
export function openOutbox(project, onChange) {
  [prefix, report] = [`vlssl-1/${project}/`, onChange];
  addEventListener("beforeunload", (event) => waiting.some((entry) => !entry.stored) && event.preventDefault());
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix)).sort();
    return keys.map((key) => [JSON.parse(localStorage[key]), key.slice(prefix.length)]);
  } catch {
    return []; // storage is switched off
  }
}

let lastTime = 0;
function newKey() {
  lastTime = Math.max(Date.now(), lastTime + 1);
  return `${lastTime}-${crypto.getRandomValues(new Uint32Array(1))}`;
}

/** Resolves once the server has dealt with the answers. */
export function send(answers, key = newKey()) {
  const entry = { key, answers, stored: true };
  try {
    localStorage[prefix + key] = JSON.stringify(answers);
  } catch {
    entry.stored = false; // storage is full or switched off, so the page asks before it closes
  }
  entry.done = new Promise((resolve) => (entry.resolve = resolve));
  waiting.push(entry);
  drain();
  return entry.done;
}

export const allSent = () => waiting.at(-1)?.done ?? Promise.resolve();

async function drain() {
  report();
  if (sending) return;
  sending = true;
  await afterDrawing();
  while (waiting.length) {
    const { key, answers, stored, resolve } = waiting[0];
    let refusal;
    try {
      const sentByAnotherTab = stored && !(prefix + key in localStorage);
      if (!sentByAnotherTab) await post("answers", { key, answers });
    } catch (error) {
      if (!REFUSED.includes(error.status)) {
        stuck = error;
        report();
        await new Promise((again) => setTimeout(again, 1000));
        continue;
      }
      refusal = error;
    }
    if (stored) localStorage.removeItem(prefix + key);
    waiting.shift();
    stuck = null;
    resolve();
    report(refusal);
  }
  sending = false;
}
