// Adding, renaming, merging and removing classes.

import { counted, h } from "../dom.js";
import { undoStack } from "./answers.js";
import { post } from "./api.js";
import { ask } from "./dialogs.js";
import { toast } from "./frame.js";
import { allSent, sendError } from "./outbox.js";
import { errorLine, showErrorIn } from "./parts.js";
import { refresh, state } from "./store.js";

async function change(path, body) {
  if (sendError) throw sendError;
  await allSent(); // earlier answers refer to the classes as they were
  const result = await post(path, body);
  if (path !== "classes") undoStack.length = 0; // it may name a class that is gone
  await refresh();
  return result;
}

/** Resolves to the names as the project spells them. */
export const addClasses = (names) => change("classes", { names });
export const removeClass = (name) => change("classes/remove", { name });

/** A field for new names, between commas. `onEmpty` is called if it is submitted with none. */
export function classForm(placeholder, onEmpty) {
  const input = h("input.grow", {
    placeholder,
    "aria-label": "New classes, between commas",
    autocomplete: "off",
    autocapitalize: "off",
  });
  const errorNotice = errorLine();

  /** Resolves to whether it succeeded. */
  async function submit() {
    const typed = input.value;
    const names = typed
      .split(/[,，\n]/)
      .map((name) => name.trim())
      .filter(Boolean);
    input.value = "";
    try {
      if (names.length) await addClasses(names);
      errorNotice.hidden = true;
    } catch (error) {
      showErrorIn(errorNotice, error);
      input.value ||= typed;
    }
    return errorNotice.hidden;
  }
  input.onpaste = (event) => {
    const lines = event.clipboardData
      .getData("text")
      .trim()
      .split(/\s*[\r\n\t]+\s*/);
    if (lines.length < 2) return; // a column from a spreadsheet would otherwise become one long name
    event.preventDefault();
    input.setRangeText(lines.join(", "), input.selectionStart, input.selectionEnd, "end");
  };
  function onsubmit(event) {
    event.preventDefault();
    if (input.value.trim()) submit();
    else onEmpty?.();
  }
  const element = h(
    "form.stack",
    { onsubmit },
    h("div.row", null, input, h("button", null, "Add")),
    errorNotice,
  );
  return { element, input, submit };
}

export function renameClass(name) {
  const input = h("input", { value: name, "aria-label": "New name", autocomplete: "off", required: true });
  const hint = h("p.quiet", null, "Its labels go with it. The model reads the name, so plain words help.");
  ask(`Rename “${name}”`, [input, hint], "Rename", () => change("classes/rename", { name, to: input.value }));
  input.select();
}

export function mergeClass(name, suggested) {
  const others = [...state.classes.filter((entry) => entry.name !== name), { name: "none of these" }];
  const select = h(
    "select",
    { "aria-label": "Merge into" },
    others.map((entry) => h("option", { selected: entry.name === suggested }, entry.name)),
  );
  const labels = counted(state.classes.find((entry) => entry.name === name).labels, "label");
  const hint = h(
    "p.quiet",
    null,
    `This class ends, and its ${labels} will belong to the other. Undo does not part them again.`,
  );
  ask(`Merge “${name}” into`, [select, hint], "Merge", async () => {
    const to = others[select.selectedIndex].name;
    await change("classes/merge", { name, to });
    toast(`Merged “${name}” into “${to}”`);
  });
}
