// Progress: the estimated accuracy, its history, and the classes that lack labels.
// A wide window shows it beside every screen.

import { bar, counted, h, number, percent } from "../dom.js";
import { chart } from "./chart.js";
import { address, classBadge, redraw, whyUnchecked } from "./parts.js";
import { state, connectionError } from "./store.js";

const NEEDS_SHOWN = 5; // how many classes are listed as needing labels

function otherSource({ estimate, shifted }) {
  const found = `${counted(shifted, "image")} seem to come from another source, and lack labels. Next asks about them first.`;
  const scope = estimate ? " This estimate speaks only for the other images." : "";
  return shifted > 0 && h("p.notice.warn.small", { id: "shifted" }, `${found}${scope}`);
}

function accuracy({ estimate, history }) {
  if (!estimate) {
    return [h("p.figure.quiet", null, "–"), h("p.quiet.small", null, whyUnchecked().text)];
  }
  return [
    h(
      "p.row.estimate",
      null,
      h("span.figure.number", null, percent(estimate.accuracy)),
      h(
        "span.quiet.small",
        { title: "95% interval" },
        `likely ${percent(estimate.low)} to ${percent(estimate.high)}`,
      ),
    ),
    history.length > 1 && chart(history),
    h(
      "p.quiet.small",
      null,
      `Cross-validated on ${counted(estimate.tested, "label")}. Labelling hard images lowers it, and confirming easy ones flatters it.`,
    ),
  ];
}

function labelled({ images, labelled, none_of_these: none, skipped }) {
  const rest = [none && `${number(none)} none of these`, skipped && `${number(skipped)} skipped`].filter(
    Boolean,
  );
  return [
    h(
      "p.row",
      null,
      h("h3.grow", null, "Labelled"),
      h("span.number", null, h("b", null, number(labelled)), h("span.quiet", null, ` of ${number(images)}`)),
    ),
    bar(labelled / images),
    rest.length > 0 && h("p.quiet.small", null, rest.join(", ")),
  ];
}

function classesInNeed(classes) {
  const line = ({ name, reason }) =>
    h(
      "a.row",
      { href: address("class", { kind: "guessed", name }) },
      classBadge(name),
      h("span.quiet.small.number", null, reason),
    );
  return [
    h("h3", null, "Needs more labels"),
    classes.length
      ? h("div.needs", null, classes.slice(0, NEEDS_SHOWN).map(line))
      : h("p.quiet.small", null, state.estimate ? "No class lags behind." : "Every class has some."),
    classes.length > NEEDS_SHOWN &&
      h("a.small", { href: "#classes" }, `and ${number(classes.length - NEEDS_SHOWN)} more`),
  ];
}

function remarks(lines) {
  return (
    lines.length > 0 &&
    h(
      "details.small",
      null,
      h("summary.quiet", null, `${counted(lines.length, "note")} on your files`),
      lines.map((line) => h("p", null, line)),
    )
  );
}

function panel() {
  const top = h("section");
  const counts = h("section");
  const lacking = h("section");
  const notes = h("div");
  const status = h("p.row.small.quiet.status");
  const element = h("div.panel", null, top, counts, lacking, notes, status);
  function draw() {
    const { estimate, history } = state;
    const isIdle = connectionError || state.fault || state.waiting || !state.guessed_at;
    const isAtWork = state.refitting || state.validating;
    redraw(top, [estimate ?? whyUnchecked(), history, state.shifted], () => [
      h("h3", null, "Estimated accuracy"),
      accuracy(state),
      otherSource(state),
    ]);
    redraw(counts, [state.images, state.labelled, state.none_of_these, state.skipped], () => labelled(state));
    redraw(lacking, [state.classes_in_need, !estimate], () => classesInNeed(state.classes_in_need));
    redraw(notes, state.remarks, () => remarks(state.remarks));
    redraw(
      status,
      [!isIdle, isAtWork],
      () =>
        !isIdle && (isAtWork ? [h("span.spinner"), "Learning from your labels"] : "The model is up to date."),
    );
  }
  return { element, draw };
}

const sidebar = panel();
const fullScreen = panel();
document.getElementById("progress").append(sidebar.element);

/** Brings the panel beside the screen up to date. */
export const drawProgress = sidebar.draw;

/** @type {import("./main.js").Screen} */
export const progress = {
  element: h(
    "section.progress.scrolls",
    { "aria-label": "Progress" },
    h("div.card", null, fullScreen.element),
  ),
  update: fullScreen.draw,
};
