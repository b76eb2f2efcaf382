// The keyboard: from a key press to an action, and the list of shortcuts.

import { h } from "../dom.js";
import { openDialog } from "./dialogs.js";
import { button } from "./parts.js";

const REPEATING = /^(Arrow|Page)|^[jk]$/; // holding any other key down must not label image after image
const SYMBOL_KEYS = ["/", "?", "+"]; // shortcuts that share a key with a digit on some keyboards

function nameOf(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) {
    return !event.altKey && !event.shiftKey && event.key === "z" ? "z" : null;
  }
  // Digits and letters go by their position, for keyboards whose digits need Shift or that are not Latin.
  const digit = /^Digit(\d)$/.exec(event.code)?.[1];
  const letter = /^\P{ASCII}$/u.test(event.key) ? /^Key(\w)$/.exec(event.code)?.[1] : undefined;
  const name = SYMBOL_KEYS.includes(event.key) ? event.key : (digit ?? letter ?? event.key);
  return name.length === 1 ? name.toLowerCase() : name;
}

/** `actions()` gives the handler of each key that works now. `afterAction` runs after any of them. */
export function listenToKeys(actions, afterAction) {
  document.addEventListener("keydown", (event) => {
    const { target } = event;
    const name = nameOf(event);
    if (event.defaultPrevented || document.querySelector("dialog:not(.viewer)")) return;
    if (target.matches("input, select")) {
      if (name === "Escape") document.querySelector("main").focus();
      return;
    }
    if (["Enter", " "].includes(name) && target.matches("a, button, summary")) return;
    if (name === "Escape" && document.querySelector("dialog")) return;
    const action = actions()[name];
    if (!action) return;
    event.preventDefault();
    if (event.repeat && !REPEATING.test(name)) return;
    action(event);
    afterAction();
  });
  // After a click, Enter and Space belong to the screen again, and not to the button that was clicked.
  document.addEventListener("click", (event) => {
    if (event.detail && document.activeElement.matches(":is(a, button):not(dialog *)")) {
      document.querySelector("main").focus();
    }
  });
}

const SHORTCUTS = {
  Anywhere: [
    ["N|B|D|C", "Next, By class, Doubts, Classes"],
    ["P|F", "Progress, Finish"],
    ["Z", "Undo"],
    ["Space", "Larger view"],
    ["+", "Zoom in the larger view"],
  ],
  Labelling: [
    ["1|…|9|0", "The class with that number"],
    ["Enter", "Confirm the guess"],
    ["/", "Find or add a class"],
    ["X", "None of these"],
    ["S", "Skip"],
  ],
  "By class": [
    ["←|↑|↓|→", "Move, and with Shift select"],
    ["T|A|Esc", "Select this, all in view, none"],
    ["J|K|G", "Next, previous, any class"],
    ["L", "Guessed or labelled"],
    ["R", "Show the new guesses"],
    ["Del", "Clear the label"],
  ],
  Doubts: [
    ["←|→", "Move"],
    ["K", "Keep the label"],
    ["Enter", "Take the model’s class"],
  ],
};

export function showShortcuts() {
  const line = ([keys, text]) => [
    h(
      "dt",
      null,
      keys.split("|").map((name) => (name === "…" ? name : h("kbd", null, name))),
    ),
    h("dd", null, text),
  ];
  const groups = Object.entries(SHORTCUTS).map(([title, lines]) =>
    h("section", null, h("h3", null, title), h("dl", null, lines.map(line))),
  );
  openDialog("shortcuts", "Keyboard shortcuts", (close) =>
    h(
      "div.stack",
      null,
      h(
        "div.row",
        null,
        h("h2.grow", null, "Keyboard shortcuts"),
        button("Close", "Esc", () => close()),
      ),
      h("div.groups", null, groups),
    ),
  );
}
