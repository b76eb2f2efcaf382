// What surrounds every screen and the larger view: the header, the notices and the status bar.
// None of it lies over anything else, so it is always in sight and covers no button.

import { bar, counted, fill, h, number, percent, set } from "../dom.js";
import { post } from "./api.js";
import { sendError, unsaved } from "./outbox.js";
import { button, redraw } from "./parts.js";
import { refresh, state, connectionError } from "./store.js";

const MOST_MINUTES = 90; // a longer wait is given in hours

const byId = (id) => document.getElementById(id);
let errorMessage = null;
let lastMessage = "";

/** Says in the status bar what the last press did. A new element each time lets a repeated text flash too. */
export function tell(text) {
  lastMessage = text;
  fill(byId("message"), h("span", null, text));
}

/** Adds a sentence to what the status bar says. */
export function addRemark(text) {
  fill(byId("message"), h("span", null, `${lastMessage} ${text}`));
}

/** Shows a notice until it is dismissed. */
export function showError(text) {
  errorMessage = text;
  drawNotices();
}

function savedStatus() {
  const count = unsaved();
  if (!count) return { kind: "good", text: "✓ Saved" };
  if (sendError ?? connectionError) return { kind: "bad", text: `${number(count)} not saved yet` };
  return { kind: "quiet", text: "Saving…" };
}

/** Shows whether every answer is on disk, and if not, why. */
export function drawSaved() {
  const { kind, text } = savedStatus();
  redraw(set(byId("saved"), { class: `small ${kind}` }), text, () => text);
  drawNotices();
}

function notice(kind, content, action) {
  return h(`div.notice.row.${kind}`, null, h("span.grow", null, content), action);
}

function outageNotice(outage) {
  const command = h("code", null, state?.commands.label ?? "vlssl label");
  let cure = [];
  if (outage.isOverdue) cure = ["It may be busy or paused. If you have to restart it, run ", command, ". "];
  else if (!outage.status) cure = ["Run ", command, " and open the address that it prints. "];
  return notice("warn", [
    outage.message,
    " ",
    ...cure,
    "This browser keeps your answers until they are saved.",
  ]);
}

function faultNotice(fault) {
  const retry = () => post("retry").then(refresh, (error) => showError(error.message));
  return notice("bad", `${fault} Your labels are still being saved.`, button("Try again", null, retry));
}

function drawNotices() {
  const outage = connectionError ?? sendError;
  const fault = !connectionError && state?.fault;
  const dismiss = () => showError(null);
  redraw(byId("notices"), [outage?.message, outage?.isOverdue, fault, errorMessage], () => [
    outage && outageNotice(outage),
    fault && faultNotice(fault),
    errorMessage && notice("bad", errorMessage, button("Dismiss", null, dismiss)),
  ]);
}

/** The end of a sentence, as in ", about 5 minutes left". It is empty if the time is not known. */
export function timeLeft(seconds) {
  if (seconds == null) return "";
  if (seconds < 60) return ", under a minute left";
  const minutes = seconds / 60;
  if (minutes < MOST_MINUTES) return `, about ${counted(Math.round(minutes), "minute")} left`;
  return `, about ${(minutes / 60).toFixed(1)} hours left`;
}

function embeddingLine({ loading, done, total, seconds_left: secondsLeft }) {
  const share = done / (total || 1);
  const text = loading
    ? "Loading the encoders. The first time, they are downloaded."
    : `Embedded ${number(done)} of ${counted(total, "image")}${timeLeft(secondsLeft)}.`;
  return [
    h("span.spinner"),
    h("span.number", null, text),
    set(bar(share), {
      role: "progressbar",
      "aria-label": "Embedding",
      "aria-valuenow": Math.round(100 * share),
    }),
    h("span.quiet.aside", null, "You can go on meanwhile."),
  ];
}

function drawEmbedding() {
  const embedding = state.fault || connectionError ? null : state.embedding;
  byId("embedding").hidden = !embedding;
  redraw(byId("embedding"), embedding, () => embedding && embeddingLine(embedding));
}

function drawCount(id, text) {
  fill(byId(id), text || null).hidden = !text;
}

/** Draws all of the frame, around the screen with this name. */
export function drawFrame(screen) {
  if (!state) return drawNotices();
  drawSaved();
  document.title = `${state.name} · vlssl`;
  fill(byId("name"), state.name);
  document.body.dataset.screen = screen;
  for (const id of ["tabs", "finish", "progress"]) byId(id).hidden = screen === "start";
  for (const link of byId("tabs").children) {
    const isOpen = link.hash === `#${screen}`;
    if (isOpen && !link.ariaCurrent) link.scrollIntoView({ block: "nearest", inline: "center" });
    set(link, { "aria-current": isOpen ? "page" : null });
  }
  drawCount("doubt-count", state.label_errors && number(state.label_errors));
  drawCount("accuracy", state.estimate && `${percent(state.estimate.accuracy)}${state.shifted ? "*" : ""}`);
  drawEmbedding();
}
