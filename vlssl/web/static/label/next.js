// Next: one image at a time, one key a label.

import { counted, fill, h, percent } from "../dom.js";
import { NONE, SKIP, undoStack, give, inWords, ofClass, undo } from "./answers.js";
import {
  DIGITS,
  address,
  button,
  classBadge,
  digitKeys,
  empty,
  isShown,
  key,
  picture,
  redraw,
  waitingFor,
} from "./parts.js";
import { pickClass } from "./picker.js";
import { advance, cards, exhausted, pictureOf, putBack, refill, retryPictures } from "./queue.js";
import { classNames, state, connectionError } from "./store.js";
import { toggleViewer } from "./viewer.js";

const RECENT = 10; // how many of the last answers are shown
const MIN_SHOWN_CONFIDENCE = 0.005; // anything less would read as 0%

const enlarge = () => toggleViewer(() => cards?.[0]?.id);
const stage = h("div.stage", { onclick: enlarge });
const caption = h("div.row.caption");
const recent = h("div.recent");
const choices = h("div.choices");
const hint = h("p.quiet.small");
const nothing = h("div.nothing");
const undoButton = button("Undo", "Z", undo);
const desk = h(
  "div.desk",
  null,
  h("div.card.view", null, stage, caption),
  h(
    "div.answers",
    null,
    choices,
    hint,
    h(
      "div.others",
      null,
      button("Find or add a class", "/", search),
      button("None of these", "X", () => answer(NONE)),
      button("Skip", "S", () => answer(SKIP)),
      undoButton,
    ),
  ),
  recent,
);
let wasDisconnected = false;

/** Up to ten classes keep their keys. Of more, each image offers its likeliest. */
function offered(card) {
  const names = classNames();
  if (names.length <= DIGITS.length) return names;
  return [...new Set([...card.guesses.map((guess) => guess.name), ...names])].slice(0, DIGITS.length - 1);
}

function answer(mark) {
  const card = cards?.[0];
  if (!card || (mark !== SKIP && !isShown(pictureOf(card)))) return; // nobody labels what they have not seen
  advance();
  give([{ image: card, mark, was: card.mark }], { quietly: true });
}

const label = (name) => name != null && answer(ofClass(name));

async function search() {
  if (cards?.length) {
    label(await pickClass("Find or add a class", { likely: cards[0].guesses.map((guess) => guess.name) }));
  }
}

function choice(card, name, index) {
  const confidence = card.guesses.find((guess) => guess.name === name)?.confidence;
  const isGuess = card.guesses[0]?.name === name;
  return h(
    `button.choice${isGuess ? ".guess" : ""}`,
    { onclick: () => label(name), "aria-keyshortcuts": DIGITS[index] },
    h("span.share", { style: { width: percent(confidence ?? 0) } }),
    key(DIGITS[index]),
    classBadge(name),
    isGuess && key("Enter"),
    confidence >= MIN_SHOWN_CONFIDENCE && h("span.number.small.quiet", null, percent(confidence)),
  );
}

function hintText(card) {
  const many = state.classes.length > DIGITS.length;
  const all = counted(state.classes.length, "class");
  if (card.outsider) return h("span.outsider", null, "This looks like none of the classes.");
  if (card.guesses.length) return many ? `The likeliest of ${all}.` : "";
  return state.waiting ?? (state.fault ? "" : "Guesses will appear once the model has seen this image.");
}

function drawRecent() {
  const last = undoStack
    .filter((action) => action.length === 1)
    .slice(-RECENT)
    .reverse()
    .map(([entry]) => entry);
  const drawn = new Map([...recent.querySelectorAll(".picture")].map((frame) => [frame.dataset.id, frame]));
  // A picture that is drawn already is reused, but only once, since an image may be in the list twice.
  function take(id) {
    const frame = drawn.get(id) ?? picture(id, "medium");
    drawn.delete(id);
    return frame;
  }
  redraw(
    recent,
    last.map(({ image, mark }) => [image.id, mark]),
    () =>
      last.length
        ? last.map(({ image, mark }) =>
            h("figure", { title: inWords(mark) }, take(image.id), h("figcaption.clip", null, inWords(mark))),
          )
        : h("p.quiet.small", null, "Choose a class, or press its number. Your last answers will show here."),
  );
}

function whenEmpty() {
  if (connectionError) return empty("No more images at hand", "More will come when the server is back.");
  if (!cards || !exhausted) return waitingFor("Choosing the next images.");
  return empty(
    "Every image has an answer",
    "Look over the model’s doubts, or finish to save the model.",
    h(
      "div.row.wrap",
      null,
      state.skipped > 0 &&
        h("a.button", { href: address("class", { kind: "skip" }) }, `See the ${state.skipped} skipped`),
      h("a.button", { href: "#doubts" }, "Doubts", key("D")),
      h("a.button.primary", { href: "#finish" }, "Finish", key("F")),
    ),
  );
}

function update(undone) {
  const restored = undone?.length === 1 ? undone[0] : null;
  if (restored?.was.kind === "open" && restored.image.guesses) putBack(restored.image);
  if (wasDisconnected && !connectionError) retryPictures();
  wasDisconnected = Boolean(connectionError);
  refill(update);
  const card = cards?.[0];
  desk.hidden = !card;
  nothing.hidden = Boolean(card);
  if (!card) return redraw(nothing, [wasDisconnected, !cards, exhausted, state.skipped], whenEmpty);
  if (stage.firstChild !== pictureOf(card)) fill(stage, pictureOf(card));
  redraw(caption, [card.file, card.mark], () => [
    h("span.quiet.small.clip.grow", { title: card.file }, card.file),
    card.mark.kind !== "open" &&
      h("span.notice.warn.small.clip", null, `Answered elsewhere: ${inWords(card.mark)}`),
    button("Larger", "Space", enlarge, ".plain.small"),
  ]);
  redraw(choices, [card.id, card.guesses, offered(card)], () =>
    offered(card).map((name, index) => choice(card, name, index)),
  );
  fill(hint, hintText(card));
  undoButton.disabled = !undoStack.length;
  drawRecent();
}

export const next = {
  element: h("section.next", { "aria-label": "Next" }, desk, nothing),
  enter: () => refill(update, true),
  update,
  keys: {
    ...digitKeys((index) => cards?.length && label(offered(cards[0])[index])),
    Enter: () => label(cards?.[0]?.guesses[0]?.name),
    x: () => answer(NONE),
    s: () => answer(SKIP),
    "/": search,
    " ": enlarge,
  },
};
