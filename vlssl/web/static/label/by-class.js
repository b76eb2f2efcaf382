// By class: a subset of images in a grid, to confirm or correct many at once.

import { bar, h, percent } from "../dom.js";
import { currentMark, fetchList } from "./answers.js";
import { enlargeIn, keysOf, selectButton, targetIn } from "./grid-answers.js";
import { Grid } from "./grid.js";
import { NONE, isLabel, proposedMark, sameMark } from "./marks.js";
import { allSent } from "./outbox.js";
import {
  address,
  answerButton,
  button,
  classBadge,
  empty,
  isLongName,
  noGuesses,
  numberedClasses,
  redraw,
  waitingFor,
  wholeName,
} from "./parts.js";
import { pickClass } from "./picker.js";
import { withScrollCue } from "./scroll-cue.js";
import { searchFor } from "./search-query.js";
import { classIndex, classNames, state } from "./store.js";
import * as subsets from "./subsets.js";
import { clearAnswer, confirmGuess, markAsNone, searchClass } from "./target.js";

/** @type {import("./subsets.js").Subset} */
let subset = {};
let loaded = null; // the subset's images, and the state at which they were fetched
let latestRequest = null; // while one is under way

const grid = new Grid({ describe, caption, onChange: drawActions, onEnlarge: () => enlargeIn(grid) });
const list = h("nav.subsets", { "aria-label": "Classes" });
const heading = h("div.row.wrap.heading");
const actions = h("div.row.wrap.actions");
const nothing = h("div.nothing");

const holdsGuesses = () => subsets.markOf(subset).kind === "open";
const holdsLabels = () => isLabel(subsets.markOf(subset));

function describe(image) {
  return { proposed: proposedMark(image), confidence: image.guesses[0]?.confidence };
}

function caption({ proposed, confidence }) {
  if (holdsLabels()) return h("span.quiet", null, "Labelled");
  if (!proposed) return h("span.quiet", null, "No guess");
  if (proposed === NONE) return h("span.outsider", null, "None of these?");
  const isHeadingsClass = subset.kind === "guessed";
  return [
    isHeadingsClass ? bar(confidence) : classBadge(proposed.name),
    h("span.number.quiet", null, percent(confidence)),
  ];
}

/** The server's parallel lists, as images. Labelled ones get no guess, since their captions show none. */
function asImages({ ids, guesses, confidences, classes, outsiders }, fetchedAt) {
  const mark = subsets.markOf(subset);
  return ids.map((id, index) => {
    const image = { id, mark, fetchedAt, guesses: [] };
    if (isLabel(mark) || guesses[index] < 0) return image;
    const guess = { name: classes[guesses[index]], confidence: confidences[index] };
    return { ...image, guesses: [guess], outsider: outsiders[index] };
  });
}

async function load() {
  const request = Symbol();
  latestRequest = request;
  const { guessed_at: guessedAt, validated_at: validatedAt, revision } = state;
  const reply = await fetchList("subset", subset).catch(() => null);
  if (request !== latestRequest) return;
  latestRequest = null;
  if (!reply) return; // the next state tries again
  loaded = { images: asImages(reply.list, reply.fetchedAt), guessedAt, validatedAt, revision };
  grid.reset(remainingImages());
  update();
}

/** The loaded images, without those that the user has since moved to another subset. */
function remainingImages() {
  const mark = subsets.markOf(subset);
  return loaded.images.filter((image) => sameMark(currentMark(image), mark));
}

function hasNewGuesses() {
  return loaded.guessedAt !== state.guessed_at || loaded.validatedAt !== state.validated_at;
}

function openSubset(other) {
  if (!other) return;
  location.hash = address("class", other);
}

function stepToClass(by) {
  const names = classNames();
  const index = classIndex(subset.name);
  const name = names.at(index < 0 ? Math.min(by, 0) : (index + by) % names.length);
  openSubset(subsets.subsetOfClass(name, subset));
}

async function goToClass() {
  const name = await pickClass("Go to a class", { canAdd: false });
  if (name != null) openSubset(subsets.subsetOfClass(name, subset));
}

function drawList() {
  const links = subsets.listLinks(subset);
  redraw(list, links, () => [
    !numberedClasses().length && button("Go to a class", "G", goToClass),
    links.map(subsets.linkElement),
  ]);
}

function drawHeading() {
  const title = subsets.titleOf(subset);
  const tabs = subsets.tabLinks(subset);
  const isStale = Boolean(loaded) && !latestRequest && holdsGuesses() && hasNewGuesses();
  // The button keeps its place while it is hidden, so that the grid never moves under a finger.
  const reload = button("New guesses", "R", load, isStale ? ".fresh" : ".fresh.invisible");
  redraw(heading, [subset, tabs, isStale], () => [
    h(isLongName(title) ? "h2.grow.long-name" : "h2.grow", null, wholeName(title)),
    holdsGuesses() && reload,
    tabs.length > 0 && h("span.switch", null, tabs.map(subsets.linkElement)),
  ]);
}

function drawActions() {
  const selected = grid.selection.length;
  const hasTarget = grid.highlighted.length > 0;
  actions.hidden = !grid.images.length;
  grid.element.classList.toggle("has-selection", selected > 0);
  redraw(actions, [selected, hasTarget, subset], () => [
    selectButton(grid),
    holdsLabels() && subset.name && button("Find more", null, () => searchFor({ name: subset.name })),
    !holdsGuesses() && answerButton(hasTarget, "Clear", "Del", clearAnswer),
    subset.kind !== "none" && answerButton(hasTarget, "None of these", "X", markAsNone),
    answerButton(hasTarget, "Other class", "/", searchClass),
    !holdsLabels() && answerButton(hasTarget, "Confirm", "Enter", confirmGuess, ".primary"),
  ]);
}

function whenEmpty() {
  if (!loaded) return waitingFor("Loading the images.");
  if (holdsGuesses() && (!state.guessed_at || state.waiting)) return noGuesses();
  return empty(...subsets.emptyWords(subset));
}

/** Without a query, the subset that was open last is opened again. */
function enter(query) {
  const wanted = query.size ? Object.fromEntries(query) : subset;
  subset = subsets.upToDate(wanted) ?? { kind: "guessed", name: classNames()[0] };
  loaded = null;
  grid.open();
  load();
  drawList();
  list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "start" });
}

/** Puts the cursor on an image whose answer was undone. One that the grid never held has to be fetched. */
function showRestored(undone) {
  const restored = undone.filter(({ was }) => sameMark(was, subsets.markOf(subset)));
  if (!restored.length) return;
  const index = grid.images.findIndex(({ id }) => id === restored[0].image.id);
  if (index >= 0) grid.moveTo(index);
  else allSent().then(load);
}

function update(undone) {
  const renamed = subsets.upToDate(subset);
  if (renamed) subset = renamed;
  else enter(new URLSearchParams());
  if (loaded) grid.show(remainingImages());
  if (undone) showRestored(undone);
  // What the user is looking over never changes by itself. An empty subset may.
  const isOutdated = () => hasNewGuesses() || loaded.revision !== state.revision;
  if (!latestRequest && (!loaded || (!grid.images.length && isOutdated()))) load();
  nothing.hidden = grid.images.length > 0;
  redraw(nothing, [subset, !loaded, state.guessed_at > 0, state.waiting, state.fault], whenEmpty);
  drawList();
  drawHeading();
  drawActions();
}

/** @type {import("./main.js").Screen} */
export const byClass = {
  element: h(
    "section.by-class",
    { "aria-label": "By class" },
    withScrollCue(list),
    h("div.card.subset", null, heading, h("div.well", null, grid.element, nothing), actions),
  ),
  enter,
  update,
  target: () => targetIn(grid),
  focus: () => grid.element.focus({ preventScroll: true }),
  keys: {
    ...keysOf(grid),
    j: () => stepToClass(1),
    k: () => stepToClass(-1),
    g: goToClass,
    r: load,
    l: () => openSubset(subsets.twinOf(subset)),
  },
};
