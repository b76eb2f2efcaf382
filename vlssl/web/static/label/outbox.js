// Answers on their way to the disk, in order. Each stays in the browser's storage until the server has saved
// it, so a key press never waits, and neither a reload nor a killed server loses one.

import { post } from "./api.js";
import { afterDrawing } from "./parts.js";

const REFUSED = [404, 413, 422]; // sending these again would not help
const RETRY_MS = 1000;
const TAB = String(crypto.getRandomValues(new Uint32Array(1))); // the server keeps one tab's answers in order

const waiting = []; // batches of answers, the oldest first
let prefix; // of this project's keys in localStorage
let report; // the callback of `openOutbox`
let sending = false;
export let sendError = null; // why the first in line is not saved yet

export const unsaved = () => waiting.reduce((sum, entry) => sum + entry.answers.length, 0);

/** `onChange` gets an Error if the server has refused a batch. Returns the batches that earlier pages left. */
export function openOutbox(project, onChange) {
  prefix = `vlssl-1/${project}/`; // the number is the format
  report = onChange;
  addEventListener("beforeunload", (event) => {
    if (waiting.some((entry) => !entry.stored)) event.preventDefault();
  });
  try {
    const keys = Object.keys(localStorage)
      .filter((key) => key.startsWith(prefix))
      .sort();
    return keys.map((key) => [JSON.parse(localStorage[key]), key.slice(prefix.length)]);
  } catch {
    return []; // storage is switched off
  }
}

let lastTime = 0;

/** Keys sort by time, and let the server recognise a batch that is sent twice or undone. */
export function newKey() {
  lastTime = Math.max(Date.now(), lastTime + 1);
  return `${lastTime}-${crypto.getRandomValues(new Uint32Array(1))}`;
}

/** Seconds since the answers with this key were given. A later answer from elsewhere wins over them. */
const secondsWaited = (key) => Math.max(0, Date.now() - parseInt(key)) / 1000;

/** Resolves once the server has dealt with the answers, to its reply if this tab got one. */
export function send(answers, key) {
  const entry = { key, answers, stored: true };
  try {
    localStorage[prefix + key] = JSON.stringify(answers);
  } catch {
    entry.stored = false; // storage is full or switched off, so the page asks before it closes
  }
  entry.done = new Promise((resolve) => {
    entry.resolve = resolve;
  });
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
    let reply;
    try {
      const sentByAnotherTab = stored && !(prefix + key in localStorage);
      if (!sentByAnotherTab) {
        reply = await post("answers", { key, answers, tab: TAB, waited: secondsWaited(key) });
      }
    } catch (error) {
      if (!REFUSED.includes(error.status)) {
        sendError = error;
        report();
        await new Promise((again) => setTimeout(again, RETRY_MS));
        continue;
      }
      refusal = error;
    }
    if (stored) localStorage.removeItem(prefix + key);
    waiting.shift();
    sendError = null;
    resolve(reply);
    report(refusal);
  }
  sending = false;
}
