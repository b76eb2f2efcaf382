// The subsets of images that the screen "By class" can show: their names, and the links between them.

import { clamp, h, number } from "../dom.js";
import { NONE, OPEN, SKIP, ofClass } from "./marks.js";
import { MAX_LISTED_CLASSES, DIGITS, address, classBadge, numberedClasses } from "./parts.js";
import { classIndex, classNames, presentName, state } from "./store.js";

/**
 * `listing.subset` on the server says what each kind holds.
 * @typedef {{ kind: string, name?: string, other?: string }} Subset
 */

// For each kind: the fields that must name a class, its twin on the other tab, and its words when empty.
const KINDS = {
  guessed: {
    classFields: ["name"],
    twin: "labelled",
    whenEmpty: ["No guesses left here", "The model takes no unlabelled image for this class."],
  },
  labelled: {
    classFields: ["name"],
    twin: "guessed",
    whenEmpty: ["No labels yet", "Confirm some of this class’s guesses, or label images under Next."],
  },
  between: {
    classFields: ["name", "other"],
    whenEmpty: ["No close calls", "No unlabelled image has these as its two likeliest classes."],
  },
  flagged: {
    classFields: [],
    twin: "none",
    whenEmpty: ["Nothing is flagged", "Images that look like none of the classes are collected here."],
  },
  none: {
    classFields: [],
    twin: "flagged",
    whenEmpty: ["No labels yet", "Images that you mark as none of these are collected here."],
  },
  skip: {
    classFields: [],
    whenEmpty: ["Nothing was skipped", "Images that you skip wait here for another look."],
  },
};

const isAboutNone = ({ kind }) => kind === "flagged" || kind === "none";
const holdsLabels = ({ kind }) => kind === "labelled" || kind === "none";

/** The mark that every image of a subset has. */
export function markOf({ kind, name }) {
  if (kind === "labelled") return ofClass(name);
  return { none: NONE, skip: SKIP }[kind] ?? OPEN;
}

/** The title and the text for a subset without images. */
export const emptyWords = ({ kind }) => KINDS[kind].whenEmpty;

/** A subset's heading. */
export function titleOf(subset) {
  if (isAboutNone(subset)) return "None of these";
  if (subset.kind === "between") return `${subset.name} or ${subset.other}?`;
  return subset.kind === "skip" ? "Skipped" : subset.name;
}

/**
 * A subset under today's names of its classes, or null if it names no kind or a class that is gone.
 * @returns {Subset | null}
 */
export function upToDate(subset) {
  if (!Object.hasOwn(KINDS, subset.kind)) return null;
  const present = { kind: subset.kind };
  for (const field of KINDS[subset.kind].classFields) {
    present[field] = presentName(subset[field]);
    if (classIndex(present[field]) < 0) return null;
  }
  return present;
}

/** The labels that go with a subset of guesses, or the reverse. Null if there is no such subset. */
export function twinOf(subset) {
  const { twin } = KINDS[subset.kind];
  return twin ? { ...subset, kind: twin } : null;
}

/** The subset of a class, with labels if the `open` subset has labels and otherwise with guesses. */
export const subsetOfClass = (name, open) => ({ kind: holdsLabels(open) ? "labelled" : "guessed", name });

function sizeOf({ kind, name }) {
  const counts = state.classes[classIndex(name)];
  const sizes = {
    guessed: counts?.guesses,
    labelled: counts?.labels,
    flagged: state.flagged,
    none: state.none_of_these,
    skip: state.skipped,
  };
  return sizes[kind];
}

/** A link as plain data, which tells a screen whether it has to be drawn again. */
function describeLink(subset, text, isOpen) {
  return { subset, text, isOpen, size: sizeOf(subset) };
}

/** The two tabs "Guessed" and "Labelled" of the `open` subset, if it has them. */
export function tabLinks(open) {
  const twin = twinOf(open);
  if (!twin) return [];
  const [guesses, labels] = holdsLabels(open) ? [twin, open] : [open, twin];
  return [
    describeLink(guesses, "Guessed", guesses === open),
    describeLink(labels, "Labelled", labels === open),
  ];
}

/** The links of the side list: the classes around the `open` one, and the images that have no class. */
export function listLinks(open) {
  const names = classNames();
  const first = clamp(classIndex(open.name) - MAX_LISTED_CLASSES / 2, 0, names.length - MAX_LISTED_CLASSES);
  const isOpen = (name) => name === open.name && open.kind !== "between";
  const classLinks = names
    .slice(first, first + MAX_LISTED_CLASSES)
    .map((name) => describeLink(subsetOfClass(name, open), null, isOpen(name)));
  const showsLabels = holdsLabels(open) || !state.flagged;
  const aboutNone = isAboutNone(open) ? open : { kind: showsLabels ? "none" : "flagged" };
  const otherLinks = [
    describeLink(aboutNone, "None of these", isAboutNone(open)),
    describeLink({ kind: "skip" }, "Skipped", open.kind === "skip"),
  ];
  const isShortList = names.length <= DIGITS.length; // at the end of a long one, nobody would find the others
  return isShortList ? [...classLinks, ...otherLinks] : [...otherLinks, ...classLinks];
}

/** The element for one of `tabLinks` or `listLinks`. */
export function linkElement({ subset, text, isOpen, size }) {
  const digit = !text && DIGITS[numberedClasses().indexOf(subset.name)];
  return h(
    "a",
    { href: address("class", subset), "aria-current": isOpen ? "true" : null },
    digit && h("kbd", { title: "This key gives the selection this class." }, digit),
    text ? h("span.grow", null, text) : classBadge(subset.name),
    h("span.number.small.quiet", null, number(size)),
  );
}
