// Small pieces that several screens share.

import { fill, h } from "../dom.js";
import { withToken } from "../token.js";
import { state } from "./store.js";

const DRAWING_MS = 90;
const FIRST_HUE = 215;
const GOLDEN_ANGLE = 137.5; // between the hues of successive classes, which keeps them far apart
// The server checks labels against each other only from these counts on.
const MIN_LABELS = 8;
const MIN_LABELS_PER_CLASS = 2;

export const key = (text) => h("kbd", { "aria-hidden": true }, text);
export const button = (text, shortcut, onclick, kind = "") =>
  h(`button${kind}`, { type: "button", onclick }, text, shortcut && key(shortcut));
export const empty = (title, text, ...more) =>
  h("div.empty", null, h("h2", null, title), text && h("p", null, text), ...more);
export const waitingFor = (text) => h("div.empty", null, h("span.spinner"), h("p", null, text));
export const address = (screen, query) => `#${screen}?${new URLSearchParams(query)}`;

/** Waits until the next image is drawn. On a small machine, any work of the server would delay that. */
export const afterDrawing = () => new Promise((resolve) => setTimeout(resolve, DRAWING_MS));

/** Keys 1 to 9 and then 0 stand for the first ten classes. */
export const DIGITS = [..."1234567890"];
export const digitKeys = (onDigit) =>
  Object.fromEntries(DIGITS.map((digit, index) => [digit, () => onDigit(index)]));

/** A dot in the class's colour. */
function dot(name) {
  const index = state.classes.findIndex((entry) => entry.name === name);
  return h("span.dot", {
    style: { background: index < 0 ? "" : `hsl(${(FIRST_HUE + GOLDEN_ANGLE * index) % 360} 62% 55%)` },
  });
}

export const classBadge = (name) =>
  h("span.class-name", { title: name }, dot(name), h("bdi.clip", null, name));

/** `size` is small, medium or large. A picture that cannot be had says so in its place. */
export function picture(id, size, alt = "") {
  const image = h("img", { src: withToken(`/images/${id}/${size}`), alt, draggable: "false" });
  const frame = h("span.picture", { "data-id": id }, image);
  image.onerror = () => fill(frame, h("span.missing.small", null, "This image cannot be loaded"));
  return frame;
}

/** A line for an error, which is hidden until `showErrorIn` fills it. */
export const errorLine = () => h("p.notice.bad", { role: "alert", hidden: true });

export function showErrorIn(line, error) {
  line.hidden = false;
  line.textContent = error.message;
}

export const isShown = (frame) => frame?.firstChild.naturalWidth > 0;
export const hasFailed = (frame) => frame.firstChild.tagName !== "IMG";

const drawnFrom = new WeakMap();
const CONTROLS = "a, button, input, summary, [tabindex]";

/** Fills `element` from `draw()`, but only if `inputs` have changed. The focus keeps its position. */
export function redraw(element, inputs, draw) {
  const signature = JSON.stringify(inputs);
  if (drawnFrom.get(element) === signature) return;
  drawnFrom.set(element, signature);
  const index = [...element.querySelectorAll(CONTROLS)].indexOf(document.activeElement);
  fill(element, draw());
  if (index >= 0) {
    (element.querySelectorAll(CONTROLS)[index] ?? document.querySelector("main")).focus({
      preventScroll: true,
    });
  }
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
