// Classes: what each has, and adding, renaming and merging them.

import { bar, h, number, percent, set } from "../dom.js";
import { tellClassChange } from "./answers.js";
import { classForm, mergeClass, renameClass } from "./class-changes.js";
import { removeClass } from "./class-requests.js";
import { showError } from "./frame.js";
import { DIGITS, MAX_LISTED_CLASSES, address, button, classBadge, redraw } from "./parts.js";
import { matchingNames } from "./picker.js";
import { classIndex, classNames, state } from "./store.js";

const RECALL_MEANING = "How many of its labelled images the model gets right when their labels are hidden";
const PRECISION_MEANING = "The share of the model's guesses of this class that are likely to be right";
const UNSURE_SHARES =
  "Guessed and Precision rest on an estimate of how common each class is, which can be far off with few labels. For counts that you can defend, use Audit.";

const form = classForm("New classes, between commas");
const filter = h("input", {
  type: "search",
  placeholder: "Find a class",
  "aria-label": "Find a class",
  oninput: update,
});
const rows = h("tbody");
const footnote = h("p.quiet.small");

async function remove(name) {
  try {
    await removeClass(name);
    tellClassChange(`Removed the class “${name}”.`);
  } catch (error) {
    showError(error.message);
  }
}

/** A narrow screen has no headings, so each cell carries its own. */
const cell = (heading, ...content) => h("td.number", { "data-heading": heading }, ...content);

function recall(correct, crossValidated) {
  if (!crossValidated) return h("span.quiet", null, "–");
  return h(
    "span.row",
    null,
    bar(correct / crossValidated),
    `${number(correct)} of ${number(crossValidated)}`,
  );
}

function row({ name, labels, guesses, correct, cross_validated: crossValidated, precision }) {
  const link = (kind, count) => h("a", { href: address("class", { kind, name }) }, number(count));
  const action = (verb, change) =>
    set(
      button(verb, null, () => change(name), ".plain"),
      { "aria-label": `${verb} ${name}` },
    );
  return h(
    "tr",
    null,
    h("th", { scope: "row" }, classBadge(name)),
    cell("Labelled", link("labelled", labels)),
    cell("Guessed", link("guessed", guesses)),
    cell("Recall", recall(correct, crossValidated)),
    cell("Precision", precision === null ? h("span.quiet", null, "–") : percent(precision)),
    h(
      "td.changes",
      null,
      action("Rename", renameClass),
      labels ? action("Merge", mergeClass) : action("Remove", remove),
    ),
  );
}

function headings() {
  const heading = (text, title) => h("th", { scope: "col", title }, text);
  return h(
    "tr",
    null,
    heading("Name"),
    heading("Labelled"),
    heading("Guessed"),
    heading("Recall", RECALL_MEANING),
    heading("Precision", PRECISION_MEANING),
    heading(h("span.unseen", null, "Changes")),
  );
}

function update() {
  filter.hidden = state.classes.length <= DIGITS.length && !filter.value;
  const found = filter.value.trim() ? matchingNames(classNames(), filter.value) : classNames();
  const listed = found.slice(0, MAX_LISTED_CLASSES).map((name) => state.classes[classIndex(name)]);
  redraw(rows, listed, () => listed.map(row));
  const unlisted = found.length - listed.length;
  footnote.textContent = unlisted ? `Search to find the other ${number(unlisted)}.` : "";
}

const table = h("table", null, h("thead", null, headings()), rows);

/** @type {import("./main.js").Screen} */
export const classes = {
  element: h(
    "section.classes.scrolls",
    { "aria-label": "Classes" },
    h(
      "div.stack",
      null,
      h("h2", null, "Classes"),
      form.element,
      filter,
      h("div.card", null, table),
      footnote,
      h("p.quiet.small", null, UNSURE_SHARES),
    ),
  ),
  update,
  keys: { "/": () => form.input.focus() },
};
