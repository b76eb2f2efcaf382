// Next: one image at a time, one key a label.

import { counted, fill, h, number } from "../dom.js";
import { answerPanel, offeredClasses } from "./answer-panel.js";
import { currentMark, undoStack } from "./answers.js";
import { inWords } from "./marks.js";
import { DIGITS, address, button, empty, key, redraw, waitingFor, wholeName } from "./parts.js";
import { picture } from "./pictures.js";
import { frameOf, isExhausted, putBack, queue, refill, remove, restart } from "./queue.js";
import { connectionError, state } from "./store.js";
import { openViewer } from "./viewer.js";

const RECENT = 10; // how many of the last answers are shown

const onShow = () => queue?.[0];
const enlarge = () => openViewer({ current: onShow, moveOn, canPassOver: true });

const stage = h("div.stage", { onclick: enlarge });
const caption = h("div.row.caption");
const hint = h("p.quiet.small.hint");
const panel = answerPanel(hint);
const recent = h("div.recent");
const desk = h("div.desk", null, h("div.card.view", null, stage, caption), panel.element, recent);
const nothing = h("div.nothing");

function moveOn([image]) {
  remove(image);
}

/** @returns {import("./target.js").Target | null} */
function target() {
  const image = onShow();
  if (!image) return null;
  return { images: [image], element: stage, numbered: offeredClasses(image), moveOn, canPassOver: true };
}

function hintText(image) {
  if (image.outsider) return h("span.outsider", null, "This looks like none of the classes.");
  if (image.guesses.length) {
    const hasMore = state.classes.length > DIGITS.length;
    return hasMore ? `These are the likeliest of ${counted(state.classes.length, "class")}.` : null;
  }
  if (state.fault) return null;
  return state.waiting ?? "Guesses will appear once the model has seen this image.";
}

function drawCaption(image) {
  const mark = currentMark(image);
  redraw(caption, [image.file, mark], () => [
    mark.kind === "open"
      ? h("span.quiet.small.clip.grow", { title: image.file }, image.file)
      : h("span.notice.warn.small.grow", null, "Answered elsewhere: ", wholeName(inWords(mark))),
    button("Larger", "Space", enlarge, ".plain.small"),
  ]);
}

/** The images that were last answered one by one, the latest first. */
function recentImages() {
  const images = new Map();
  for (const { action } of undoStack.slice(-RECENT).reverse()) {
    const [{ image }] = action;
    if (action.length === 1 && !image.auditClasses && !images.has(image.id)) images.set(image.id, image);
  }
  return [...images.values()];
}

function drawRecent() {
  const images = recentImages();
  const drawn = new Map([...recent.querySelectorAll(".picture")].map((frame) => [frame.dataset.id, frame]));
  const thumbnail = (image) =>
    h(
      "button.plain",
      { title: "Enlarge or correct", onclick: () => openViewer({ current: () => image }) },
      drawn.get(image.id) ?? picture(image.id, "medium", image.file),
      h("bdi", null, inWords(currentMark(image))),
    );
  const advice = h("p.quiet.small", null, "Your last answers will show here. Click one to correct it.");
  const contents = images.map((image) => [image.id, currentMark(image)]);
  redraw(recent, contents, () => (images.length ? images.map(thumbnail) : advice));
}

function whenEmpty() {
  if (connectionError) return empty("No more images at hand", "More will come when the server is back.");
  if (!queue || !isExhausted) return waitingFor("Choosing the next images.");
  const links = [
    state.skipped > 0 &&
      h("a.button", { href: address("class", { kind: "skip" }) }, `See the ${number(state.skipped)} skipped`),
    h("a.button", { href: "#doubts" }, "Doubts", key("D")),
    h("a.button.primary", { href: "#finish" }, "Finish", key("F")),
  ];
  const advice = "Look over the model’s doubts, or finish to save the model.";
  if (state.held) {
    const toAudit = h("a.button.primary", { href: "#audit" }, "Audit", key("U"));
    return empty(
      "Only an audit’s images are left",
      `It holds ${counted(state.held, "image")} until you release it.`,
      toAudit,
    );
  }
  return empty("Every image has an answer", advice, h("div.row.wrap", null, links));
}

function update(undone) {
  const [restored] = undone ?? [];
  if (restored?.image.isFromQueue && restored.was.kind === "open") putBack(restored.image);
  refill(update);
  const image = onShow();
  desk.hidden = !image;
  nothing.hidden = Boolean(image);
  if (!image) {
    redraw(nothing, [Boolean(connectionError), !queue, isExhausted, state.skipped, state.held], whenEmpty);
    return;
  }
  if (stage.firstChild !== frameOf(image)) fill(stage, frameOf(image));
  drawCaption(image);
  fill(hint, hintText(image));
  panel.draw(target());
  drawRecent();
}

/** @type {import("./main.js").Screen} */
export const next = {
  element: h("section.next", { "aria-label": "Next" }, desk, nothing),
  enter: restart,
  update,
  target,
  keys: { " ": enlarge },
};
