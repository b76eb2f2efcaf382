// Search: the unanswered images that best fit a text or some examples, in a grid, to label many at once.

import { counted, fill, h, number, set } from "../dom.js";
import { currentMark, undoStack } from "./answers.js";
import { post } from "./api.js";
import { timeLeft } from "./frame.js";
import { enlargeIn, keysOf, selectButton, targetIn } from "./grid-answers.js";
import { Grid } from "./grid.js";
import { OPEN, ofClass } from "./marks.js";
import { allSent } from "./outbox.js";
import {
  DIGITS,
  answerButton,
  button,
  classBadge,
  empty,
  focusScreen,
  key,
  numberedClasses,
  redraw,
  waitingFor,
} from "./parts.js";
import { withScrollCue } from "./scroll-cue.js";
import { describeQuery, fetchResults, queryIn, searchByFile, searchFor } from "./search-query.js";
import { classIndex, refresh, state } from "./store.js";
import { findSimilar, labelAs, markAsNone, searchClass } from "./target.js";

const RECENT_CLASSES = 3; // that get a button, when there are too many classes for digits

/** @type {import("./search-query.js").Query | null} */
let query = null;
let loaded = null; // { images, searched, estimated }, or { error }
let latestRequest = null; // while one is under way
let isPreparing = false;

const grid = new Grid({
  describe: (image) => image.file,
  caption: (file) => h("span.quiet.clip", { title: file }, file.split(/[/\\]/).at(-1)),
  onChange: drawActions,
  onEnlarge: () => enlargeIn(grid),
});
const input = h("input.grow", { type: "search", "aria-label": "Search by text", enterkeyhint: "search" });
const submit = h("button.primary", null, "Search");
const chooser = h("input", { type: "file", hidden: true, onchange: () => takeFile(chooser.files[0]) });
const chooseFile = button("By an image…", null, () => chooser.click());
const form = h("form.row.heading.query", { role: "search", onsubmit }, input, submit, chooseFile, chooser);
const about = h("div.row.wrap.small.about");
const coverage = h("div.row.small.quiet.coverage", { role: "status" });
const noText = h("p.small.quiet.coverage.no-text");
const classButtons = h("div.row.class-buttons");
const actions = h("div.row.wrap.actions");
const answers = h("div.bulk", null, withScrollCue(classButtons), actions);
const nothing = h("div.nothing");

function onsubmit(event) {
  event.preventDefault();
  const text = input.value.trim();
  if (!text) return;
  open({ text });
  focusScreen();
}

function takeFile(file) {
  if (file) searchByFile(file);
  chooser.value = ""; // so that the same file can be chosen again
}

function ondrop(event) {
  event.preventDefault();
  takeFile(event.dataTransfer.files[0]);
}

/** Searches afresh, even if the address stays the same. */
function open(wanted) {
  const before = location.hash;
  searchFor(wanted);
  if (location.hash === before) load();
}

/** How many images the query would cover now, without estimates. */
const indexedCount = () => (query?.text ? state.search.indexed_for_text : state.search.indexed);

function focusInput() {
  input.focus();
  input.select();
}

/** The classes that this tab gave last, the latest first. */
function recentClasses() {
  const marks = undoStack.map(({ action }) => action[0].mark).filter((mark) => mark.kind === "class");
  const names = marks.reverse().map((mark) => ofClass(mark.name).name);
  return [...new Set(names)].filter((name) => classIndex(name) >= 0).slice(0, RECENT_CLASSES);
}

function moreOfLastClass() {
  const [name] = recentClasses();
  if (name) open({ name });
}

async function load() {
  if (!query) return;
  const request = Symbol();
  latestRequest = request;
  loaded = null;
  grid.open();
  update();
  await allSent(); // so that the last labels count as examples, and are not found again
  const fetchedAt = performance.now();
  const reply = await fetchResults(query).catch((error) => ({ error }));
  if (request !== latestRequest) return;
  latestRequest = null;
  const asImage = (id, index) => ({ id, file: reply.files[index], mark: OPEN, fetchedAt, guesses: [] });
  loaded = { ...reply, images: reply.ids?.map(asImage) ?? [] };
  update();
}

/** Has the server index the pool, which it must be told again after a restart. */
async function prepare() {
  isPreparing = true;
  await post("search/prepare").then(refresh, () => {}); // the next state tries again
  isPreparing = false;
}

function drawForm() {
  const isRefused = Boolean(state.search.no_text);
  const placeholder = isRefused ? "No search by text" : "e.g. a bird at night";
  set(input, { disabled: isRefused, placeholder });
  submit.disabled = isRefused;
  fill(noText, state.search.no_text).hidden = !isRefused;
}

function drawAbout() {
  const [lastClass] = recentClasses();
  about.hidden = !query;
  // The button keeps its place while it is hidden, so that the grid never moves under a finger.
  const more = () => ["More like", classBadge(lastClass ?? "")];
  redraw(about, [query, lastClass], () => [
    h("span.row.grow", null, query && describeQuery(query)),
    button(more(), "L", moreOfLastClass, lastClass ? ".fresh" : ".fresh.invisible"),
  ]);
}

/** Says how much of the pool can be searched, as long as that is not all of it, and exactly. */
function drawCoverage() {
  const { is_indexing: isIndexing, indexed_for_text: forText, indexed: forImages } = state.search;
  const indexed = indexedCount();
  const searched = loaded?.searched ?? forImages;
  const estimated = loaded?.estimated ?? 0;
  const isStale = searched < forImages || searched - estimated < (loaded?.searched ? indexed : 0);
  // A text has to wait for the quicker pass that serves searches by image, and then for its own.
  const isWaitKnown = !query?.text || [forText, state.images].includes(forImages);
  const secondsLeft = isWaitKnown ? (state.search.seconds_left ?? state.embedding?.seconds_left) : null;
  const isEmbedding = isIndexing && indexed < state.images;
  const others = estimated ? "those, the best matches first" : "the others";
  const text = [
    loaded?.searched ? "Searched " : "Ready to search ",
    `${number(searched)} of ${counted(state.images, "image")}`,
    estimated ? `, ${number(estimated)} of them roughly.` : ".",
    isEmbedding ? ` Embedding ${others}${timeLeft(secondsLeft)}.` : "",
  ].join("");
  coverage.hidden = searched - estimated === state.images;
  redraw(coverage, [text, isStale], () => [
    isEmbedding && h("span.spinner"),
    h("span.grow", null, searched ? text : "Preparing the search."),
    button("Search again", "R", load, isStale ? ".fresh" : ".fresh.invisible"),
  ]);
}

function drawActions() {
  const selected = grid.selection.length;
  const hasTarget = grid.highlighted.length > 0;
  const numbered = numberedClasses();
  const names = numbered.length ? numbered : recentClasses();
  const classButton = (name, index) =>
    answerButton(hasTarget, [numbered.length > 0 && key(DIGITS[index]), classBadge(name)], null, () =>
      labelAs(name),
    );
  answers.hidden = !grid.images.length;
  grid.element.classList.toggle("has-selection", selected > 0);
  redraw(classButtons, [names, hasTarget], () => [
    names.map(classButton),
    answerButton(hasTarget, numbered.length ? "Other class" : "Label as…", "/", searchClass),
    answerButton(hasTarget, "None of these", "X", markAsNone),
  ]);
  redraw(actions, [selected, hasTarget], () => [
    selectButton(grid),
    answerButton(hasTarget, "Find similar", "M", findSimilar),
  ]);
}

function whenEmpty() {
  if (!query) {
    const byText = state.search.no_text
      ? "Choose an image of what you are looking for."
      : "Describe what you are looking for, or choose an image of it.";
    const byImage = "To start from an image of the pool, enlarge it and choose “Find similar”.";
    return empty("Find the rare ones", byText, h("p", null, byImage));
  }
  if (!loaded) {
    return waitingFor(query.text ? "Searching. The first search loads the text model." : "Searching.");
  }
  if (loaded.error) return empty("The search failed", loaded.error.message, button("Try again", "R", load));
  if (!loaded.searched) return waitingFor("The results will appear once the first images are embedded.");
  if (!loaded.images.length) {
    return empty("Nothing was found", "Every image that was searched has an answer.");
  }
  return empty("All of these have an answer", null, button("Search again", "R", load, ".primary"));
}

/** Without a query, the last search is made again, and the text can be typed over. */
function enter(parameters) {
  query = parameters.size ? queryIn(parameters) : query;
  input.value = query?.text ?? "";
  loaded = null;
  latestRequest = null;
  grid.open();
  load();
  if (!parameters.size) focusInput();
}

function update(undone) {
  if (!state.search.is_started && !isPreparing) prepare();
  if (loaded?.searched === 0 && indexedCount()) return load();
  grid.show(loaded?.images.filter((image) => currentMark(image).kind === "open") ?? []);
  const restored = grid.images.findIndex(({ id }) => id === undone?.[0].image.id);
  if (restored >= 0) grid.moveTo(restored);
  nothing.hidden = grid.images.length > 0;
  const outcome = loaded && [loaded.error?.message, loaded.searched, loaded.images.length];
  redraw(nothing, [query, outcome, state.search.no_text], whenEmpty);
  drawForm();
  drawAbout();
  drawCoverage();
  drawActions();
}

/** @type {import("./main.js").Screen} */
export const search = {
  element: h(
    "section.search",
    { "aria-label": "Search", ondrop, ondragover: (event) => event.preventDefault() },
    h(
      "div.card.subset",
      null,
      form,
      noText,
      about,
      coverage,
      h("div.well", null, grid.element, nothing),
      answers,
    ),
  ),
  enter,
  update,
  target: () => targetIn(grid),
  focus: () => grid.element.focus({ preventScroll: true }),
  keys: {
    ...keysOf(grid),
    Enter: () => grid.images.length && searchClass(), // no guess is shown here, so there is none to confirm
    q: focusInput,
    r: load,
    l: moreOfLastClass,
  },
};
