// Classes: what each has, and adding, renaming and merging them.

import { bar, h, number, set } from "../dom.js";
import { classForm, mergeClass, removeClass, renameClass } from "./class-changes.js";
import { showError } from "./frame.js";
import { address, button, classBadge, redraw } from "./parts.js";
import { state } from "./store.js";

const form = classForm("Add a class, or several between commas");
const body = h("tbody");

function row({ name, labels, guesses, correct, cross_validated: crossValidated }) {
  const count = (kind, value) =>
    h("td.number", null, h("a", { href: address("class", { kind, name }) }, number(value)));
  const action = (verb, onclick) =>
    set(button(verb, null, onclick, ".plain"), { "aria-label": `${verb} ${name}` });
  const remove = () => removeClass(name).catch((error) => showError(error.message));
  return h(
    "tr",
    null,
    h("th", { scope: "row" }, classBadge(name)),
    count("labelled", labels),
    count("guessed", guesses),
    h(
      "td.number",
      null,
      crossValidated
        ? h(
            "span.row",
            null,
            bar(correct / crossValidated),
            `${number(correct)} of ${number(crossValidated)}`,
          )
        : h("span.quiet", null, "–"),
    ),
    h(
      "td",
      null,
      action("Rename", () => renameClass(name)),
      labels ? action("Merge", () => mergeClass(name)) : action("Remove", remove),
    ),
  );
}

const column = (text, title) => h("th", { scope: "col", title }, text);

export const classes = {
  element: h(
    "section.classes.scrolls",
    { "aria-label": "Classes" },
    h(
      "div.stack",
      null,
      h("h2", null, "Classes"),
      form.element,
      h(
        "div.card",
        null,
        h(
          "table",
          null,
          h(
            "thead",
            null,
            h(
              "tr",
              null,
              column("Name"),
              column("Labelled"),
              column("Guessed"),
              column(
                "Recognised",
                "How many of its labelled images the model gets right when their labels are hidden",
              ),
              column(h("span.unseen", null, "Changes")),
            ),
          ),
          body,
        ),
      ),
    ),
  ),
  update: () => redraw(body, state.classes, () => state.classes.map(row)),
  keys: { "/": () => form.input.focus() },
};
