// What surrounds every screen: the header, the bar of the embedding, notices and the toast.

import { bar, counted, fill, h, number, percent, set } from "../dom.js";
import { post } from "./api.js";
import { sendError, unsaved } from "./outbox.js";
import { button, redraw } from "./parts.js";
import { refresh, state, connectionError } from "./store.js";

const TOAST_MS = 5000;
const MOST_MINUTES = 90; // a longer wait is given in hours

const byId = (id) => document.getElementById(id);
let errorMessage = null;
let toastTimer;

/** A message that goes by itself. With `quietly` it is only for screen readers. */
export function toast(text, { undo, quietly } = {}) {
  const message = h("span.clip", null, text);
  fill(
    byId("toast"),
    quietly
      ? h("span.unseen", null, text)
      : h("div.row", null, message, undo && button("Undo", "Z", undo, ".plain")),
  );
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(byId("toast")), TOAST_MS);
}

/** A message that stays until it is dismissed. */
export function showError(text) {
  errorMessage = text;
  drawNotices();
}

function savedStatus() {
  const count = unsaved();
  if (!count) return { kind: "good", text: "✓ Saved" };
  if (sendError) return { kind: "bad", text: `${number(count)} not saved yet` };
  return { kind: "quiet", text: "Saving…" };
}

export function drawSaved() {
  const { kind, text } = savedStatus();
  redraw(set(byId("saved"), { class: `small ${kind}` }), text, () => text);
  drawNotices();
}

function drawNotices() {
  const outage = connectionError ?? sendError;
  const fault = !connectionError && state?.fault;
  const notice = (kind, text, action) =>
    h(`div.notice.row.${kind}`, null, h("span.grow", null, text), action);
  const retry = () => post("retry").then(refresh, (error) => showError(error.message));
  redraw(byId("notices"), [outage?.message, fault, errorMessage], () => [
    outage &&
      notice("warn", [
        outage.message,
        " ",
        !outage.status && [
          "Start it again with ",
          h("code", null, state?.commands.label ?? "vlssl label"),
          ". ",
        ],
        "This browser keeps your answers until they can be saved.",
      ]),
    fault && notice("bad", `${fault} Your labels are still being saved.`, button("Try again", null, retry)),
    errorMessage &&
      notice(
        "bad",
        errorMessage,
        button("Dismiss", null, () => showError(null)),
      ),
  ]);
}

function timeLeft(seconds) {
  if (seconds == null) return "";
  if (seconds < 60) return ", under a minute left";
  const minutes = seconds / 60;
  if (minutes < MOST_MINUTES) return `, about ${counted(Math.round(minutes), "minute")} left`;
  return `, about ${(minutes / 60).toFixed(1)} hours left`;
}

function drawEmbedding() {
  const embedding = state.fault || connectionError ? null : state.embedding;
  byId("embedding").hidden = !embedding;
  redraw(
    byId("embedding"),
    embedding,
    () =>
      embedding && [
        h("span.spinner"),
        h(
          "span.number",
          null,
          embedding.loading
            ? "Loading the encoders. The first time, they are downloaded."
            : `Embedded ${number(embedding.done)} of ${counted(state.images, "image")}${timeLeft(embedding.seconds_left)}`,
        ),
        set(bar(embedding.done / state.images), {
          role: "progressbar",
          "aria-label": "Embedding",
          "aria-valuenow": Math.round((100 * embedding.done) / state.images),
        }),
        h("span.quiet.clip", null, "You can go on meanwhile."),
      ],
  );
}

function drawCount(id, text) {
  fill(byId(id), text || null).hidden = !text;
}

export function drawFrame(screen) {
  if (!state) return drawNotices();
  drawSaved();
  document.title = `${state.name} · vlssl`;
  fill(byId("name"), state.name);
  document.body.dataset.screen = screen;
  for (const id of ["tabs", "finish", "progress"]) byId(id).hidden = screen === "start";
  for (const link of byId("tabs").children) {
    set(link, { "aria-current": link.hash === `#${screen}` ? "page" : null });
  }
  drawCount("doubt-count", state.label_errors && number(state.label_errors));
  drawCount("accuracy", state.estimate && percent(state.estimate.accuracy));
  drawEmbedding();
}
