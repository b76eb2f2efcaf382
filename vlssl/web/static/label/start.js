// The first screen of a project without classes: varied pictures, and a field for names.

import { counted, fill, h, number } from "../dom.js";
import { fetchList } from "./answers.js";
import { classForm } from "./class-changes.js";
import { removeClass } from "./class-requests.js";
import { showError } from "./frame.js";
import { MAX_LISTED_CLASSES, button, classBadge, redraw } from "./parts.js";
import { picture } from "./pictures.js";
import { state } from "./store.js";
import { openViewer } from "./viewer.js";

const PICTURES = 24; // in the gallery

const form = classForm("Names, such as cat, dog, fox", begin);
const chips = h("ul.chips", { "aria-label": "Classes" });
const hint = h("span.quiet.small.grow");
const caption = h("span.quiet.grow");
const startButton = button("Start labelling", null, begin, ".primary");
const others = button("Show others", "R", load);
const gallery = h("div.gallery");
const seen = new Set();
let pickedAt = null; // the state's `picked_at` when the pictures were chosen, or null before any

async function begin() {
  if (!(await form.submit())) return;
  if (state.classes.length > 1) location.hash = "next";
  else form.input.focus();
}

async function load() {
  pickedAt = state.picked_at;
  const reply = await fetchList("next").catch(() => null);
  if (!reply) {
    pickedAt = null; // so that the next state tries again
    return;
  }
  const cards = reply.list.map((card) => ({ ...card, fetchedAt: reply.fetchedAt }));
  if (cards.filter((card) => !seen.has(card.id)).length < PICTURES / 2) seen.clear();
  const chosen = cards.filter((card) => !seen.has(card.id)).slice(0, PICTURES);
  for (const card of chosen) seen.add(card.id);
  others.hidden = cards.length <= PICTURES;
  fill(gallery, chosen.map(thumbnail));
}

function thumbnail(image) {
  const enlarge = () => openViewer({ current: () => image });
  return h("button", { title: image.file, onclick: enlarge }, picture(image.id, "small", image.file));
}

function chip({ name, labels }) {
  const remove = () =>
    removeClass(name).then(
      () => form.input.focus(),
      (error) => showError(error.message),
    );
  return h(
    "li",
    null,
    classBadge(name),
    !labels && h("button.plain", { "aria-label": `Remove ${name}`, onclick: remove }, "×"),
  );
}

function hintText(classCount) {
  if (classCount === 0) return "Name at least two.";
  if (classCount === 1) return "Name at least one more.";
  return "You can add, rename and merge classes later.";
}

function update() {
  // Random pictures are shown until the server has made its first choice.
  if (pickedAt === null || (!pickedAt && state.picked_at)) load();
  const count = state.classes.length;
  const listed = state.classes.slice(0, MAX_LISTED_CLASSES).map(({ name, labels }) => ({ name, labels }));
  const unlisted = count - listed.length;
  redraw(chips, [listed, unlisted], () => [
    listed.map(chip),
    unlisted > 0 && h("li.quiet", null, `and ${number(unlisted)} more`),
  ]);
  fill(hint, hintText(count));
  fill(caption, `A look at your ${counted(state.images, "image")}`);
  startButton.disabled = count < 2 && !form.input.value.trim();
}

form.input.oninput = update;

/** @type {import("./main.js").Screen} */
export const start = {
  element: h(
    "section.start.scrolls",
    null,
    h(
      "div.card.stack",
      null,
      h("h2", null, "What do you want to tell apart?"),
      h(
        "p.quiet",
        null,
        "Name the classes in plain words. The model reads the names, and can often guess from them before you label anything.",
      ),
      form.element,
      chips,
      h("div.row", null, hint, startButton),
    ),
    h("div.stack", null, h("div.row", null, caption, others), gallery),
  ),
  enter: () => form.input.focus(),
  update,
  keys: { r: load },
};
