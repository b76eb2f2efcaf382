// Answers on their way to the disk, in order. Each stays in the browser's storage until the server has saved
// it, so a key press never waits, and neither a reload nor a killed server loses one.

import { post } from "./api.js";
import { afterDrawing } from "./pictures.js";

const REFUSED = [404, 413, 422]; // sending these again would not help
const RETRY_MS = 1000;
const TAB = String(crypto.getRandomValues(new Uint32Array(1))); // the server keeps one tab's answers in order

const waiting = []; // batches of answers, the oldest first
let storagePrefix; // of this project's keys in localStorage
let report; // the callback of `openOutbox`
let isSending = false;
let lastKeyTime = 0;

/** Why the first batch in line is not saved yet, if it has failed or is overdue. */
export let sendError = null;

/** How many answers are not on disk yet. */
export const unsaved = () => waiting.reduce((sum, batch) => sum + batch.answers.length, 0);

/** Resolves once the server has dealt with every answer so far. */
export const allSent = () => waiting.at(-1)?.done ?? Promise.resolve();

/**
 * Prepares to send a project's answers.
 * @param {string} project
 * @param {(refusal?: Error) => void} onChange Gets an Error if the server has refused a batch.
 * @returns {[object[], string][]} The answers and the key of each batch that earlier pages left unsent.
 */
export function openOutbox(project, onChange) {
  storagePrefix = `vlssl-1/${project}/`; // the number is the format
  report = onChange;
  addEventListener("beforeunload", (event) => {
    if (waiting.some((batch) => !batch.isStored)) event.preventDefault();
  });
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix));
    return keys.sort().map((key) => [JSON.parse(localStorage[key]), key.slice(storagePrefix.length)]);
  } catch {
    return []; // storage is switched off
  }
}

/** A key for a batch. Keys sort by time, and let the server recognise a batch that is sent twice or undone. */
export function newKey() {
  lastKeyTime = Math.max(Date.now(), lastKeyTime + 1);
  return `${lastKeyTime}-${crypto.getRandomValues(new Uint32Array(1))}`;
}

/** Seconds since the answers with this key were given. A later answer from elsewhere wins over them. */
const secondsWaited = (key) => Math.max(0, Date.now() - parseInt(key)) / 1000;

/**
 * Queues a batch of answers, and resolves once the server has dealt with it.
 * @returns {Promise<{ receipt?: object, isRefused?: boolean }>} Neither, if another tab has sent the batch.
 */
export function send(answers, key) {
  const batch = { key, answers, isStored: true };
  try {
    localStorage[storagePrefix + key] = JSON.stringify(answers);
  } catch {
    batch.isStored = false; // storage is full or switched off, so the page asks before it closes
  }
  batch.done = new Promise((resolve) => {
    batch.resolve = resolve;
  });
  waiting.push(batch);
  report();
  if (!isSending) sendAll();
  return batch.done;
}

function setSendError(error) {
  sendError = error;
  report();
}

/** Sends one batch, again and again until the server saves it or refuses it. */
async function sendUntilSettled({ key, answers, isStored }) {
  for (;;) {
    const wasSentByAnotherTab = isStored && !(storagePrefix + key in localStorage);
    if (wasSentByAnotherTab) return {};
    try {
      const body = { key, answers, tab: TAB, waited: secondsWaited(key) };
      return { receipt: await post("answers", body, setSendError) };
    } catch (error) {
      if (REFUSED.includes(error.status)) return { refusal: error };
      setSendError(error);
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

async function sendAll() {
  isSending = true;
  await afterDrawing();
  while (waiting.length) {
    const [batch] = waiting;
    const { receipt, refusal } = await sendUntilSettled(batch);
    if (batch.isStored) localStorage.removeItem(storagePrefix + batch.key);
    waiting.shift();
    sendError = null;
    batch.resolve({ receipt, isRefused: Boolean(refusal) });
    report(refusal);
  }
  isSending = false;
}
