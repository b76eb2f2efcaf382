// The first screen of a project without classes: varied pictures, and a field for names.

import { counted, fill, h } from "../dom.js";
import { get } from "./api.js";
import { classForm, removeClass } from "./class-changes.js";
import { showError } from "./frame.js";
import { button, classBadge, picture, redraw } from "./parts.js";
import { state } from "./store.js";
import { toggleViewer } from "./viewer.js";

const PICTURES = 24; // in the gallery

const form = classForm("Names, such as cat, dog, fox", begin);
const chips = h("ul.chips", { "aria-label": "Classes" });
const hint = h("span.quiet.small.grow");
const caption = h("span.quiet.grow");
const startButton = button("Start labelling", null, begin, ".primary");
const others = button("Show others", "R", () => load());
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
  const cards = await get("next").catch(() => null);
  if (!cards) {
    pickedAt = null; // so that the next state tries again
    return;
  }
  if (cards.filter((card) => !seen.has(card.id)).length < PICTURES / 2) seen.clear();
  const chosen = cards.filter((card) => !seen.has(card.id)).slice(0, PICTURES);
  for (const card of chosen) seen.add(card.id);
  others.hidden = cards.length <= PICTURES;
  fill(
    gallery,
    chosen.map(({ id, file }) =>
      h("button", { title: file, onclick: () => toggleViewer(() => id) }, picture(id, "small", file)),
    ),
  );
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
  redraw(
    chips,
    state.classes.map(({ name, labels }) => [name, labels]),
    () => state.classes.map(chip),
  );
  fill(hint, hintText(count));
  fill(caption, `A look at your ${counted(state.images, "image")}`);
  startButton.disabled = count < 2 && !form.input.value.trim();
}

form.input.oninput = update;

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
  keys: { r: () => load() },
};
