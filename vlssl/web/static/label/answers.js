// This tab's answers, and undo. Screens do not give answers themselves: they all go through target.js.
//
// An action is all that one press did: a list of { image, mark, was }, where `was` is the earlier mark.

import { counted } from "../dom.js";
import { get } from "./api.js";
import { tell } from "./frame.js";
import { ofClass, sameMark } from "./marks.js";
import { newKey, send } from "./outbox.js";
import { refresh } from "./store.js";

/** The actions that can be undone, the latest last, each with the key of the batch that carried it. */
export const undoStack = [];

const latestAnswers = new Map(); // for each image's id: { mark, checked, savedAt }
const listeners = [];
let isClassChangeLast = false; // whether the status bar, beside Undo, tells of a change of classes

/** Calls `listener` whenever this tab's answers change. After an undo, it gets the action that was undone. */
export const onAnswer = (listener) => listeners.push(listener);

function notify(undone) {
  for (const listener of listeners) listener(undone);
}

/**
 * Fetches a list of images.
 * @returns {Promise<{ list: any, fetchedAt: number }>} The list lacks any answer saved after `fetchedAt`.
 */
export async function fetchList(path, query) {
  const fetchedAt = performance.now();
  return { list: await get(path, query), fetchedAt };
}

/**
 * This tab's last answer for an image, if the server had not saved it when the image was fetched.
 * @param {import("./marks.js").ShownImage} image
 */
export function laterAnswer(image) {
  const answer = latestAnswers.get(image.id);
  return answer?.savedAt >= image.fetchedAt ? answer : undefined;
}

/**
 * The mark that an image has now, as far as this tab knows.
 * @param {import("./marks.js").ShownImage} image
 */
export function currentMark(image) {
  const { mark } = laterAnswer(image) ?? image;
  return mark.kind === "class" ? ofClass(mark.name, image) : mark;
}

/**
 * Sends answers to the server. They count on the page at once, until its receipt says otherwise.
 * @returns {Promise<object | undefined>} The `Receipt` of schema.py, if this tab got one.
 */
export async function deliver(answers, key = newKey()) {
  const pending = new Map(answers.map(({ id, mark, checked }) => [id, { mark, checked, savedAt: Infinity }]));
  for (const [id, answer] of pending) latestAnswers.set(id, answer);
  const { receipt, isRefused } = await send(answers, key);
  for (const [id, answer] of pending) {
    answer.mark = receipt?.marks[id] ?? answer.mark;
    answer.savedAt = isRefused ? -Infinity : performance.now();
  }
  refresh();
  return receipt;
}

function describe(action) {
  const { image, mark, was } = action[0];
  const images = counted(action.length, image.auditClasses ? "audit image" : "image");
  if (!action.every((entry) => sameMark(entry.mark, mark))) return `Labelled ${images}.`;
  if (mark.kind === "none") return `Marked ${images} as none of these.`;
  if (mark.kind === "skip") return `Skipped ${images}.`;
  if (mark.kind === "open") return `Cleared the answer of ${images}.`;
  if (sameMark(mark, was)) return `Kept the label “${mark.name}” of ${images}.`;
  return `Labelled ${images} “${mark.name}”.`;
}

/**
 * Carries out an action, and says what it did.
 * @param {{ image: object, mark: object, was: object }[]} action
 * @param {string} [remark] A further sentence for the user.
 */
export function give(action, remark = "") {
  const key = newKey();
  undoStack.push({ action, key });
  isClassChangeLast = false;
  const answers = action.map(({ image, mark }) => ({
    id: image.id,
    mark,
    checked: Boolean(image.isDisputed),
  }));
  deliver(answers, key);
  tell(`${describe(action)} ${remark}`.trim());
  notify();
}

/** Says that Skip has moved on from an image with a label. Nothing changes, so there is nothing to undo. */
export function passOver() {
  tell("The image keeps the label that it was given elsewhere.");
  notify();
}

/** Says how the classes were changed. An Undo that is meant for this change must not take back an answer. */
export function tellClassChange(text) {
  isClassChangeLast = true;
  tell(text);
}

/** Takes back the last action. The server brings back whatever lay beneath it, also from another tab. */
export async function undoLastAction() {
  if (!undoStack.length) return tell("There is nothing to undo.");
  if (isClassChangeLast) {
    isClassChangeLast = false;
    return tell("Undo does not cover changes of classes. Press it again to undo your last answer.");
  }
  const { action, key } = undoStack.pop();
  const delivery = deliver(action.map(({ image, was }) => ({ id: image.id, mark: was, undoes: key })));
  tell(`Undone: ${describe(action).replace(/^./, (letter) => letter.toLowerCase())}`);
  notify(action);
  const receipt = await delivery;
  if (receipt?.not_undone) {
    tell(`Undo changed nothing for ${counted(receipt.not_undone, "image")}, because another answer stands.`);
  }
}
