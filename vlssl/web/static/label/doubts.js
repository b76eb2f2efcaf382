// Doubts: labels that the model disputes, and the classes that it confuses.

import { clamp, counted, h } from "../dom.js";
import { NONE, fetchList, give, ofClass, sameMark } from "./answers.js";
import { mergeClass } from "./class-changes.js";
import { allSent } from "./outbox.js";
import {
  DIGITS,
  address,
  button,
  classBadge,
  digitKeys,
  empty,
  key,
  picture,
  redraw,
  waitingFor,
  whyUnchecked,
} from "./parts.js";
import { pickClass } from "./picker.js";
import { classNames, state } from "./store.js";
import { followViewer, toggleViewer } from "./viewer.js";

const content = h("div.stack");
let loaded = null; // the server's doubts, and the state at which they were fetched
let loading = null; // identifies the latest request, while it is under way
let suspects = []; // the disputed labels that the user has not settled
let cursor = 0;

const enlarge = () => toggleViewer(() => suspects[cursor]?.id);

async function load() {
  const request = Symbol();
  loading = request;
  const { judged } = state;
  const names = classNames().join("\n");
  const result = await fetchList("doubts").catch(() => null);
  if (request !== loading) return;
  loading = null;
  if (!result) return; // the next state tries again
  loaded = { ...result.list, since: result.since, judged, names };
  cursor = 0;
  update();
}

/** Answers for one disputed image, with the mark that `markOf` gives it. */
function settle(markOf, index = cursor) {
  cursor = index;
  const image = suspects[index];
  if (image) give([{ image, mark: markOf(image), was: ofClass(image.label) }], { checked: true });
}

const keep = (index) => settle((image) => ofClass(image.label), index);
const change = (index) => settle((image) => ofClass(image.likelier), index);
const label = (name, index) => name != null && settle(() => ofClass(name), index);

async function search(index = cursor) {
  if (suspects[index]) {
    label(await pickClass("Find or add a class", { likely: [suspects[index].likelier] }), index);
  }
}

function move(by) {
  cursor += by;
  update();
  content.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
}

function suspect(image, index) {
  const look = () => {
    move(index - cursor);
    enlarge();
  };
  const option = (verb, name, shortcut, onclick) =>
    h("button.verdict", { onclick }, h("span.quiet.small", null, verb), classBadge(name), key(shortcut));
  return h(
    `article.card.suspect${index === cursor ? ".cursor" : ""}`,
    { "aria-label": image.file },
    h("button.look", { onclick: look, title: "Larger view" }, picture(image.id, "small", image.file)),
    option("Keep", image.label, "K", () => keep(index)),
    option("Change to", image.likelier, "Enter", () => change(index)),
    h(
      "div.row",
      null,
      h("span.quiet.small.clip.grow", { title: image.file }, image.file),
      button("Other", "/", () => search(index), ".plain.small"),
    ),
  );
}

function pair({ first, second, mistakes, examples }) {
  function example(image) {
    const title = `Labelled ${image.label}, taken for ${image.likelier}`;
    return h(
      "button.look",
      { title, onclick: () => toggleViewer(() => image.id) },
      picture(image.id, "small", title),
    );
  }
  return h(
    "article.card.pair",
    null,
    h(
      "div.grow",
      null,
      h("h3.row.wrap", null, classBadge(first), h("span.quiet", null, "and"), classBadge(second)),
      h("p.quiet.small", null, `${counted(mistakes, "labelled image")} taken for the other`),
    ),
    h("div.row.examples", null, examples.map(example)),
    h(
      "div.row",
      null,
      h(
        "a.button",
        { href: address("class", { kind: "between", name: first, other: second }) },
        "Label the close calls",
      ),
      button("Merge…", null, () => mergeClass(second, first)),
    ),
  );
}

function draw(isStale) {
  if (!loaded) return waitingFor("Loading the doubts.");
  if (!suspects.length && !loaded.pairs.length) {
    if (state.estimate) {
      return empty("No doubts", "The model disputes none of your labels, and confuses no classes on them.");
    }
    const { busy, text } = whyUnchecked();
    return busy
      ? waitingFor(text)
      : empty(
          "Nothing to check yet",
          `Each label is checked against the others. ${text}`,
          h("a.button", { href: "#next" }, "Label some images", key("N")),
        );
  }
  return [
    h(
      "div.row",
      null,
      h("h2.grow", null, "Disputed labels"),
      isStale && button("New doubts", "R", load, ".fresh"),
    ),
    h(
      "p.quiet",
      null,
      suspects.length
        ? "Going by your other labels, the model would have chosen another class. You decide."
        : "The model disputes none of your labels.",
    ),
    suspects.length > 0 && h("div.suspects", null, suspects.map(suspect)),
    h("h2.apart", null, "Confused pairs"),
    h(
      "p.quiet",
      null,
      loaded.pairs.length
        ? "More labels where two classes meet help most. If they are really one class, merge them."
        : "The model confuses no classes on your labels.",
    ),
    loaded.pairs.map(pair),
  ];
}

function isUnsettled(image) {
  const answer = loaded.since(image.id);
  return !answer || (!answer.checked && sameMark(answer.mark, ofClass(image.label)));
}

function update(undone) {
  suspects = loaded?.suspects.filter(isUnsettled) ?? [];
  cursor = clamp(cursor, 0, suspects.length - 1);
  // The list under the user's eyes changes only on request.
  const isStale = loaded?.judged !== state.judged;
  const needsLoad = !loaded || (isStale && !suspects.length) || loaded.names !== classNames().join("\n");
  if (needsLoad && !loading) load();
  const restored = undone?.length === 1 ? undone[0].image : null;
  if (restored?.likelier && !suspects.some(({ id }) => id === restored.id)) allSent().then(load);
  redraw(content, [suspects, loaded?.pairs, cursor, isStale, !state.estimate && whyUnchecked()], () =>
    draw(isStale),
  );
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
    ...digitKeys((index) => state.classes.length <= DIGITS.length && label(classNames()[index])),
    ArrowLeft: () => move(-1),
    ArrowRight: () => move(1),
    k: () => keep(),
    Enter: () => change(),
    x: () => settle(() => NONE),
    "/": () => search(),
    " ": enlarge,
    r: load,
  },
};
