// Small pieces that several screens share.

import { fill, h, set } from "../dom.js";
import { inWords } from "./marks.js";
import { classIndex, classNames, state } from "./store.js";

const FIRST_HUE = 215;
const GOLDEN_ANGLE = 137.5; // between the hues of successive classes, which keeps them far apart
// The server checks labels against each other only from these counts on.
const MIN_LABELS = 8;
const MIN_LABELS_PER_CLASS = 2;
const LONGEST_SHORT_NAME = 30; // in characters
const CONTROLS = "a, button, input, summary, [tabindex]";

/** The keys that stand for classes, in order. */
export const DIGITS = [..."1234567890"];

/** The most classes that a list draws at once. A search finds the others. */
export const MAX_LISTED_CLASSES = 200;

/** Whether a name needs a whole row to itself. */
export const isLongName = (name) => name.length > LONGEST_SHORT_NAME;

/** The classes that have a digit key on every screen: all of them, or none if there are too many. */
export const numberedClasses = () => (state.classes.length <= DIGITS.length ? classNames() : []);

/** A key cap. */
export const key = (text) => h("kbd", { "aria-hidden": true }, text);

/**
 * A button.
 * @param {string | Node | (string | Node)[]} content
 * @param {string | null} shortcut The key that does the same.
 * @param {() => void} onPress It gets no arguments.
 * @param {string} [classes] As in ".primary".
 */
export function button(content, shortcut, onPress, classes = "") {
  return h(
    `button${classes}`,
    { type: "button", onclick: () => onPress() },
    content,
    shortcut && key(shortcut),
  );
}

/** A `button` that acts on a grid's target, and so is disabled while there is none. */
export const answerButton = (hasTarget, ...description) =>
  set(button(...description), { disabled: !hasTarget });

/** What a screen shows in place of its content, with any links after the text. */
export function empty(title, text, ...links) {
  return h("div.empty", null, h("h2", null, title), text && h("p", null, text), ...links);
}

/** What a screen shows while its content is on the way. */
export const waitingFor = (text) => h("div.empty", null, h("span.spinner"), h("p", null, text));

/** The link to a screen. */
export const address = (screen, query) => `#${screen}?${new URLSearchParams(query)}`;

/** Gives the keys back to the screen, so that Enter does not press whichever button was used last. */
export const focusScreen = () => document.querySelector("#viewer:not([hidden]), main:not([inert])").focus();

/** A name that may wrap after an underscore, as well as at a space. It is never cut. */
export function wholeName(name) {
  const pieces = name.match(/[^_]+_*|_+/g) ?? [];
  return h(
    "bdi.whole",
    null,
    pieces.map((piece, index) => [index > 0 && h("wbr"), piece]),
  );
}

/** A class's name, after a dot in its colour. */
export function classBadge(name) {
  const index = classIndex(name);
  const colour = index < 0 ? "" : `hsl(${(FIRST_HUE + GOLDEN_ANGLE * index) % 360} 62% 55%)`;
  return h("span.class-name", null, h("span.dot", { style: { background: colour } }), wholeName(name));
}

/** A mark in words, with its dot if it is a class. */
export const markBadge = (mark) => (mark.kind === "class" ? classBadge(mark.name) : inWords(mark));

/** A line for an error, which is hidden until `showErrorIn` fills it. */
export const errorLine = () => h("p.notice.bad", { role: "alert", hidden: true });

/** Shows an Error's message in an `errorLine`. */
export function showErrorIn(line, error) {
  line.hidden = false;
  line.textContent = error.message;
}

const drawnFrom = new WeakMap();

/** Fills `element` from `draw()`, but only if `inputs` have changed. The focus keeps its position. */
export function redraw(element, inputs, draw) {
  const signature = JSON.stringify(inputs);
  if (drawnFrom.get(element) === signature) return;
  drawnFrom.set(element, signature);
  const focusedIndex = [...element.querySelectorAll(CONTROLS)].indexOf(document.activeElement);
  fill(element, draw());
  if (focusedIndex < 0) return;
  const control = element.querySelectorAll(CONTROLS)[focusedIndex];
  if (control) control.focus({ preventScroll: true });
  else focusScreen();
}

/** Why no label has been checked against the others: in words, and whether the model is only `busy`. */
export function whyUnchecked() {
  if (state.labelled < MIN_LABELS || state.classes.some(({ labels }) => labels < MIN_LABELS_PER_CLASS)) {
    return { text: "It takes two labels a class, and eight in all." };
  }
  if (state.fault) return { text: "The model has stopped." };
  if (state.embedding || state.refitting || state.validating) {
    return { busy: true, text: "The model is checking each label against the others." };
  }
  return {
    text: "Most classes’ labels are of one group, or near copies of each other. Label more varied images.",
  };
}

/** Why there are no guesses yet, as an empty screen. */
export function noGuesses() {
  if (state.fault) {
    return empty("No guesses", "The model has stopped, for the reason above. You can still label images.");
  }
  if (state.waiting) {
    return empty("No guesses yet", state.waiting, h("a.button", { href: "#next" }, "Label some images"));
  }
  return waitingFor("The model is making its first guesses.");
}
