// By class: a pile of images in a grid, to confirm or correct many at once.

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

// A pile is { kind, name, other }. The kinds "guessed" and "between" hold the model's guesses, and the others
// hold the user's answers. These are the fields of each kind that must name a class.
const CLASS_FIELDS = {
  guessed: ["name"],
  labelled: ["name"],
  between: ["name", "other"],
  none: [],
  skip: [],
};

let pile = null;
let loaded = null; // the pile's images, and the state at which they were fetched
let loading = null; // identifies the latest request, while it is under way

const holdsGuesses = () => ["guessed", "between"].includes(pile.kind);
const pileMark = () => ({ labelled: ofClass(pile.name), none: NONE, skip: SKIP })[pile.kind] ?? OPEN;
const hasDigitKeys = () => state.classes.length <= DIGITS.length;
const enlarge = () => toggleViewer(() => grid.current?.id);

function openPile(target) {
  location.hash = address("class", target);
}

const grid = new Grid({ caption, onSelect: drawActions, onOpen: enlarge });
const list = h("nav.piles", { "aria-label": "Classes" });
const heading = h("div.row.wrap.heading");
const actions = h("div.row.wrap.actions");
const nothing = h("div.nothing");

function caption({ guess, confidence, isOutsider }) {
  if (isOutsider) {
    return h("span.outsider.clip", { title: "This looks like none of the classes." }, "None of these?");
  }
  if (guess == null) return h("span.quiet", null, "No guess");
  const share = h("span.number.quiet", null, percent(confidence));
  if (pile.kind === "labelled") return classBadge(pile.name);
  return pile.kind === "guessed" ? [bar(confidence), share] : [classBadge(guess), share];
}

async function load() {
  const request = Symbol();
  loading = request;
  const { guessed, revision } = state;
  const result = await fetchList("pile", pile).catch(() => null);
  if (request !== loading) return;
  loading = null;
  if (!result) return; // the next state tries again
  const { ids, guesses, confidences, classes, outsiders } = result.list;
  const all = ids.map((id, index) => ({
    id,
    guess: pile.kind === "labelled" ? pile.name : classes[guesses[index]],
    confidence: confidences[index],
    isOutsider: index < outsiders,
  }));
  loaded = { all, since: result.since, guessed, revision };
  grid.show(remaining(), true);
  update();
}

/** The loaded images, without those that the user has since moved to another pile. */
const remaining = () =>
  loaded.all.filter(({ id }) => !loaded.since(id) || sameMark(loaded.since(id).mark, pileMark()));

/** Answers for the selection, or else for the image under the cursor. `markOf` gives each one's mark. */
function answer(markOf) {
  const images = grid.selected.size ? grid.chosen() : grid.items.slice(grid.cursor, grid.cursor + 1);
  const was = pileMark();
  const action = images
    .map((image) => ({ image, mark: markOf(image), was }))
    .filter(({ mark }) => mark && !sameMark(mark, was));
  if (!action.length) return;
  grid.cursor = grid.items.indexOf(images[0]);
  grid.selected.clear();
  give(action);
  grid.moveTo(grid.cursor);
}

/** Skipping never takes a label away, so it does nothing in a pile of labelled images. */
function skip() {
  if (holdsGuesses()) answer(() => SKIP);
  else if (pile.kind !== "skip") toast("Skip keeps a label. To remove one, press Delete.");
}

const confirm = () => answer(({ guess }) => guess != null && ofClass(guess));
const label = (name) => name != null && answer(() => ofClass(name));
const search = async () => grid.current && label(await pickClass("Find or add a class"));
const selectInView = () => grid.select(grid.inView());
const selectNone = () => grid.select(grid.chosen(), false);
const kindOfClass = () => (pile.kind === "labelled" ? "labelled" : "guessed");

function stepToClass(by) {
  const names = classNames();
  openPile({ kind: kindOfClass(), name: names.at((names.indexOf(pile.name) + by) % names.length) });
}

async function goToClass() {
  const name = await pickClass("Go to a class", { canAdd: false });
  if (name != null) openPile({ kind: kindOfClass(), name });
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
    [pile, state.classes.map((counts) => [counts.name, count(counts)]), state.none, state.skipped],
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
          !pile.other && counts.name === pile.name,
        ),
      ),
      h("hr"),
      link({ kind: "none" }, h("span.grow.clip", null, "None of these"), state.none, pile.kind === "none"),
      link({ kind: "skip" }, h("span.grow.clip", null, "Skipped"), state.skipped, pile.kind === "skip"),
    ],
  );
}

function drawHeading() {
  const counts = !pile.other && state.classes.find(({ name }) => name === pile.name);
  const isStale = loaded && !loading && holdsGuesses() && loaded.guessed !== state.guessed;
  const title =
    { none: "None of these", skip: "Skipped", between: `${pile.name} or ${pile.other}?` }[pile.kind] ??
    pile.name;
  const tab = (kind, text, count) =>
    h(
      "a",
      {
        href: address("class", { kind, name: pile.name }),
        "aria-current": pile.kind === kind ? "true" : null,
      },
      text,
      h("span.number.quiet", null, number(count)),
    );
  redraw(heading, [pile, counts?.guesses, counts?.labels, isStale], () => [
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
  redraw(actions, [count, pile], () => [
    count
      ? button(`${number(count)} selected ×`, "Esc", selectNone, ".plain")
      : button("Select all in view", "A", selectInView),
    h("span.grow"),
    !holdsGuesses() && needsSelection(button("Clear", "Del", () => answer(() => OPEN))),
    pile.kind !== "none" && needsSelection(button("None of these", "X", () => answer(() => NONE))),
    needsSelection(button(holdsGuesses() ? "Other class" : "Label as", "/", search)),
    holdsGuesses() && needsSelection(button("Confirm", "Enter", confirm, ".primary")),
  ]);
  followViewer();
}

function whenEmpty() {
  if (!loaded) return waitingFor("Loading the images.");
  if (holdsGuesses() && (!state.guessed || state.waiting)) return noGuesses();
  const messages = {
    guessed: ["No guesses left here", `The model takes no unlabelled image for “${pile.name}”.`],
    between: [
      "Nothing lies between these two",
      "No unlabelled image has these as its two likeliest classes.",
    ],
    labelled: ["No labels yet", "Confirm some of this class’s guesses, or label images under Next."],
    none: ["Nothing here", "Images that belong to no class are collected here."],
    skip: ["Nothing was skipped", "Images that you skip wait here for another look."],
  };
  const [title, text] = messages[pile.kind];
  return empty(title, text);
}

function enter(query) {
  if (query.size || !pile) pile = Object.fromEntries(query);
  const names = classNames();
  const isValid = CLASS_FIELDS[pile.kind]?.every((field) => names.includes(pile[field]));
  if (!isValid) pile = { kind: "guessed", name: names[0] };
  loaded = null;
  grid.show([], true);
  load();
  drawList();
  list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function update(undone) {
  const classIsGone = [pile.name, pile.other].some((name) => name != null && !classNames().includes(name));
  if (classIsGone) enter(new URLSearchParams());
  if (loaded) grid.show(remaining());
  // What the user is looking over never changes by itself. An empty pile may.
  const isBehind =
    !loaded ||
    (!grid.items.length && (loaded.guessed !== state.guessed || loaded.revision !== state.revision));
  if (isBehind && !loading) load();
  const isMissing = ({ image, was }) =>
    sameMark(was, pileMark()) && !grid.items.some(({ id }) => id === image.id);
  if (undone?.some(isMissing)) allSent().then(load);
  nothing.hidden = grid.items.length > 0;
  redraw(nothing, [pile, !loaded, state.guessed > 0, state.waiting, state.fault], whenEmpty);
  drawList();
  drawHeading();
  drawActions();
}

export const byClass = {
  element: h(
    "section.by-class",
    { "aria-label": "By class" },
    list,
    h("div.card.pile", null, heading, h("div.well", null, grid.element, nothing), actions),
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
    k: () => stepToClass(pile.name == null ? 0 : -1),
    g: goToClass,
    r: load,
    l: () =>
      pile.name != null &&
      openPile({ kind: pile.kind === "labelled" ? "guessed" : "labelled", name: pile.name }),
  },
};
