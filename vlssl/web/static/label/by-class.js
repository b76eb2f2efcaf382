// By class: a pile of images in a grid, to confirm or correct many at once.

import { bar, h, number, percent, set } from "../dom.js";
import { NONE, OPEN, SKIP, fetchList, give, ofClass, same } from "./answers.js";
import { Grid } from "./grid.js";
import { allSent } from "./outbox.js";
import { DIGITS, address, button, className, digitKeys, empty, noGuesses, redraw, waitingFor } from "./parts.js";
import { pickClass } from "./picker.js";
import { classNames, state } from "./store.js";
import { followViewer, toggleViewer } from "./viewer.js";

// A pile is {kind, name, other}. `guessed` and `between` hold guesses, and the others hold answers.
let pile = null, loaded = null, loading = null;
const holdsGuesses = () => ["guessed", "between"].includes(pile.kind);
const pileMark = () => ({ labelled: ofClass(pile.name), none: NONE, skip: SKIP })[pile.kind] ?? OPEN;
const open = (own) => (location.hash = address("class", own));
const larger = () => toggleViewer(() => grid.current?.id);

const grid = new Grid({ caption, onSelect: drawActions, onOpen: larger });
const list = h("nav.piles", { "aria-label": "Classes" }), heading = h("div.row.wrap.heading");
const actions = h("div.row.wrap.actions"), nothing = h("div.nothing");

function caption({ guess, confidence, isOutsider }) {
  if (isOutsider) return h("span.outsider.clip", { title: "This looks like none of the classes." }, "None of these?");
  if (guess == null) return h("span.quiet", null, "No guess");
  const share = h("span.number.quiet", null, percent(confidence));
  if (pile.kind === "labelled") return className(pile.name);
  return pile.kind === "guessed" ? [bar(confidence), share] : [className(guess), share];
}

async function load() {
  const turn = (loading = {}), { guessed, revision } = state;
  const result = await fetchList("pile", pile).catch(() => null);
  if (turn !== loading) return;
  loading = null;
  if (!result) return; // the next state tries again
  const { ids, guesses, confidences, classes, outsiders } = result.list;
  const all = ids.map((id, place) => ({
    id, guess: pile.kind === "labelled" ? pile.name : classes[guesses[place]], confidence: confidences[place], isOutsider: place < outsiders,
  }));
  loaded = { all, since: result.since, guessed, revision };
  grid.show(remaining(), true);
  update();
}

const remaining = () => loaded.all.filter(({ id }) => !loaded.since(id) || same(loaded.since(id).mark, pileMark()));

/** Answer for the selection, or else for the image under the cursor. `markOf` gives each one's mark. */
function answer(markOf) {
  const images = grid.selected.size ? grid.chosen() : grid.items.slice(grid.cursor, grid.cursor + 1), was = pileMark();
  const act = images.map((image) => ({ image, mark: markOf(image), was })).filter(({ mark }) => mark && !same(mark, was));
  if (!act.length) return;
  grid.cursor = grid.items.indexOf(images[0]);
  grid.selected.clear();
  give(act);
  grid.moveTo(grid.cursor);
}

const confirm = () => answer(({ guess }) => guess != null && ofClass(guess));
const label = (name) => name != null && answer(() => ofClass(name));
const search = async () => grid.current && label(await pickClass("Find or add a class"));
const selectInView = () => grid.select(grid.inView());
const selectNone = () => grid.select(grid.chosen(), false);
const kindOfClass = () => (pile.kind === "labelled" ? "labelled" : "guessed");

function step(by) {
  const names = classNames();
  open({ kind: kindOfClass(), name: names.at((names.indexOf(pile.name) + by) % names.length) });
}

async function goToClass() {
  const name = await pickClass("Go to a class", { canAdd: false });
  if (name != null) open({ kind: kindOfClass(), name });
}

function drawList() {
  const link = (own, content, count, isOpen) =>
    h("a", { href: address("class", own), "aria-current": isOpen ? "true" : null }, content, h("span.number.small.quiet", null, number(count)));
  const kind = kindOfClass(), count = (own) => (kind === "labelled" ? own.labels : own.guesses), few = state.classes.length <= DIGITS.length;
  redraw(list, [pile, state.classes.map((own) => [own.name, count(own)]), state.none, state.skipped], () => [
    !few && button("Go to a class", "G", goToClass),
    state.classes.map((own, place) =>
      link({ kind, name: own.name }, [few && h("kbd", { title: "Gives the selection this label" }, DIGITS[place]), className(own.name)], count(own), !pile.other && own.name === pile.name)),
    h("hr"),
    link({ kind: "none" }, h("span.grow.clip", null, "None of these"), state.none, pile.kind === "none"),
    link({ kind: "skip" }, h("span.grow.clip", null, "Skipped"), state.skipped, pile.kind === "skip"),
  ]);
}

function drawHeading() {
  const own = !pile.other && state.classes.find(({ name }) => name === pile.name);
  const isStale = loaded && !loading && (holdsGuesses() ? loaded.guessed !== state.guessed : false);
  const title = { none: "None of these", skip: "Skipped", between: `${pile.name} or ${pile.other}?` }[pile.kind] ?? pile.name;
  const side = (kind, text, count) =>
    h("a", { href: address("class", { kind, name: pile.name }), "aria-current": pile.kind === kind ? "true" : null }, text, h("span.number.quiet", null, number(count)));
  redraw(heading, [pile, own?.guesses, own?.labels, isStale], () => [
    h("h2.clip", { title }, title),
    holdsGuesses() && h("span.quiet.small", null, "least sure first"),
    h("span.grow"),
    isStale && button("New guesses", "R", load, ".fresh"),
    own && h("span.switch", null, side("guessed", "Guessed", own.guesses), side("labelled", "Labelled", own.labels)),
  ]);
}

function drawActions() {
  const count = grid.selected.size, when = (control) => set(control, { disabled: !count });
  actions.hidden = !grid.items.length;
  redraw(actions, [count, pile], () => [
    count ? button(`${number(count)} selected ×`, "Esc", selectNone, ".plain") : button("Select all in view", "A", selectInView),
    h("span.grow"),
    !holdsGuesses() && when(button("Clear", "Del", () => answer(() => OPEN))),
    pile.kind !== "none" && when(button("None of these", "X", () => answer(() => NONE))),
    when(button(holdsGuesses() ? "Other class" : "Label as", "/", search)),
    holdsGuesses() && when(button("Confirm", "Enter", confirm, ".primary")),
  ]);
  followViewer();
}

function whenEmpty() {
  if (!loaded) return waitingFor("Loading the images.");
  if (holdsGuesses() && (!state.guessed || state.waiting)) return noGuesses();
  return empty(...{
    guessed: ["No guesses left here", `The model takes no unlabelled image for “${pile.name}”.`],
    between: ["Nothing lies between these two", "No unlabelled image has these as its two likeliest classes."],
    labelled: ["No labels yet", "Confirm some of this class’s guesses, or label images under Next."],
    none: ["Nothing here", "Images that belong to no class are collected here."],
    skip: ["Nothing was skipped", "Images that you skip wait here for another look."],
  }[pile.kind]);
}

function enter(query) {
  if (query.size || !pile) pile = Object.fromEntries(query);
  const names = classNames(), needed = { guessed: ["name"], labelled: ["name"], between: ["name", "other"], none: [], skip: [] }[pile.kind];
  if (!needed?.every((part) => names.includes(pile[part]))) pile = { kind: "guessed", name: names[0] };
  loaded = null;
  grid.show([], true);
  load();
  drawList();
  list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function update(undone) {
  if ([pile.name, pile.other].some((name) => name != null && !classNames().includes(name))) enter(new URLSearchParams());
  if (loaded) grid.show(remaining());
  // What the user is looking over never changes by itself. An empty pile may.
  const isBehind = !loaded || (!grid.items.length && (loaded.guessed !== state.guessed || loaded.revision !== state.revision));
  if (isBehind && !loading) load();
  if (undone?.some(({ image, was }) => same(was, pileMark()) && !grid.items.some(({ id }) => id === image.id))) allSent().then(load);
  nothing.hidden = grid.items.length > 0;
  redraw(nothing, [pile, !loaded, state.guessed > 0, state.waiting, state.fault], whenEmpty);
  drawList();
  drawHeading();
  drawActions();
}

export const byClass = {
  element: h("section.by-class", { "aria-label": "By class" }, list, h("div.card.pile", null, heading, h("div.well", null, grid.element, nothing), actions)),
  enter,
  update,
  focus: () => grid.element.focus({ preventScroll: true }),
  keys: {
    ...grid.keys(),
    ...digitKeys((place) => state.classes.length <= DIGITS.length && label(classNames()[place])),
    Enter: () => holdsGuesses() && confirm(),
    x: () => answer(() => NONE), s: () => answer(() => SKIP), Delete: () => answer(() => OPEN), Backspace: () => answer(() => OPEN),
    t: () => grid.toggle(), a: selectInView, Escape: selectNone, "/": search, " ": larger,
    j: () => step(1), k: () => step(pile.name == null ? 0 : -1), g: goToClass, r: load,
    l: () => pile.name != null && open({ kind: pile.kind === "labelled" ? "guessed" : "labelled", name: pile.name }),
  },
};
