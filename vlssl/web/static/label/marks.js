// What the page knows of an image, and the answers that an image can have.

import { classIndex, presentName } from "./store.js";

/**
 * An image's answer: a class, none of the classes, a skip, or no answer yet (`open`).
 * @typedef {{ kind: "class" | "none" | "skip" | "open", name?: string }} Mark
 */

/**
 * An image as a screen shows it. Its caption and the answer that Enter saves both come from this one object.
 * @typedef {object} ShownImage
 * @property {string} id
 * @property {string} [file]
 * @property {Mark} mark What the server said at `fetchedAt`. `currentMark` adds this tab's later answers.
 * @property {number} fetchedAt
 * @property {{ name: string, confidence?: number }[]} guesses The likeliest first.
 * @property {boolean} [outsider] Whether the model takes it for none of the classes.
 * @property {boolean} [isDisputed] Whether it is shown because the model disputes its label.
 * @property {string[]} [auditClasses] Only in an audit: the classes that it may be given. It has no guesses.
 */

export const NONE = { kind: "none" };
export const SKIP = { kind: "skip" };
export const OPEN = { kind: "open" };

/** The server's name for NONE, into which a class can be merged. */
export const NONE_OF_THESE = "none of these";

const WORDS = { none: "None of these", skip: "Skipped", open: "No label" };

/** The mark of the class that has, or once had, this name. An audit's `image` keeps the names of its draw. */
export function ofClass(name, image) {
  if (image?.auditClasses) return { kind: "class", name };
  const present = presentName(name);
  return present === NONE_OF_THESE ? NONE : { kind: "class", name: present };
}

/** Whether two marks are the same answer. */
export const sameMark = (a, b) => a.kind === b.kind && (a.kind !== "class" || a.name === b.name);

/** Whether a mark is a label, which a skip must not remove. */
export const isLabel = (mark) => mark.kind === "class" || mark.kind === "none";

/** A mark as the user reads it. */
export const inWords = (mark) => WORDS[mark.kind] ?? mark.name;

/**
 * An image's guesses under today's names, without any class that is gone.
 * @param {ShownImage} image
 */
export function guessesOf(image) {
  return image.guesses
    .map((guess) => ({ ...guess, name: presentName(guess.name) }))
    .filter((guess) => classIndex(guess.name) >= 0);
}

/**
 * The answer that the model proposes for an image. Every screen shows this one, and Enter saves it.
 * @param {ShownImage} image
 * @returns {Mark | null}
 */
export function proposedMark(image) {
  if (image.outsider) return NONE;
  const [best] = guessesOf(image);
  return best ? ofClass(best.name) : null;
}
