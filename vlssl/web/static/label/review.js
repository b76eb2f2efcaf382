// Doubts: likely label errors, and the pairs of classes that the model confuses.
// Every image in either part has the same card, and one cursor runs through them all.

import { clamp, counted, h } from "../dom.js";
import { currentMark, fetchList, laterAnswer } from "./answers.js";
import { mergeClass } from "./class-changes.js";
import { ofClass, sameMark } from "./marks.js";
import { allSent } from "./outbox.js";
import {
  address,
  button,
  classBadge,
  empty,
  key,
  numberedClasses,
  redraw,
  waitingFor,
  whyUnchecked,
} from "./parts.js";
import { picture } from "./pictures.js";
import { classNames, state } from "./store.js";
import { confirmGuess, keepLabel, searchClass } from "./target.js";
import { openViewer } from "./viewer.js";

const content = h("div.stack");
const reload = button("New doubts", "R", load, ".fresh");
let loaded = null; // the server's review, and the state at which it was fetched
let latestRequest = null; // while one is under way
let unsettled = []; // the images that still have a card, in order
let cursor = 0;

const enlarge = () => openViewer({ current: () => unsettled[cursor], step });

/** @returns {import("./target.js").Target | null} */
function target() {
  const image = unsettled[cursor];
  return image ? { images: [image], element: content, numbered: numberedClasses() } : null;
}

/** A `Disagreement` of schema.py as a `ShownImage`. It keeps its frame, so that a redraw loads nothing. */
function asImage({ id, file, label, likelier }, fetchedAt) {
  const guesses = [{ name: likelier }];
  const frame = picture(id, "small", file);
  return { id, file, mark: ofClass(label), fetchedAt, guesses, isDisputed: true, frame };
}

async function load() {
  const request = Symbol();
  latestRequest = request;
  const validatedAt = state.validated_at;
  const names = classNames().join("\n");
  const reply = await fetchList("review").catch(() => null);
  if (request !== latestRequest) return;
  latestRequest = null;
  if (!reply) return; // the next state tries again
  const asImages = (disagreements) => disagreements.map((entry) => asImage(entry, reply.fetchedAt));
  const labelErrors = asImages(reply.list.label_errors);
  const pairs = reply.list.confused_pairs.map((pair) => ({ ...pair, examples: asImages(pair.examples) }));
  const images = [...labelErrors, ...pairs.flatMap((pair) => pair.examples)];
  loaded = { labelErrors, pairs, images, validatedAt, names, fetchedAt: reply.fetchedAt };
  cursor = 0;
  update();
}

function isUnsettled(image) {
  return !laterAnswer(image)?.checked && sameMark(currentMark(image), image.mark);
}

function moveTo(index) {
  cursor = index;
  update();
  content.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
}

function step(by) {
  moveTo(cursor + by);
}

function card(image) {
  const index = unsettled.indexOf(image);
  /** A handler that gives an answer to this card's image, wherever the cursor was. */
  const forThisImage = (giveAnswer) => () => {
    cursor = index;
    update();
    giveAnswer({ ...target(), isChosen: true });
  };
  function verdict(verb, name, shortcut, giveAnswer) {
    const words = [h("span.quiet.small", null, key(shortcut), verb), classBadge(name)];
    return button(words, null, forThisImage(giveAnswer), ".verdict");
  }
  const look = () => {
    moveTo(index);
    enlarge();
  };
  return h(
    index === cursor ? "article.card.doubt.cursor" : "article.card.doubt",
    { "aria-label": image.file },
    h("button.look", { onclick: look, title: "Larger view" }, image.frame),
    verdict("Keep", image.mark.name, "K", keepLabel),
    verdict("Change to", image.guesses[0].name, "Enter", confirmGuess),
    h(
      "div.row",
      null,
      h("span.quiet.small.clip.grow", { title: image.file }, image.file),
      button("Other class", "/", forThisImage(searchClass), ".plain.small"),
    ),
  );
}

function cards(images) {
  const left = images.filter(isUnsettled);
  return left.length > 0 && h("div.doubts", null, left.map(card));
}

function pairSection({ first, second, mistakes, examples }) {
  const closeCalls = address("class", { kind: "between", name: first, other: second });
  const title = h(
    "div.grow",
    null,
    h("h3.row.wrap", null, classBadge(first), h("span.quiet", null, "and"), classBadge(second)),
    h("p.quiet.small", null, `The model takes ${counted(mistakes, "labelled image")} for the other class.`),
  );
  const links = h(
    "div.row",
    null,
    h("a.button", { href: closeCalls }, "Label the close calls"),
    button("Merge…", null, () => mergeClass(second, first)),
  );
  return h("div.pair.stack", null, h("div.row.wrap", null, title, links), cards(examples));
}

function withoutDoubts() {
  if (state.estimate) {
    return empty("No doubts", "The model disputes none of your labels, and confuses no classes on them.");
  }
  const { busy, text } = whyUnchecked();
  if (busy) return waitingFor(text);
  const link = h("a.button", { href: "#next" }, "Label some images", key("N"));
  return empty("Nothing to check yet", `Each label is checked against the others. ${text}`, link);
}

function draw() {
  if (!loaded) return waitingFor("Loading the doubts.");
  if (!unsettled.length && !loaded.pairs.length) return withoutDoubts();
  const aboutLabels = loaded.labelErrors.some(isUnsettled)
    ? "Going by your other labels, the model would have chosen another class. You decide."
    : "The model finds no label clearly wrong.";
  const aboutPairs = loaded.pairs.length
    ? "Check these labels too. More labels where two classes meet help most. If they are one class, merge them."
    : "The model confuses no classes on your labels.";
  return [
    h("div.row", null, h("h2.grow", null, "Disputed labels"), reload),
    h("p.quiet", null, aboutLabels),
    cards(loaded.labelErrors),
    h("h2.apart", null, "Confused pairs"),
    h("p.quiet", null, aboutPairs),
    loaded.pairs.map(pairSection),
  ];
}

/** Puts the cursor on an image whose answer was undone. One that has no card has to be fetched. */
function showRestored([{ image }]) {
  const index = unsettled.findIndex(({ id }) => id === image.id);
  if (index >= 0) moveTo(index);
  else if (image.isDisputed) allSent().then(load);
}

function update(undone) {
  unsettled = loaded?.images.filter(isUnsettled) ?? [];
  cursor = clamp(cursor, 0, unsettled.length - 1);
  // Cards that the user is looking at change only on request, or with the names that they show.
  const isStale = loaded?.validatedAt !== state.validated_at;
  const needsLoad = !loaded || (isStale && !unsettled.length) || loaded.names !== classNames().join("\n");
  if (needsLoad && !latestRequest) load();
  const ids = unsettled.map(({ id }) => id);
  reload.classList.toggle("invisible", !isStale); // no redraw, which would replace a button under the finger
  redraw(content, [loaded?.fetchedAt, ids, cursor, !state.estimate && whyUnchecked()], draw);
  if (undone) showRestored(undone);
}

function enter() {
  loaded = null;
  load();
}

/** @type {import("./main.js").Screen} */
export const review = {
  element: h("section.review.scrolls", { "aria-label": "Doubts" }, content),
  enter,
  update,
  target,
  keys: { ArrowLeft: () => step(-1), ArrowRight: () => step(1), " ": enlarge, r: load },
};
