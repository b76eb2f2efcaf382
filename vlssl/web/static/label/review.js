// The screen "Doubts": likely label errors, and the pairs of classes that the model confuses.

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
let loaded = null; // the server's review, and the state at which it was fetched
let loading = null; // identifies the latest request, while it is under way
let labelErrors = []; // the likely label errors that the user has not settled
let cursor = 0;

const enlarge = () => toggleViewer(() => labelErrors[cursor]?.id);

async function load() {
  const request = Symbol();
  loading = request;
  const validatedAt = state.validated_at;
  const names = classNames().join("\n");
  const result = await fetchList("review").catch(() => null);
  if (request !== loading) return;
  loading = null;
  if (!result) return; // the next state tries again
  loaded = { ...result.list, since: result.since, validatedAt, names };
  cursor = 0;
  update();
}

/** Answers for one disputed image, with the mark that `markOf` gives it. */
function settle(markOf, index = cursor) {
  cursor = index;
  const image = labelErrors[index];
  if (image) give([{ image, mark: markOf(image), was: ofClass(image.label) }], { checked: true });
}

const keep = (index) => settle((image) => ofClass(image.label), index);
const change = (index) => settle((image) => ofClass(image.likelier), index);
const label = (name, index) => name != null && settle(() => ofClass(name), index);

async function search(index = cursor) {
  if (labelErrors[index]) {
    label(await pickClass("Find or add a class", { likely: [labelErrors[index].likelier] }), index);
  }
}

function move(by) {
  cursor += by;
  update();
  content.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
}

function labelErrorCard(image, index) {
  const look = () => {
    move(index - cursor);
    enlarge();
  };
  const option = (verb, name, shortcut, onclick) =>
    h("button.verdict", { onclick }, h("span.quiet.small", null, verb), classBadge(name), key(shortcut));
  return h(
    `article.card.label-error${index === cursor ? ".cursor" : ""}`,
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

function confusedPairCard({ first, second, mistakes, examples }) {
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
  if (!labelErrors.length && !loaded.confused_pairs.length) {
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
      labelErrors.length
        ? "Going by your other labels, the model would have chosen another class. You decide."
        : "The model disputes none of your labels.",
    ),
    labelErrors.length > 0 && h("div.label-errors", null, labelErrors.map(labelErrorCard)),
    h("h2.apart", null, "Confused pairs"),
    h(
      "p.quiet",
      null,
      loaded.confused_pairs.length
        ? "More labels where two classes meet help most. If they are really one class, merge them."
        : "The model confuses no classes on your labels.",
    ),
    loaded.confused_pairs.map(confusedPairCard),
  ];
}

function isUnsettled(image) {
  const answer = loaded.since(image.id);
  return !answer || (!answer.checked && sameMark(answer.mark, ofClass(image.label)));
}

function update(undone) {
  labelErrors = loaded?.label_errors.filter(isUnsettled) ?? [];
  cursor = clamp(cursor, 0, labelErrors.length - 1);
  // A list that the user is looking at changes only on request.
  const isStale = loaded?.validatedAt !== state.validated_at;
  const needsLoad = !loaded || (isStale && !labelErrors.length) || loaded.names !== classNames().join("\n");
  if (needsLoad && !loading) load();
  const restored = undone?.length === 1 ? undone[0].image : null;
  if (restored?.likelier && !labelErrors.some(({ id }) => id === restored.id)) allSent().then(load);
  redraw(
    content,
    [labelErrors, loaded?.confused_pairs, cursor, isStale, !state.estimate && whyUnchecked()],
    () => draw(isStale),
  );
  followViewer();
}

export const review = {
  element: h("section.review.scrolls", { "aria-label": "Doubts" }, content),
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
