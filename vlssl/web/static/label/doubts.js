// Doubts: labels that the model disputes, and the classes that it confuses.

import { counted, h } from "../dom.js";
import { NONE, fetchList, give, ofClass, same } from "./answers.js";
import { mergeClass } from "./class-changes.js";
import { allSent } from "./outbox.js";
import { DIGITS, address, button, className, digitKeys, empty, key, picture, redraw, waitingFor, whyUnchecked } from "./parts.js";
import { pickClass } from "./picker.js";
import { classNames, state } from "./store.js";
import { followViewer, toggleViewer } from "./viewer.js";

const content = h("div.stack");
let loaded = null, loading = null, suspects = [], cursor = 0;
const larger = () => toggleViewer(() => suspects[cursor]?.id);

async function load() {
  const turn = (loading = {}), { judged } = state, names = classNames().join("\n");
  const result = await fetchList("doubts").catch(() => null);
  if (turn !== loading) return;
  loading = null;
  if (!result) return; // the next state tries again
  loaded = { ...result.list, since: result.since, judged, names };
  cursor = 0;
  update();
}

function settle(mark, place = cursor) {
  const image = suspects[(cursor = place)];
  if (image) give([{ image, mark: mark(image), was: ofClass(image.label) }], { checked: true });
}

const keep = (place) => settle((image) => ofClass(image.label), place);
const change = (place) => settle((image) => ofClass(image.likelier), place);
const label = (name, place) => name != null && settle(() => ofClass(name), place);

async function search(place = cursor) {
  if (suspects[place]) label(await pickClass("Find or add a class", { likely: [suspects[place].likelier] }), place);
}

function move(by) {
  cursor += by;
  update();
  content.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
}

function suspect(image, place) {
  const look = () => {
    move(place - cursor);
    larger();
  };
  const option = (verb, name, shortcut, onclick) => h("button.verdict", { onclick }, h("span.quiet.small", null, verb), className(name), key(shortcut));
  return h(`article.card.suspect${place === cursor ? ".cursor" : ""}`, { "aria-label": image.file },
    h("button.look", { onclick: look, title: "Larger view" }, picture(image.id, "small", image.file)),
    option("Keep", image.label, "K", () => keep(place)),
    option("Change to", image.likelier, "Enter", () => change(place)),
    h("div.row", null, h("span.quiet.small.clip.grow", { title: image.file }, image.file), button("Other", "/", () => search(place), ".plain.small")));
}

function pair({ first, second, mistakes, examples }) {
  const example = ({ id, label, likelier }) =>
    h("button.look", { title: `Labelled ${label}, taken for ${likelier}`, onclick: () => toggleViewer(() => id) }, picture(id, "small", `Labelled ${label}, taken for ${likelier}`));
  return h("article.card.pair", null,
    h("div.grow", null,
      h("h3.row.wrap", null, className(first), h("span.quiet", null, "and"), className(second)),
      h("p.quiet.small", null, `${counted(mistakes, "labelled image")} taken for the other`)),
    h("div.row.examples", null, examples.map(example)),
    h("div.row", null,
      h("a.button", { href: address("class", { kind: "between", name: first, other: second }) }, "Label the close calls"),
      button("Merge…", null, () => mergeClass(second, first))));
}

function draw(isStale) {
  if (!loaded) return waitingFor("Loading the doubts.");
  if (!suspects.length && !loaded.pairs.length) {
    if (state.estimate) return empty("No doubts", "The model disputes none of your labels, and confuses no classes on them.");
    const { busy, text } = whyUnchecked();
    return busy ? waitingFor(text) : empty("Nothing to check yet", `Each label is checked against the others. ${text}`, h("a.button", { href: "#next" }, "Label some images", key("N")));
  }
  return [
    h("div.row", null, h("h2.grow", null, "Disputed labels"), isStale && button("New doubts", "R", load, ".fresh")),
    h("p.quiet", null, suspects.length ? "Going by your other labels, the model would have chosen another class. You decide." : "The model disputes none of your labels."),
    suspects.length > 0 && h("div.suspects", null, suspects.map(suspect)),
    h("h2.apart", null, "Confused pairs"),
    h("p.quiet", null, loaded.pairs.length ? "More labels where two classes meet help most. If they are really one class, merge them." : "The model confuses no classes on your labels."),
    loaded.pairs.map(pair),
  ];
}

function update(undone) {
  const isOpen = ({ id, label }) => !loaded.since(id) || (!loaded.since(id).checked && same(loaded.since(id).mark, ofClass(label)));
  suspects = loaded?.suspects.filter(isOpen) ?? [];
  cursor = Math.max(0, Math.min(cursor, suspects.length - 1));
  // The list under the user's eyes changes only on request.
  const isStale = loaded?.judged !== state.judged;
  if (!loading && (!loaded || (isStale && !suspects.length) || loaded.names !== classNames().join("\n"))) load();
  if (undone?.length === 1 && undone[0].image.likelier && !suspects.some(({ id }) => id === undone[0].image.id)) allSent().then(load);
  redraw(content, [suspects, loaded?.pairs, cursor, isStale, !state.estimate && whyUnchecked()], () => draw(isStale));
  followViewer();
}

export const doubts = {
  element: h("section.doubts.scrolls", { "aria-label": "Doubts" }, content),
  enter() {
    loaded = null;
    load();
  },
  update,
  keys: {
    ...digitKeys((place) => state.classes.length <= DIGITS.length && label(classNames()[place])),
    ArrowLeft: () => move(-1), ArrowRight: () => move(1),
    k: () => keep(), Enter: () => change(), x: () => settle(() => NONE), "/": () => search(), " ": larger, r: load,
  },
};
