// What surrounds every screen: the header, the bar of the embedding, notices and the toast.

import { bar, counted, fill, h, number, percent, set } from "../dom.js";
import { post } from "./api.js";
import { stuck, unsaved } from "./outbox.js";
import { button, redraw } from "./parts.js";
import { refresh, state, unreachable } from "./store.js";

const part = (id) => document.getElementById(id);
let refusal = null, toastTimer;

/** A message that goes by itself. With `quietly` it is only for screen readers. */
export function toast(text, { undo, quietly } = {}) {
  const message = h("span.clip", null, text);
  fill(part("toast"), quietly ? h("span.unseen", null, text) : h("div.row", null, message, undo && button("Undo", "Z", undo, ".plain")));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(part("toast")), 5000);
}

/** A message that stays until it is dismissed. */
export function complain(text) {
  refusal = text;
  drawNotices();
}

export function drawSaved() {
  const count = unsaved();
  const [kind, text] = !count ? ["good", "✓ Saved"] : stuck ? ["bad", `${number(count)} not saved yet`] : ["quiet", "Saving…"];
  redraw(set(part("saved"), { class: `small ${kind}` }), text, () => text);
  drawNotices();
}

function drawNotices() {
  const cut = unreachable ?? stuck, fault = !unreachable && state?.fault;
  const notice = (kind, text, action) => h(`div.notice.row.${kind}`, null, h("span.grow", null, text), action);
  const retry = () => post("retry").then(refresh, (error) => complain(error.message));
  redraw(part("notices"), [cut?.message, fault, refusal], () => [
    cut && notice("warn", [
      cut.message, " ",
      !cut.status && ["Start it again with ", h("code", null, state?.commands.label ?? "vlssl label"), ". "],
      "This browser keeps your answers until they can be saved.",
    ]),
    fault && notice("bad", `${fault} Your labels are still being saved.`, button("Try again", null, retry)),
    refusal && notice("bad", refusal, button("Dismiss", null, () => complain(null))),
  ]);
}

function timeLeft(seconds) {
  if (seconds == null) return "";
  if (seconds < 60) return ", under a minute left";
  return `, about ${seconds < 5400 ? counted(Math.round(seconds / 60), "minute") : `${(seconds / 3600).toFixed(1)} hours`} left`;
}

function drawEmbedding() {
  const own = state.fault || unreachable ? null : state.embedding;
  part("embedding").hidden = !own;
  redraw(part("embedding"), own, () => own && [
    h("span.spinner"),
    h("span.number", null, own.loading ? "Loading the encoders. The first time, they are downloaded." : `Embedded ${number(own.done)} of ${counted(state.images, "image")}${timeLeft(own.seconds_left)}`),
    set(bar(own.done / state.images), { role: "progressbar", "aria-label": "Embedding", "aria-valuenow": Math.round((100 * own.done) / state.images) }),
    h("span.quiet.clip", null, "You can go on meanwhile."),
  ]);
}

function drawCount(id, text) {
  fill(part(id), text || null).hidden = !text;
}

export function drawFrame(screen) {
  if (!state) return drawNotices();
  drawSaved();
  document.title = `${state.name} · vlssl`;
  fill(part("name"), state.name);
  document.body.dataset.screen = screen;
  part("tabs").hidden = part("finish").hidden = part("progress").hidden = screen === "start";
  for (const link of part("tabs").children) set(link, { "aria-current": link.hash === `#${screen}` ? "page" : null });
  drawCount("doubt-count", state.doubts && number(state.doubts));
  drawCount("accuracy", state.estimate && percent(state.estimate.accuracy));
  drawEmbedding();
}
