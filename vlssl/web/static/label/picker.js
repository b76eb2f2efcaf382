// Finding a class by typing part of its name, or adding one. Enter gives what was typed.

import { clamp, fill, h, number, set } from "../dom.js";
import { addClasses } from "./class-requests.js";
import { openDialog } from "./dialogs.js";
import { button, classBadge, errorLine, focusScreen, showErrorIn, wholeName } from "./parts.js";
import { classNames } from "./store.js";

const MAX_SHOWN = 50; // names in the list

/** Text without its case, accents and separators, for matching. */
function folded(text) {
  return text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .replace(/[\s_.-]+/g, " ")
    .toLowerCase()
    .trim();
}

/** The names that hold every typed word: an equal one, then those with a word that starts so, then the rest. */
export function matchingNames(names, typed) {
  const wanted = folded(typed);
  const words = wanted.split(" ");
  function rank(name, text) {
    if (name === typed) return 0;
    if (text === wanted) return 1;
    return ` ${text}`.includes(` ${wanted}`) ? 2 : 3;
  }
  return names
    .map((name) => ({ name, text: folded(name) }))
    .filter(({ text }) => words.every((word) => text.includes(word)))
    .map(({ name, text }) => ({ name, rank: rank(name, text) }))
    .sort((a, b) => a.rank - b.rank)
    .map(({ name }) => name);
}

/** The options for what was typed, each { name, isNew }. The first is the one that Enter takes. */
function optionsFor(typed, found, canAdd) {
  const options = found.slice(0, MAX_SHOWN).map((name) => ({ name }));
  const hasThatName = found.some((name) => name.toLowerCase() === typed.toLowerCase());
  if (!canAdd || !typed || hasThatName) return options;
  const isOtherSpelling = found.length > 0 && folded(found[0]) === folded(typed);
  options.splice(isOtherSpelling ? 1 : 0, 0, { name: typed, isNew: true });
  return options;
}

function footnote(found, options) {
  if (found.length > MAX_SHOWN) return `Type more to find the other ${number(found.length - MAX_SHOWN)}.`;
  if (options[0]?.isNew && found.length) {
    return "To take a class that you have, choose it, or press Tab and Enter.";
  }
  return options.length ? null : "No class has that name.";
}

function pickerContent(title, names, canAdd, close) {
  const list = h("div", { id: "found", role: "listbox", "aria-label": "Classes" });
  const note = h("p.quiet.small");
  const errorNotice = errorLine();
  const input = h("input.grow", {
    role: "combobox",
    "aria-label": title,
    "aria-controls": "found",
    "aria-expanded": true,
    placeholder: title,
    autocomplete: "off",
    autocapitalize: "off",
    oninput: search,
    onkeydown,
  });
  let options = [];
  let cursor = 0;
  let isAdding = false;

  async function choose({ name, isNew }) {
    if (isAdding) return;
    if (!isNew) return close(name);
    isAdding = true;
    fill(note, "Adding the class…");
    try {
      const [spelling] = await addClasses([name]);
      close(spelling);
    } catch (error) {
      showErrorIn(errorNotice, error);
      fill(note);
    }
    isAdding = false;
  }

  function optionElement(option, index) {
    const attributes = { id: `found-${index}`, role: "option", onclick: () => choose(option) };
    if (!option.isNew) return h("div", attributes, classBadge(option.name));
    return h("div.add", attributes, wholeName(`+ Add the class “${option.name}”`));
  }

  function search() {
    const typed = input.value.trim();
    const found = matchingNames(names, typed);
    options = optionsFor(typed, found, canAdd);
    fill(list, options.map(optionElement));
    fill(note, footnote(found, options));
    moveTo(0);
  }

  function moveTo(index) {
    cursor = clamp(index, 0, options.length - 1);
    [...list.children].forEach((element, position) => set(element, { "aria-selected": position === cursor }));
    set(input, { "aria-activedescendant": list.children[cursor]?.id });
    list.children[cursor]?.scrollIntoView({ block: "nearest" });
  }

  function onkeydown(event) {
    const handlers = {
      ArrowDown: () => moveTo(cursor + 1),
      ArrowUp: () => moveTo(cursor - 1),
      Tab: () => moveTo(cursor + (event.shiftKey ? -1 : 1)),
      Enter: () => options.length && choose(options[cursor]),
    };
    if (!Object.hasOwn(handlers, event.key) || event.isComposing) return;
    event.preventDefault();
    handlers[event.key]();
  }

  search();
  return h(
    "div.stack",
    null,
    h("div.row", null, input, button("Cancel", "Esc", close)),
    errorNotice,
    list,
    note,
  );
}

/**
 * Lets the user choose a class.
 * @param {string} title
 * @param {object} [options]
 * @param {string[]} [options.names] Those on offer, by default every class.
 * @param {string[]} [options.likely] Those that come first.
 * @param {boolean} [options.canAdd] Whether a new name adds a class.
 * @returns {Promise<string | null>} The class's name, or null if the user cancels.
 */
export async function pickClass(title, { names = classNames(), likely = [], canAdd = true } = {}) {
  const ordered = [...new Set([...likely, ...names])];
  const name = await openDialog("picker", title, (close) => pickerContent(title, ordered, canAdd, close));
  focusScreen();
  return name;
}
