// Small pieces that several screens share.

import { fill, h } from "../dom.js";
import { state } from "./store.js";

export const key = (text) => h("kbd", { "aria-hidden": true }, text);
export const button = (text, shortcut, onclick, kind = "") => h(`button${kind}`, { type: "button", onclick }, text, shortcut && key(shortcut));
export const empty = (title, text, ...more) => h("div.empty", null, h("h2", null, title), text && h("p", null, text), ...more);
export const waitingFor = (text) => h("div.empty", null, h("span.spinner"), h("p", null, text));
export const address = (screen, query) => `#${screen}?${new URLSearchParams(query)}`;

/** Long enough to draw the next image first. On a small machine the server's work would hold that up. */
export const afterDrawing = () => new Promise((go) => setTimeout(go, 90));

/** Keys 1 to 9 and then 0 stand for places 0 to 9. */
export const DIGITS = [..."1234567890"];
export const digitKeys = (act) => Object.fromEntries(DIGITS.map((digit, place) => [digit, () => act(place)]));

export function dot(name) {
  const place = state.classes.findIndex((own) => own.name === name);
  return h("span.dot", { style: { background: place < 0 ? "" : `hsl(${(215 + 137.5 * place) % 360} 62% 55%)` } });
}

export const className = (name) => h("span.class-name", { title: name }, dot(name), h("bdi.clip", null, name));

/** `size` is small, medium or large. A picture that cannot be had says so in its place. */
export function picture(id, size, alt = "") {
  const image = h("img", { src: `/images/${id}/${size}`, alt, draggable: "false" });
  const frame = h("span.picture", { "data-id": id }, image);
  image.onerror = () => fill(frame, h("span.missing.small", null, "This image cannot be loaded"));
  return frame;
}

export const isShown = (frame) => frame?.firstChild.naturalWidth > 0;
export const hasFailed = (frame) => frame.firstChild.tagName !== "IMG";

const drawnFrom = new WeakMap();
const CONTROLS = "a, button, input, summary, [tabindex]";

/** Fill `element` again, but only if `inputs` have changed. The focus stays on the control in the same place. */
export function redraw(element, inputs, draw) {
  const signature = JSON.stringify(inputs);
  if (drawnFrom.get(element) === signature) return;
  drawnFrom.set(element, signature);
  const place = [...element.querySelectorAll(CONTROLS)].indexOf(document.activeElement);
  fill(element, draw());
  if (place >= 0) (element.querySelectorAll(CONTROLS)[place] ?? document.querySelector("main")).focus({ preventScroll: true });
}

/** Why no label has been checked against the others: in words, and whether the model is only `busy`. */
export function whyUnchecked() {
  if (state.labelled < 8 || state.classes.some((own) => own.labels < 2)) return { text: "It takes two labels a class, and eight in all." };
  if (state.fault) return { text: "The model has stopped." };
  if (state.embedding || state.refitting || state.judging) return { busy: true, text: "The model is checking each label against the others." };
  return { text: "Most classes’ labels are of one group, or near copies of each other. Label more varied images." };
}

/** Why there are no guesses yet, as an empty screen. */
export function noGuesses() {
  if (state.fault) return empty("No guesses", "The model has stopped, for the reason above. You can still label images.");
  if (state.waiting) return empty("No guesses yet", state.waiting, h("a.button", { href: "#next" }, "Label some images"));
  return waitingFor("The model is making its first guesses.");
}
