// The keyboard: from a key press to an action, and the list of shortcuts.

import { h } from "../dom.js";
import { openDialog } from "./dialogs.js";
import { button, focusScreen } from "./parts.js";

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

/**
 * Passes key presses to the page, unless a dialog, a field or a focused button has a use for them.
 * @param {() => Object<string, (event: KeyboardEvent) => void>} handlers Gives those of the keys that work now.
 * @param {() => void} afterHandler Runs after any of them.
 */
export function listenToKeys(handlers, afterHandler) {
  document.addEventListener("keydown", (event) => {
    const { target } = event;
    const name = nameOf(event);
    if (event.defaultPrevented || document.querySelector("dialog")) return;
    if (target.matches("input, select")) {
      if (name === "Escape") focusScreen();
      return;
    }
    if (["Enter", " "].includes(name) && target.matches("a, button, summary")) return;
    const handler = handlers()[name];
    if (!handler) return;
    event.preventDefault();
    if (event.repeat && !REPEATING.test(name)) return;
    handler(event);
    afterHandler();
  });
  // After a click, Enter and Space belong to the screen again, and not to the button that was clicked.
  document.addEventListener("click", (event) => {
    if (event.detail && document.activeElement.matches(":is(a, button):not(dialog *)")) focusScreen();
  });
}

const SHORTCUTS = {
  Anywhere: [
    ["N|B|Q", "Next, By class, Search"],
    ["D|C|U", "Doubts, Classes, Audit"],
    ["P|F", "Progress, Finish"],
    ["Z", "Undo"],
    ["Space", "Larger view"],
  ],
  "Larger view": [
    ["+", "Zoom"],
    ["H", "Heat map"],
    ["←|→", "Previous or next, from a grid or Doubts"],
    ["Esc", "Close"],
  ],
  Labelling: [
    ["1|…|9|0", "The class with that number"],
    ["Enter", "Confirm the guess"],
    ["/", "Find or add a class"],
    ["X", "None of these"],
    ["S", "Skip"],
    ["Del", "Clear the label"],
    ["M", "Find similar images"],
  ],
  "By class": [
    ["←|↑|↓|→", "Move, and with Shift select"],
    ["T|A|Esc", "Select this, all in view, none"],
    ["J|K|G", "Next, previous, any class"],
    ["L", "Guessed or labelled"],
    ["R", "Show the new guesses"],
  ],
  Search: [
    ["Q", "Type a new text"],
    ["T|A|Esc", "Select this, all in view, none"],
    ["L", "More like the class you gave last"],
    ["R", "Search again"],
  ],
  Doubts: [
    ["←|→", "Move"],
    ["K", "Keep the label"],
    ["Enter", "Take the model’s class"],
    ["R", "Show the new doubts"],
  ],
};

function shortcutLine([keys, text]) {
  const caps = keys.split("|").map((name) => (name === "…" ? name : h("kbd", null, name)));
  return [h("dt", null, caps), h("dd", null, text)];
}

/** Opens the list of all keys. */
export async function showShortcuts() {
  const title = "Keyboard shortcuts";
  const groups = Object.entries(SHORTCUTS).map(([heading, lines]) =>
    h("section", null, h("h3", null, heading), h("dl", null, lines.map(shortcutLine))),
  );
  await openDialog("shortcuts", title, (close) => {
    const top = h("div.row", null, h("h2.grow", null, title), button("Close", "Esc", close));
    return h("div.stack", null, top, h("div.groups", null, groups));
  });
  focusScreen();
}
