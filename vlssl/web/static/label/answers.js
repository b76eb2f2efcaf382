// What the user says of images, and taking it back. A mark is {kind, name}: a class, none, skip or open.

import { counted } from "../dom.js";
import { get } from "./api.js";
import { toast } from "./frame.js";
import { send } from "./outbox.js";
import { refresh } from "./store.js";

export const NONE = { kind: "none" }, SKIP = { kind: "skip" }, OPEN = { kind: "open" };
export const ofClass = (name) => ({ kind: "class", name });
export const same = (a, b) => a.kind === b.kind && (a.kind !== "class" || a.name === b.name);
export const inWords = (mark) => ({ class: mark.name, none: "None of these", skip: "Skipped", open: "No label" })[mark.kind];

export const acts = []; // each a list of {image, mark, was}, the latest last
const latest = new Map(); // an image's id to this tab's last answer, and the time at which that was saved
const listeners = [];

/** `listener` gets the act that was undone, if that is what happened. */
export const onAnswer = (listener) => listeners.push(listener);

export function deliver(answers, key) {
  const batch = { savedAt: Infinity };
  for (const answer of answers) latest.set(answer.id, { answer, batch });
  send(answers, key).then(() => {
    batch.savedAt = performance.now();
    refresh();
  });
}

/** A list from the server, and `since`, which gives an image's answer if the list may not know of it. */
export async function fetchList(path, query) {
  const askedAt = performance.now();
  const since = (id) => (latest.get(id)?.batch.savedAt >= askedAt ? latest.get(id).answer : undefined);
  return { list: await get(path, query), since };
}

function describe(act) {
  const [{ mark }] = act, images = counted(act.length, "image");
  if (!act.every((own) => same(own.mark, mark))) return `Labelled ${images}`;
  if (mark.kind === "class") return `Labelled ${images} “${mark.name}”`;
  return { none: `Marked ${images} as none of these`, skip: `Skipped ${images}`, open: `Cleared ${images}` }[mark.kind];
}

/** `checked` says that the user has weighed the model's doubt. */
export function give(act, { checked = false, quietly = false } = {}) {
  if (!act.length) return;
  acts.push(act);
  deliver(act.map(({ image, mark }) => ({ id: image.id, mark, checked })));
  toast(describe(act), { undo, quietly });
  for (const listener of listeners) listener();
}

export function undo() {
  const act = acts.pop();
  if (!act) return toast("Nothing to undo");
  deliver(act.map(({ image, mark, was }) => ({ id: image.id, mark: was, expected: mark })));
  toast(`Undone: ${describe(act).replace(/^./, (letter) => letter.toLowerCase())}`);
  for (const listener of listeners) listener(act);
}
