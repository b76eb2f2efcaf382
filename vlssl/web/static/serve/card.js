// One photo and its answer.

import { bar, fill, h, percent } from "../dom.js";

const GUESSES_SHOWN = 3;
const NO_CLASS = "None of the classes";
const NEEDS_REVIEW = "Needs review";

/** The text, which may break after each underscore. */
const breakable = (text) => text.split(/(?<=_)/).flatMap((part) => [part, h("wbr")]);

function guess(name, share, isChosen) {
  return h(
    isChosen ? "div.guess.small.chosen" : "div.guess.small",
    null,
    h("div.row", null, h("span.grow", null, breakable(name)), h("span.number.quiet", null, percent(share))),
    bar(share),
  );
}

/** Why a model with thresholds answers otherwise than its probabilities suggest. */
function thresholdNotes({ review, label, outsider, probabilities }) {
  const isOverruled = !review && probabilities[label] < Math.max(...Object.values(probabilities));
  return [
    review && "The model's thresholds leave this image for a person to decide.",
    isOverruled && "A threshold chose this class over a likelier one, so that few are missed.",
    outsider && "It is unlike the images of every class.",
  ]
    .filter(Boolean)
    .map((note) => h("p.notice.warn.small", null, note));
}

function answer(result) {
  const hasThresholds = "review" in result;
  // Probabilities only compare the classes with each other, so they would mislead here.
  if (result.outsider && !hasThresholds) {
    return [
      h("h3", null, NO_CLASS),
      h("p.quiet.small", null, `It is unlike the images of every class. The nearest is ${result.guess}.`),
    ];
  }
  const chosen = result.labels ?? [result.label];
  const guesses = Object.entries(result.probabilities)
    .sort((a, b) => b[1] - a[1])
    .filter(([name], rank) => rank < GUESSES_SHOWN || chosen.includes(name));
  return [
    h("h3", null, result.review ? NEEDS_REVIEW : breakable(chosen.join(", ") || NO_CLASS)),
    hasThresholds ? thresholdNotes(result) : [],
    guesses.map(([name, share]) => guess(name, share, chosen.includes(name))),
  ];
}

function heatMap({ label, picture }) {
  return h(
    "figure.heat-map.small.quiet",
    null,
    h("img", { src: picture, alt: "Heat map", draggable: "false" }),
    h("figcaption", null, "Evidence for ", breakable(label)),
  );
}

function preview(file) {
  const picture = h("div.picture.small");
  const address = URL.createObjectURL(file);
  const release = () => URL.revokeObjectURL(address);
  function onerror() {
    release();
    fill(picture, "No preview");
  }
  return fill(picture, h("img", { src: address, alt: "", draggable: "false", onload: release, onerror }));
}

/**
 * `state` is one of these:
 * - "waiting" for an answer;
 * - "answered" by the start of the server that `instance` names;
 * - "failed", for a reason that may pass;
 * - "refused", because of the file itself.
 */
export class Card {
  state = "waiting";
  instance = null;
  heatMaps = null; // of its answer, if they were asked for
  #body = h("div.answer.stack");
  #outdated = h("p.notice.small", { hidden: true }, "This answer is from before the restart.");

  constructor(file) {
    this.file = file;
    const name = h("p.quiet.small", null, file.name);
    const text = h("div.stack", null, name, this.#body, this.#outdated);
    this.element = h("article.card.result", null, preview(file), text);
  }

  #show(state, ...parts) {
    this.state = state;
    fill(this.#body, ...parts);
  }

  wait(reason) {
    this.#show("waiting", h("p.row.quiet", null, h("span.spinner"), reason));
  }

  answer(result, instance) {
    this.instance = instance;
    this.heatMaps = result.heatmaps ?? null;
    if (result.error) this.refuse(`Could not read this file: ${result.error}.`);
    else this.#show("answered", ...answer(result), this.heatMaps?.map(heatMap));
  }

  fail(reason, tryAgain) {
    this.#show("failed", h("p.notice.bad", null, reason), h("button", { onclick: tryAgain }, "Try again"));
  }

  refuse(reason) {
    this.#show("refused", h("p.notice.bad", null, reason));
  }

  /** Whether its answer came from another start of the server than `instance`. */
  isOutdated(instance) {
    return this.state === "answered" && this.instance !== instance;
  }

  markIfOutdated(instance) {
    this.#outdated.hidden = !this.element.classList.toggle("outdated", this.isOutdated(instance));
  }
}
