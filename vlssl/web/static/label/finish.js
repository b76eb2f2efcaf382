// Finish: fit the model on everything, and save it with its predictions and its report.

import { counted, h, percent } from "../dom.js";
import { currentToken, withToken } from "../token.js";
import { post } from "./api.js";
import { showError } from "./frame.js";
import { allSent, sendError, unsaved } from "./outbox.js";
import { button, redraw } from "./parts.js";
import { connectionError, refresh, state } from "./store.js";

const card = h("div.card.stack");
let isRequested = false;
const isRunning = () => isRequested || ["embedding", "fitting", "reporting"].includes(state.finish.stage);
const isCurrent = () => state.finish.is_current && !state.finish.fault && !unsaved();
const isServerAway = () => Boolean(connectionError ?? sendError);

async function save() {
  if (isRunning() || isServerAway()) return;
  isRequested = true;
  update();
  await allSent();
  await post("finish").catch((error) => showError(error.message));
  await refresh();
  isRequested = false;
  update();
}

const line = (term, ...text) => [h("dt", null, term), h("dd", null, text)];

function reportLink(text, classes = "") {
  return h(`a.button${classes}`, { href: withToken("/report.html"), target: "_blank" }, text);
}

function whileServerIsAway() {
  return [
    h("h2", null, "Waiting for the server"),
    h(
      "p.quiet",
      null,
      "The server saves the model, and it does not answer now. The notice above says what to do.",
    ),
  ];
}

function beforeSaving() {
  const { stage, fault } = state.finish;
  const emptyClasses = state.classes.filter(({ labels }) => !labels).length;
  return [
    h("h2", null, stage === "done" ? "Save the model again" : "Save the model"),
    stage === "done" &&
      h("p.notice", null, "The project has a saved model, but it may lack your latest labels."),
    h(
      "p.quiet",
      null,
      `It learns from your ${counted(state.labelled, "label")} in ${counted(state.classes.length, "class")}, and from the unlabelled images. You can go on labelling afterwards.`,
    ),
    h(
      "dl",
      null,
      line("Folder", h("code", null, state.folder)),
      line("Gets", "the model, its prediction for each unlabelled image as CSV, and a report"),
    ),
    emptyClasses > 0 &&
      h(
        "p.notice.warn",
        null,
        `${counted(emptyClasses, "class")} ${emptyClasses === 1 ? "has" : "have"} no label yet.`,
      ),
    fault && h("p.notice.bad", { role: "alert" }, `The model was not saved. ${fault}`),
    h(
      "div.row.wrap.end",
      null,
      state.finish.has_report && reportLink("Open the last report"),
      h("a.button", { href: "#next" }, "Keep labelling"),
      button(fault ? "Try again" : "Save the model", "Enter", save, ".primary"),
    ),
  ];
}

function whileSaving() {
  const steps = {
    embedding: "Embed the images",
    fitting: "Fit and save the model",
    reporting: "Write the report",
  };
  const now = Math.max(0, Object.keys(steps).indexOf(state.finish.stage));
  function step(text, index) {
    if (index < now) return h("li.row", null, h("span.tick", null, "✓"), text);
    if (index === now) return h("li.row", null, h("span.spinner"), text);
    return h("li.row.quiet", null, h("span.tick", null, "·"), text);
  }
  return [
    h("h2", null, "Saving the model"),
    h("ol.steps", { role: "status" }, Object.values(steps).map(step)),
    h("p.quiet", null, "This goes on if you leave the page."),
  ];
}

function afterSaving() {
  const { accuracy, measured, has_report: hasReport } = state.finish;
  return [
    h("h2.row", null, h("span.tick", null, "✓"), "The model is saved"),
    accuracy == null
      ? h("p.quiet", null, "The labels are too few to estimate its accuracy.")
      : h(
          "div",
          null,
          h(
            "p.row.estimate",
            null,
            h("span.figure.number", null, percent(accuracy)),
            h("span.quiet", null, "accuracy"),
          ),
          h("p.quiet.small", null, `${measured}.`),
        ),
    h(
      "dl",
      null,
      line("Folder", h("code", null, state.folder)),
      line("To use it", h("code", null, `${state.commands.predict} IMAGES`)),
      line("To serve it", h("code", null, state.commands.serve)),
      line("To go on", h("code", null, state.commands.label)),
    ),
    !hasReport && h("p.notice.warn", null, "It has no report. To write one, save the model again."),
    h(
      "div.row.wrap.end",
      null,
      button("Save again", null, save, ".plain"),
      h(
        "a.button",
        { href: withToken("/predictions.csv"), download: `${state.name}-predictions.csv` },
        "Download the predictions",
      ),
      hasReport && reportLink("Open the report", ".primary"),
    ),
  ];
}

function update() {
  let draw = beforeSaving;
  if (isServerAway()) draw = whileServerIsAway;
  else if (isRunning()) draw = whileSaving;
  else if (isCurrent()) draw = afterSaving;
  redraw(card, [draw.name, state.finish, state.revision, currentToken()], draw);
}

/** @type {import("./main.js").Screen} */
export const finish = {
  element: h("section.finish.scrolls", { "aria-label": "Finish" }, card),
  update,
  keys: { Enter: () => isCurrent() || save() },
};
