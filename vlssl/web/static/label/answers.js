// The user's answers, and undo.
//
// A mark is { kind, name }. Its kind is "class", "none" (none of the classes), "skip" or "open" (no answer).
// An action is all that one key press did: a list of { image, mark, was }, where `was` is the earlier mark.

import { counted } from "../dom.js";
import { get } from "./api.js";
import { toast } from "./frame.js";
import { newKey, send } from "./outbox.js";
import { refresh } from "./store.js";

export const NONE = { kind: "none" };
export const SKIP = { kind: "skip" };
export const OPEN = { kind: "open" };
export const ofClass = (name) => ({ kind: "class", name });
export const sameMark = (a, b) => a.kind === b.kind && (a.kind !== "class" || a.name === b.name);
export const inWords = (mark) =>
  ({ class: mark.name, none: "None of these", skip: "Skipped", open: "No label" })[mark.kind];

export const undoStack = []; // of actions, the latest last
const latest = new Map(); // for each image's id, this tab's last answer and the batch that carried it
const keys = new WeakMap(); // for each action, the key of the batch that carried it
const listeners = [];

/** Calls `listener` after each action, and after each undo with the action that was undone. */
export const onAnswer = (listener) => listeners.push(listener);

/** Sends answers to the server, and remembers when it has saved them. Resolves to the server's reply. */
export async function deliver(answers, key = newKey()) {
  const batch = { savedAt: Infinity };
  for (const answer of answers) latest.set(answer.id, { answer, batch });
  const reply = await send(answers, key);
  batch.savedAt = performance.now();
  refresh();
  return reply;
}

/** Fetches a list. `since(id)` gives this tab's answer for an image, if the list may be older than it. */
export async function fetchList(path, query) {
  const askedAt = performance.now();
  const since = (id) => (latest.get(id)?.batch.savedAt >= askedAt ? latest.get(id).answer : undefined);
  return { list: await get(path, query), since };
}

function describe(action) {
  const { mark } = action[0];
  const images = counted(action.length, "image");
  if (!action.every((entry) => sameMark(entry.mark, mark))) return `Labelled ${images}`;
  if (mark.kind === "class") return `Labelled ${images} “${mark.name}”`;
  return { none: `Marked ${images} as none of these`, skip: `Skipped ${images}`, open: `Cleared ${images}` }[
    mark.kind
  ];
}

/** Carries out an action. `checked` says that the user has seen these images as likely label errors. */
export function give(action, { checked = false, quietly = false } = {}) {
  if (!action.length) return;
  undoStack.push(action);
  keys.set(action, newKey());
  const answers = action.map(({ image, mark }) => ({ id: image.id, mark, checked }));
  deliver(answers, keys.get(action));
  toast(describe(action), { undo, quietly });
  for (const listener of listeners) listener();
}

/** Takes back the last action. The server brings back whatever lay beneath it, also from another tab. */
export async function undo() {
  const action = undoStack.pop();
  if (!action) return toast("Nothing to undo");
  const undoes = keys.get(action);
  const delivery = deliver(action.map(({ image, was }) => ({ id: image.id, mark: was, undoes })));
  toast(`Undone: ${describe(action).replace(/^./, (letter) => letter.toLowerCase())}`);
  for (const listener of listeners) listener(action);
  const notUndone = (await delivery)?.not_undone;
  if (notUndone) {
    toast(`Undo changed nothing for ${counted(notUndone, "image")}, because another answer stands.`);
  }
}
