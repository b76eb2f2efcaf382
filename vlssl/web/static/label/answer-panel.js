// The buttons that answer for one image. The screen "Next" and the larger view each have a set.

import { h, percent } from "../dom.js";
import { currentMark } from "./answers.js";
import { NONE, guessesOf, isLabel, proposedMark } from "./marks.js";
import { DIGITS, MAX_LISTED_CLASSES, button, classBadge, isLongName, key, redraw } from "./parts.js";
import { withScrollCue } from "./scroll-cue.js";
import { classNames, state } from "./store.js";
import { clearAnswer, keepLabel, labelAs, markAsNone, searchClass, skip } from "./target.js";

const MIN_SHOWN_CONFIDENCE = 0.005; // anything less would read as 0%

/**
 * The classes that have a button and a digit key. Up to ten keep their keys. Of more, the likeliest are offered.
 * An audit may not hint at those, so it then has a button for every class, and no digits.
 * @param {import("./marks.js").ShownImage} image
 */
export function offeredClasses(image) {
  if (image.auditClasses) return image.auditClasses.length <= DIGITS.length ? image.auditClasses : [];
  if (state.classes.length <= DIGITS.length) return classNames();
  const likeliest = guessesOf(image).map((guess) => guess.name);
  return [...new Set([...likeliest, ...classNames().slice(0, DIGITS.length)])].slice(0, DIGITS.length - 1);
}

function classButton(image, name, digit) {
  const confidence = guessesOf(image).find((guess) => guess.name === name)?.confidence ?? 0;
  const isProposed = proposedMark(image)?.name === name;
  return h(
    `button.choice${isProposed ? ".guess" : ""}${isLongName(name) ? ".long-name" : ""}`,
    { onclick: () => labelAs(name), "aria-keyshortcuts": digit },
    h("span.share", { style: { width: percent(confidence) } }),
    digit && key(digit),
    classBadge(name),
    h(
      "span.odds",
      null,
      confidence >= MIN_SHOWN_CONFIDENCE && h("span.number.small.quiet", null, percent(confidence)),
      isProposed && key("Enter"),
    ),
  );
}

function otherButtons(image, canPassOver) {
  const hasLabel = isLabel(currentMark(image));
  const isNoneProposed = proposedMark(image) === NONE;
  return [
    image.isDisputed && hasLabel && button("Keep", "K", keepLabel),
    button(image.auditClasses ? "Find a class" : "Other class", "/", searchClass),
    button("None of these", isNoneProposed ? "Enter" : "X", markAsNone, isNoneProposed ? ".guess" : ""),
    hasLabel && !canPassOver
      ? button("Clear", "Del", clearAnswer)
      : button(image.auditClasses ? "Cannot tell" : "Skip", "S", skip),
  ];
}

/**
 * Makes a set of buttons, which act on the target of the moment.
 * @param {Node} [hint] Goes between the classes and the other answers.
 * @returns {{ element: Element, draw: (target: import("./target.js").Target) => void }}
 */
export function answerPanel(hint) {
  const choices = h("div.choices");
  const others = h("div.others");
  let drawnId = null;

  function draw({ images: [image], numbered, canPassOver }) {
    const proposed = proposedMark(image);
    const listed = image.auditClasses?.slice(0, MAX_LISTED_CLASSES) ?? numbered;
    redraw(choices, [guessesOf(image), proposed, listed, numbered], () =>
      listed.map((name, index) => classButton(image, name, numbered.length ? DIGITS[index] : null)),
    );
    redraw(
      others,
      [image.isDisputed, isLabel(currentMark(image)), proposed === NONE, canPassOver, !image.auditClasses],
      () => otherButtons(image, canPassOver),
    );
    if (image.id !== drawnId) choices.querySelector(".guess")?.scrollIntoView({ block: "nearest" });
    drawnId = image.id;
  }

  return { element: h("div.answers", null, withScrollCue(choices), hint, others), draw };
}
