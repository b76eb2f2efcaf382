// Next: one image at a time, one key a label.

import { counted, fill, h, percent } from "../dom.js";
import { NONE, SKIP, acts, give, inWords, ofClass, undo } from "./answers.js";
import { DIGITS, address, button, className, digitKeys, empty, isShown, key, picture, redraw, waitingFor } from "./parts.js";
import { pickClass } from "./picker.js";
import { advance, cards, exhausted, pictureOf, putBack, refill, retryPictures } from "./queue.js";
import { classNames, state, unreachable } from "./store.js";
import { toggleViewer } from "./viewer.js";

const RECENT = 10;
const larger = () => toggleViewer(() => cards?.[0]?.id);
const stage = h("div.stage", { onclick: larger }), caption = h("div.row.caption"), recent = h("div.recent");
const choices = h("div.choices"), hint = h("p.quiet.small"), nothing = h("div.nothing");
const undoButton = button("Undo", "Z", undo);
const desk = h("div.desk", null,
  h("div.card.view", null, stage, caption),
  h("div.answers", null, choices, hint,
    h("div.others", null,
      button("Find or add a class", "/", search), button("None of these", "X", () => answer(NONE)),
      button("Skip", "S", () => answer(SKIP)), undoButton)),
  recent);
let wasCutOff = false;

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
  if (cards?.length) label(await pickClass("Find or add a class", { likely: cards[0].guesses.map((guess) => guess.name) }));
}

function choice(card, name, place) {
  const confidence = card.guesses.find((guess) => guess.name === name)?.confidence, isGuess = card.guesses[0]?.name === name;
  return h(`button.choice${isGuess ? ".guess" : ""}`, { onclick: () => label(name), "aria-keyshortcuts": DIGITS[place] },
    h("span.share", { style: { width: percent(confidence ?? 0) } }),
    key(DIGITS[place]), className(name),
    isGuess && key("Enter"), confidence >= 0.005 && h("span.number.small.quiet", null, percent(confidence)));
}

function hintText(card) {
  const many = state.classes.length > DIGITS.length, all = counted(state.classes.length, "class");
  if (card.outsider) return h("span.outsider", null, "This looks like none of the classes.");
  if (card.guesses.length) return many ? `The likeliest of ${all}.` : "";
  return state.waiting ?? (state.fault ? "" : "Guesses will appear once the model has seen this image.");
}

function drawRecent() {
  const last = acts.filter((act) => act.length === 1).slice(-RECENT).reverse().map(([own]) => own);
  const drawn = new Map([...recent.querySelectorAll(".picture")].map((frame) => [frame.dataset.id, frame]));
  const take = (id) => [drawn.get(id) ?? picture(id, "medium"), drawn.delete(id)][0];
  redraw(recent, last.map(({ image, mark }) => [image.id, mark]), () => last.length
    ? last.map(({ image, mark }) => h("figure", { title: inWords(mark) }, take(image.id), h("figcaption.clip", null, inWords(mark))))
    : h("p.quiet.small", null, "Choose a class, or press its number. Your last answers will show here."));
}

function whenEmpty() {
  if (unreachable) return empty("No more images at hand", "More will come when the server is back.");
  if (!cards || !exhausted) return waitingFor("Choosing the next images.");
  return empty("Every image has an answer", "Look over the model’s doubts, or finish to save the model.",
    h("div.row.wrap", null,
      state.skipped > 0 && h("a.button", { href: address("class", { kind: "skip" }) }, `See the ${state.skipped} skipped`),
      h("a.button", { href: "#doubts" }, "Doubts", key("D")), h("a.button.primary", { href: "#finish" }, "Finish", key("F"))));
}

function update(undone) {
  if (undone?.length === 1 && undone[0].was.kind === "open" && undone[0].image.guesses) putBack(undone[0].image);
  if (wasCutOff && !unreachable) retryPictures();
  wasCutOff = Boolean(unreachable);
  refill(update);
  const card = cards?.[0];
  [desk.hidden, nothing.hidden] = [!card, Boolean(card)];
  if (!card) return redraw(nothing, [wasCutOff, !cards, exhausted, state.skipped], whenEmpty);
  if (stage.firstChild !== pictureOf(card)) fill(stage, pictureOf(card));
  redraw(caption, [card.file, card.mark], () => [
    h("span.quiet.small.clip.grow", { title: card.file }, card.file),
    card.mark.kind !== "open" && h("span.notice.warn.small.clip", null, `Answered elsewhere: ${inWords(card.mark)}`),
    button("Larger", "Space", larger, ".plain.small"),
  ]);
  redraw(choices, [card.id, card.guesses, offered(card)], () => offered(card).map((name, place) => choice(card, name, place)));
  fill(hint, hintText(card));
  undoButton.disabled = !acts.length;
  drawRecent();
}

export const next = {
  element: h("section.next", { "aria-label": "Next" }, desk, nothing),
  enter: () => refill(update, true),
  update,
  keys: {
    ...digitKeys((place) => cards?.length && label(offered(cards[0])[place])),
    Enter: () => label(cards?.[0]?.guesses[0]?.name),
    x: () => answer(NONE), s: () => answer(SKIP), "/": search, " ": larger,
  },
};
