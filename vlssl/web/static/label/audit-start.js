// Starting an audit of the pool.

import { h } from "../dom.js";
import { post } from "./api.js";
import { showError } from "./frame.js";
import { allSent } from "./outbox.js";
import { key, redraw, waitingFor } from "./parts.js";
import { refresh, state } from "./store.js";

let isRequested = false;

const size = h("input", { type: "number", min: 1, required: true });
const card = h("form.card.stack", { onsubmit });

async function onsubmit(event) {
  event.preventDefault();
  isRequested = true;
  update();
  await allSent(); // so that no image is drawn whose label is on its way
  await post("audit/draw", { number: size.valueAsNumber }).catch((error) => showError(error.message));
  await refresh();
  isRequested = false;
  update();
}

function howToStart() {
  const { stage, is_current: isCurrent } = state.finish;
  if (stage !== "done") {
    return [
      h("p.notice", null, "An audit measures the saved model, so save one first."),
      h("div.row.end", null, h("a.button.primary", { href: "#finish" }, "Finish", key("F"))),
    ];
  }
  const advice = [
    "The saved model lacks your latest labels. To audit a model that has them, ",
    h("a", { href: "#finish" }, "save it again"),
    " first.",
  ];
  return [
    !isCurrent && h("p.notice.warn", null, advice),
    h(
      "div.row.wrap.end",
      null,
      h("label.row.grow", null, "Images to label", size),
      h("button.primary", null, "Draw a sample of the pool"),
    ),
  ];
}

function content() {
  return [
    h("h2", null, "How good is the model, really?"),
    h(
      "p.quiet",
      null,
      "Label a random sample without seeing the model’s guesses. You get its accuracy, and each class’s precision, recall and true count, with intervals that hold however wrong the model is. No model learns from these labels until you release them.",
    ),
    howToStart(),
    h(
      "p.quiet.small",
      null,
      "To audit a new batch, run ",
      h("code", null, `${state.commands.audit} IMAGES`),
      ". It then appears here.",
    ),
  ];
}

function update() {
  const isDrawing = isRequested || state.audits.is_drawing;
  size.defaultValue = state.audits.default_size;
  redraw(card, [isDrawing, state.finish.stage, state.finish.is_current], () =>
    isDrawing ? waitingFor("Classifying the pool, to draw the sample from.") : content(),
  );
}

/** The view that starts an audit. */
export const startView = { element: h("div.scrolls.new-audit", null, card), update };
