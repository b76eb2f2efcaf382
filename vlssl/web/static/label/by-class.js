// By class: a subset of images in a grid, to confirm or correct many at once.

import { bar, h, number, percent, set } from "../dom.js";
import { NONE, OPEN, SKIP, fetchList, give, ofClass, sameMark } from "./answers.js";
import { toast } from "./frame.js";
import { Grid } from "./grid.js";
import { allSent } from "./outbox.js";
import {
  DIGITS,
  address,
  button,
  classBadge,
  digitKeys,
  empty,
  noGuesses,
  redraw,
  waitingFor,
} from "./parts.js";
import { pickClass } from "./picker.js";
import { classNames, state } from "./store.js";
import { followViewer, toggleViewer } from "./viewer.js";

// A subset is { kind, name, other }. The kinds "guessed" and "between" hold the model's guesses, and the
// others hold the user's answers. These are the fields of each kind that must name a class.
const CLASS_FIELDS = {
  guessed: ["name"],
  labelled: ["name"],
  between: ["name", "other"],
  none: [],
  skip: [],
};

let subset = null;
let loaded = null; // the subset's images, and the state at which they were fetched
let loading = null; // identifies the latest request, while it is under way

const holdsGuesses = () => ["guessed", "between"].includes(subset.kind);
const subsetMark = () => ({ labelled: ofClass(subset.name), none: NONE, skip: SKIP })[subset.kind] ?? OPEN;
const hasDigitKeys = () => state.classes.length <= DIGITS.length;
const enlarge = () => toggleViewer(() => grid.current?.id);

function openSubset(target) {
  location.hash = address("class", target);
}

const grid = new Grid({ caption, onSelect: drawActions, onOpen: enlarge });
const list = h("nav.subsets", { "aria-label": "Classes" });
const heading = h("div.row.wrap.heading");
const actions = h("div.row.wrap.actions");
const nothing = h("div.nothing");

function caption({ guess, confidence, isOutsider }) {
  if (isOutsider) {
    return h("span.outsider.clip", { title: "This looks like none of the classes." }, "None of these?");
  }
  if (guess == null) return h("span.quiet", null, "No guess");
  const share = h("span.number.quiet", null, percent(confidence));
  if (subset.kind === "labelled") return classBadge(subset.name);
  return subset.kind === "guessed" ? [bar(confidence), share] : [classBadge(guess), share];
}

async function load() {
  const request = Symbol();
  loading = request;
  const { guessed_at: guessedAt, revision } = state;
  const result = await fetchList("subset", subset).catch(() => null);
  if (request !== loading) return;
  loading = null;
  if (!result) return; // the next state tries again
  const { ids, guesses, confidences, classes, outsiders } = result.list;
  const all = ids.map((id, index) => ({
    id,
    guess: subset.kind === "labelled" ? subset.name : classes[guesses[index]],
    confidence: confidences[index],
    isOutsider: index < outsiders,
  }));
  loaded = { all, since: result.since, guessedAt, revision };
  grid.show(remaining(), true);
  update();
}

/** The loaded images, without those that the user has since moved to another subset. */
const remaining = () =>
  loaded.all.filter(({ id }) => !loaded.since(id) || sameMark(loaded.since(id).mark, subsetMark()));

/** Answers for the selection, or else for the image under the cursor. `markOf` gives each one's mark. */
function answer(markOf) {
  const images = grid.selected.size ? grid.chosen() : grid.items.slice(grid.cursor, grid.cursor + 1);
  const was = subsetMark();
  const action = images
    .map((image) => ({ image, mark: markOf(image), was }))
    .filter(({ mark }) => mark && !sameMark(mark, was));
  if (!action.length) return;
  grid.cursor = grid.items.indexOf(images[0]);
  grid.selected.clear();
  give(action);
  grid.moveTo(grid.cursor);
}

/** Skipping never takes a label away, so it does nothing in a subset of labelled images. */
function skip() {
  if (holdsGuesses()) answer(() => SKIP);
  else if (subset.kind !== "skip") toast("Skip keeps a label. To remove one, press Delete.");
}

const confirm = () => answer(({ guess }) => guess != null && ofClass(guess));
const label = (name) => name != null && answer(() => ofClass(name));
const search = async () => grid.current && label(await pickClass("Find or add a class"));
const selectInView = () => grid.select(grid.inView());
const selectNone = () => grid.select(grid.chosen(), false);
const kindOfClass = () => (subset.kind === "labelled" ? "labelled" : "guessed");

function stepToClass(by) {
  const names = classNames();
  openSubset({ kind: kindOfClass(), name: names.at((names.indexOf(subset.name) + by) % names.length) });
}

async function goToClass() {
  const name = await pickClass("Go to a class", { canAdd: false });
  if (name != null) openSubset({ kind: kindOfClass(), name });
}

function drawList() {
  const link = (target, content, count, isOpen) =>
    h(
      "a",
      { href: address("class", target), "aria-current": isOpen ? "true" : null },
      content,
      h("span.number.small.quiet", null, number(count)),
    );
  const kind = kindOfClass();
  const count = (counts) => (kind === "labelled" ? counts.labels : counts.guesses);
  redraw(
    list,
    [subset, state.classes.map((counts) => [counts.name, count(counts)]), state.none_of_these, state.skipped],
    () => [
      !hasDigitKeys() && button("Go to a class", "G", goToClass),
      state.classes.map((counts, index) =>
        link(
          { kind, name: counts.name },
          [
            hasDigitKeys() && h("kbd", { title: "Gives the selection this label" }, DIGITS[index]),
            classBadge(counts.name),
          ],
          count(counts),
          !subset.other && counts.name === subset.name,
        ),
      ),
      h("hr"),
      link(
        { kind: "none" },
        h("span.grow.clip", null, "None of these"),
        state.none_of_these,
        subset.kind === "none",
      ),
      link({ kind: "skip" }, h("span.grow.clip", null, "Skipped"), state.skipped, subset.kind === "skip"),
    ],
  );
}

function drawHeading() {
  const counts = !subset.other && state.classes.find(({ name }) => name === subset.name);
  const isStale = loaded && !loading && holdsGuesses() && loaded.guessedAt !== state.guessed_at;
  const title =
    { none: "None of these", skip: "Skipped", between: `${subset.name} or ${subset.other}?` }[subset.kind] ??
    subset.name;
  const tab = (kind, text, count) =>
    h(
      "a",
      {
        href: address("class", { kind, name: subset.name }),
        "aria-current": subset.kind === kind ? "true" : null,
      },
      text,
      h("span.number.quiet", null, number(count)),
    );
  redraw(heading, [subset, counts?.guesses, counts?.labels, isStale], () => [
    h("h2.clip", { title }, title),
    holdsGuesses() && h("span.quiet.small", null, "least sure first"),
    h("span.grow"),
    isStale && button("New guesses", "R", load, ".fresh"),
    counts &&
      h(
        "span.switch",
        null,
        tab("guessed", "Guessed", counts.guesses),
        tab("labelled", "Labelled", counts.labels),
      ),
  ]);
}

function drawActions() {
  const count = grid.selected.size;
  const needsSelection = (control) => set(control, { disabled: !count });
  actions.hidden = !grid.items.length;
  redraw(actions, [count, subset], () => [
    count
      ? button(`${number(count)} selected ×`, "Esc", selectNone, ".plain")
      : button("Select all in view", "A", selectInView),
    h("span.grow"),
    !holdsGuesses() && needsSelection(button("Clear", "Del", () => answer(() => OPEN))),
    subset.kind !== "none" && needsSelection(button("None of these", "X", () => answer(() => NONE))),
    needsSelection(button(holdsGuesses() ? "Other class" : "Label as", "/", search)),
    holdsGuesses() && needsSelection(button("Confirm", "Enter", confirm, ".primary")),
  ]);
  followViewer();
}

function whenEmpty() {
  if (!loaded) return waitingFor("Loading the images.");
  if (holdsGuesses() && (!state.guessed_at || state.waiting)) return noGuesses();
  const messages = {
    guessed: ["No guesses left here", `The model takes no unlabelled image for “${subset.name}”.`],
    between: [
      "Nothing lies between these two",
      "No unlabelled image has these as its two likeliest classes.",
    ],
    labelled: ["No labels yet", "Confirm some of this class’s guesses, or label images under Next."],
    none: ["Nothing here", "Images that belong to no class are collected here."],
    skip: ["Nothing was skipped", "Images that you skip wait here for another look."],
  };
  const [title, text] = messages[subset.kind];
  return empty(title, text);
}

function enter(query) {
  if (query.size || !subset) subset = Object.fromEntries(query);
  const names = classNames();
  const isValid = CLASS_FIELDS[subset.kind]?.every((field) => names.includes(subset[field]));
  if (!isValid) subset = { kind: "guessed", name: names[0] };
  loaded = null;
  grid.show([], true);
  load();
  drawList();
  list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function update(undone) {
  const classIsGone = [subset.name, subset.other].some(
    (name) => name != null && !classNames().includes(name),
  );
  if (classIsGone) enter(new URLSearchParams());
  if (loaded) grid.show(remaining());
  // What the user is looking over never changes by itself. An empty subset may.
  const isBehind =
    !loaded ||
    (!grid.items.length && (loaded.guessedAt !== state.guessed_at || loaded.revision !== state.revision));
  if (isBehind && !loading) load();
  const isMissing = ({ image, was }) =>
    sameMark(was, subsetMark()) && !grid.items.some(({ id }) => id === image.id);
  if (undone?.some(isMissing)) allSent().then(load);
  nothing.hidden = grid.items.length > 0;
  redraw(nothing, [subset, !loaded, state.guessed_at > 0, state.waiting, state.fault], whenEmpty);
  drawList();
  drawHeading();
  drawActions();
}

export const byClass = {
  element: h(
    "section.by-class",
    { "aria-label": "By class" },
    list,
    h("div.card.subset", null, heading, h("div.well", null, grid.element, nothing), actions),
  ),
  enter,
  update,
  focus: () => grid.element.focus({ preventScroll: true }),
  keys: {
    ...grid.keys(),
    ...digitKeys((index) => hasDigitKeys() && label(classNames()[index])),
    Enter: () => holdsGuesses() && confirm(),
    x: () => answer(() => NONE),
    s: skip,
    Delete: () => answer(() => OPEN),
    Backspace: () => answer(() => OPEN),
    t: () => grid.toggle(),
    a: selectInView,
    Escape: selectNone,
    "/": search,
    " ": enlarge,
    j: () => stepToClass(1),
    k: () => stepToClass(subset.name == null ? 0 : -1),
    g: goToClass,
    r: load,
    l: () =>
      subset.name != null &&
      openSubset({ kind: subset.kind === "labelled" ? "guessed" : "labelled", name: subset.name }),
  },
};
