// Finding a class by typing part of its name, or adding one.

import { fill, h, set } from "../dom.js";
import { addClasses } from "./class-changes.js";
import { openDialog } from "./dialogs.js";
import { className } from "./parts.js";
import { classNames } from "./store.js";

const SHOWN = 50;
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[\s_.-]+/g, " ").toLowerCase().trim();

/** The names that hold every typed word: an equal one, then those that start alike, then the rest. */
function matching(names, typed) {
  const wanted = folded(typed), words = wanted.split(" ");
  const rank = (text) => (text === wanted ? 0 : ` ${text}`.includes(` ${wanted}`) ? 1 : 2);
  const found = names.map((name) => [name, folded(name)]).filter(([, text]) => words.every((word) => text.includes(word)));
  return found.sort((a, b) => rank(a[1]) - rank(b[1])).map(([name]) => name);
}

/** Resolves to a class's name, or to null. The `likely` ones come first. */
export function pickClass(title, { likely = [], canAdd = true } = {}) {
  const names = [...new Set([...likely, ...classNames()])];
  return openDialog("picker", title, (close) => {
    const list = h("div", { id: "found", role: "listbox", "aria-label": "Classes" });
    const fault = h("p.notice.bad", { role: "alert", hidden: true });
    const input = h("input", {
      role: "combobox", "aria-label": title, "aria-controls": "found", "aria-expanded": true, placeholder: title,
      autocomplete: "off", autocapitalize: "off", oninput: search, onkeydown,
    });
    let options = [], place = 0;

    function add(name) {
      addClasses([name]).then(([added]) => close(added), (error) => Object.assign(fault, { hidden: false, textContent: error.message }));
    }

    function search() {
      const typed = input.value.trim(), found = matching(names, typed);
      options = found.slice(0, SHOWN).map((name) => h("div", { onclick: () => close(name) }, className(name)));
      if (canAdd && typed && !found.some((name) => name.toLowerCase() === typed.toLowerCase())) {
        options.push(h("div.add", { onclick: () => add(typed) }, h("span.clip", null, `+ Add the class “${typed}”`)));
      }
      const rest = found.length > SHOWN ? `Type to find the other ${found.length - SHOWN}.` : !options.length && "No class has that name.";
      fill(list, options, rest && h("p.quiet.small", null, rest));
      move(0);
    }

    function move(to) {
      place = Math.max(0, Math.min(to, options.length - 1));
      options.forEach((option, own) => set(option, { id: `found-${own}`, role: "option", "aria-selected": own === place }));
      set(input, { "aria-activedescendant": options[place]?.id });
      options[place]?.scrollIntoView({ block: "nearest" });
    }

    function onkeydown(event) {
      const act = { ArrowDown: () => move(place + 1), ArrowUp: () => move(place - 1), Enter: () => options[place]?.click() }[event.key];
      if (!act || event.isComposing) return;
      event.preventDefault();
      act();
    }

    search();
    return h("div.stack", null, input, fault, list);
  });
}
