// The page's one rule: a key or a tap acts on exactly the images that are visibly its target, once, with
// feedback and an undo. Every answer and every undo passes through this file.
//
// A screen only says what its target is. The larger view covers the screen, so its image comes first.

import { counted } from "../dom.js";
import { currentMark, give, passOver, undoLastAction } from "./answers.js";
import { addRemark, tell } from "./frame.js";
import { NONE, OPEN, SKIP, guessesOf, isLabel, ofClass, proposedMark } from "./marks.js";
import { DIGITS } from "./parts.js";
import { pickClass } from "./picker.js";
import { inSightSince, wasEverShown } from "./pictures.js";
import { searchLike } from "./search-query.js";

/**
 * @typedef {object} Target
 * @property {import("./marks.js").ShownImage[]} images
 * @property {Element} element The part of the page that shows them.
 * @property {string[]} numbered The classes that the digit keys stand for there.
 * @property {boolean} [isChosen] Whether the user picked these images out, so that they may have scrolled away.
 * @property {(answered: object[]) => void} [moveOn] Leaves these images behind, just before their answer.
 * @property {boolean} [canPassOver] Whether Skip may move on from an image that has a label.
 */

// Nobody looks at a new image and decides in less time than these, so a repeat within them is a slip.
// Another key, or a tap in another place, is never a repeat.
const SAME_KEY_MS = 150;
const SAME_TAP_MS = 400;
const SAME_TAP_PIXELS = 32;

let findTarget = () => null;
let lastPress = { time: -Infinity }; // also { key } or { x, y, tile }, and `hasActed`

/** @param {() => Target | null} finder Gives the target of the moment, if the screen has one. */
export function setTargetFinder(finder) {
  findTarget = finder;
}

// Once: the second half of a double press is stopped before any control hears of it. By then another image,
// or another control, may lie under the finger.

function stopRepeat(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
  if (lastPress.hasActed) addRemark("A double press counts once.");
}

function onKeyDown(event) {
  const isQuick = event.repeat || event.timeStamp - lastPress.time < SAME_KEY_MS;
  if (lastPress.hasActed && event.code === lastPress.key && isQuick) return stopRepeat(event);
  lastPress = { time: event.timeStamp, key: event.code };
}

function onClick(event) {
  if (!event.detail) return; // a key made this click, and has been counted
  const { timeStamp: time, clientX: x, clientY: y } = event;
  const tile = event.target.closest(".tile");
  const isQuick = time - lastPress.time < SAME_TAP_MS;
  const isNear = Math.hypot(x - lastPress.x, y - lastPress.y) < SAME_TAP_PIXELS;
  const isWithinGrid = tile && lastPress.tile; // which answers nothing, and where a double click enlarges
  if (isQuick && isNear && !isWithinGrid) return stopRepeat(event);
  lastPress = { time, x, y, tile };
}

addEventListener("keydown", onKeyDown, { capture: true });
addEventListener("click", onClick, { capture: true });

// Visibly its target: an image that the user has not had the chance to see gets no answer.

/** The images of `target` that could be seen when the press began. A skip needs no more than their frame. */
function seenImages({ images, element, isChosen }, isSkip = false) {
  return images.filter(({ id }) => {
    if (isChosen && wasEverShown(id)) return true;
    const since = inSightSince(id, element);
    return (isSkip ? since.frame : since.picture) <= lastPress.time;
  });
}

/** Whether there is an image to answer. If not, the user is told why. */
function checkSeen(target, seen) {
  if (!target.images.length) tell("No image is selected. Click one, or move to one with the arrow keys.");
  else if (!seen.length) tell("Nothing was answered, because the image was not on screen.");
  return seen.length > 0;
}

/** Gives each of the `seen` images the mark that `markOf` returns. Where that is null, `excuse` says why. */
function commit(target, seen, markOf, excuse = "") {
  const entries = seen.map((image) => ({ image, mark: markOf(image), was: currentMark(image) }));
  const action = entries.filter(({ mark }) => mark);
  if (!action.length) return tell(excuse);
  const unseen = target.images.length - seen.length;
  const remarks = [
    unseen > 0 && `That leaves out ${counted(unseen, "image")} that you have not seen.`,
    action.length < entries.length && excuse,
  ];
  lastPress.hasActed = true;
  target.moveOn?.(action.map(({ image }) => image));
  give(action, remarks.filter(Boolean).join(" "));
}

function answer(target, markOf, excuse) {
  const seen = seenImages(target);
  if (checkSeen(target, seen)) commit(target, seen, markOf, excuse);
}

// The answers. Each acts on the target of the moment, unless a button belongs to one image and names it.

/** Gives the class `name`. */
export function labelAs(name, target = findTarget()) {
  answer(target, (image) => ofClass(name, image));
}

/** Gives each image the answer that is shown as its guess. */
export function confirmGuess(target = findTarget()) {
  answer(target, proposedMark, "An image without a guess cannot be confirmed.");
}

/** Confirms the label that an image has, so that the model does not dispute it again. */
export function keepLabel(target = findTarget()) {
  const labelOf = (image) => (isLabel(currentMark(image)) ? currentMark(image) : null);
  answer(target, labelOf, "The image has no label to keep.");
}

/** Marks the images as none of the classes. */
export function markAsNone(target = findTarget()) {
  answer(target, () => NONE);
}

/** Takes away the images' labels or skips. */
export function clearAnswer(target = findTarget()) {
  answer(
    target,
    (image) => (currentMark(image).kind === "open" ? null : OPEN),
    "There is no label to clear.",
  );
}

/** Skips the images. It never removes a label, and it works on a picture that cannot be loaded. */
export function skip(target = findTarget()) {
  const seen = seenImages(target, true);
  if (!checkSeen(target, seen)) return;
  const hasLabel = (image) => isLabel(currentMark(image));
  if (target.canPassOver && seen.every(hasLabel)) {
    lastPress.hasActed = true;
    target.moveOn(seen);
    passOver();
    return;
  }
  commit(target, seen, (image) => (hasLabel(image) ? null : SKIP), "Skip keeps a label. Clear removes one.");
}

/** Lets the user find or add a class, for the images that were the target when the search was opened. */
export async function searchClass(target = findTarget()) {
  const seen = seenImages(target);
  if (!checkSeen(target, seen)) return;
  const likely = guessesOf(seen[0]).map((guess) => guess.name);
  const names = seen[0].auditClasses;
  const name = await (names
    ? pickClass("Find a class", { names, canAdd: false })
    : pickClass("Find or add a class", { likely }));
  if (name != null) commit(target, seen, (image) => ofClass(name, image));
}

/** Searches the pool for images like the target's. This answers nothing. */
export function findSimilar(target = findTarget()) {
  if (target.images[0]?.auditClasses) tell("An audit’s image cannot be searched by.");
  else if (checkSeen(target, target.images)) searchLike(target.images);
}

/** Takes back this tab's last answer. */
export function undo() {
  lastPress.hasActed = true;
  undoLastAction();
}

/** The handlers of the keys that answer, by key. There are none on a screen that has no target. */
export function answerKeys() {
  const target = findTarget();
  if (!target) return {};
  const keys = {
    Enter: () => confirmGuess(),
    x: () => markAsNone(),
    s: () => skip(),
    m: () => findSimilar(),
    "/": () => searchClass(),
    Delete: () => clearAnswer(),
    Backspace: () => clearAnswer(),
  };
  if (target.images[0]?.isDisputed) keys.k = () => keepLabel();
  DIGITS.forEach((digit, index) => {
    const name = target.numbered[index];
    keys[digit] = () =>
      name ? labelAs(name) : tell(`No class has the key ${digit} here. Press / to find one.`);
  });
  return keys;
}
