// Finding a class by typing part of its name, or adding one.

import { clamp, fill, h, set } from "../dom.js";
import { addClasses } from "./class-changes.js";
import { openDialog } from "./dialogs.js";
import { classBadge, errorLine, showErrorIn } from "./parts.js";
import { classNames } from "./store.js";

const SHOWN = 50; // the most names in the list

/** Text without its case, accents and separators, for matching. */
const folded = (text) =>
  text
    .normalize("NFKD")
    .replace(/\p{M}/gu, "")
    .replace(/[\s_.-]+/g, " ")
    .toLowerCase()
    .trim();

/** The names that hold every typed word: an equal one, then those that start alike, then the rest. */
function matching(names, typed) {
  const wanted = folded(typed);
  const words = wanted.split(" ");
  function rank(text) {
    if (text === wanted) return 0;
    return ` ${text}`.includes(` ${wanted}`) ? 1 : 2;
  }
  const found = names
    .map((name) => ({ name, text: folded(name) }))
    .filter(({ text }) => words.every((word) => text.includes(word)));
  return found.sort((a, b) => rank(a.text) - rank(b.text)).map(({ name }) => name);
}

/** Resolves to a class's name, or to null. The `likely` ones come first. */
export function pickClass(title, { likely = [], canAdd = true } = {}) {
  const names = [...new Set([...likely, ...classNames()])];
  return openDialog("picker", title, (close) => {
    const list = h("div", { id: "found", role: "listbox", "aria-label": "Classes" });
    const errorNotice = errorLine();
    const input = h("input", {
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

    function add(name) {
      addClasses([name]).then(
        ([added]) => close(added),
        (error) => showErrorIn(errorNotice, error),
      );
    }

    function search() {
      const typed = input.value.trim();
      const found = matching(names, typed);
      options = found
        .slice(0, SHOWN)
        .map((name) => h("div", { onclick: () => close(name) }, classBadge(name)));
      if (canAdd && typed && !found.some((name) => name.toLowerCase() === typed.toLowerCase())) {
        options.push(
          h("div.add", { onclick: () => add(typed) }, h("span.clip", null, `+ Add the class “${typed}”`)),
        );
      }
      const rest =
        found.length > SHOWN
          ? `Type to find the other ${found.length - SHOWN}.`
          : !options.length && "No class has that name.";
      fill(list, options, rest && h("p.quiet.small", null, rest));
      move(0);
    }

    function move(to) {
      cursor = clamp(to, 0, options.length - 1);
      options.forEach((option, index) =>
        set(option, { id: `found-${index}`, role: "option", "aria-selected": index === cursor }),
      );
      set(input, { "aria-activedescendant": options[cursor]?.id });
      options[cursor]?.scrollIntoView({ block: "nearest" });
    }

    function onkeydown(event) {
      const handlers = {
        ArrowDown: () => move(cursor + 1),
        ArrowUp: () => move(cursor - 1),
        Enter: () => options[cursor]?.click(),
      };
      const handler = handlers[event.key];
      if (!handler || event.isComposing) return;
      event.preventDefault();
      handler();
    }

    search();
    return h("div.stack", null, input, errorNotice, list);
  });
}
