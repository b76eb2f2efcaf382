// The form that adds classes, and the dialogs that rename and merge them.

import { counted, h } from "../dom.js";
import { tellClassChange } from "./answers.js";
import { addClasses, merge, rename } from "./class-requests.js";
import { ask } from "./dialogs.js";
import { tell } from "./frame.js";
import { NONE_OF_THESE } from "./marks.js";
import { errorLine, showErrorIn } from "./parts.js";
import { pickClass } from "./picker.js";
import { classIndex, classNames, presentName, state } from "./store.js";

/** A column from a spreadsheet would otherwise be pasted as one long name. */
function pasteLinesAsList(event) {
  const text = event.clipboardData.getData("text").trim();
  const lines = text.split(/\s*[\r\n\t]+\s*/);
  if (lines.length < 2) return;
  event.preventDefault();
  const input = event.target;
  input.setRangeText(lines.join(", "), input.selectionStart, input.selectionEnd, "end");
  input.dispatchEvent(new Event("input"));
}

/**
 * A field for new names, between commas.
 * @param {string} placeholder
 * @param {() => void} [onEmpty] Called if the form is submitted with no name.
 * @returns {{ element: Element, input: HTMLInputElement, submit: () => Promise<boolean> }} `submit` adds
 *   whatever has been typed, and tells whether that succeeded.
 */
export function classForm(placeholder, onEmpty) {
  const input = h("input.grow", {
    placeholder,
    "aria-label": "New classes, between commas",
    autocomplete: "off",
    autocapitalize: "off",
    onpaste: pasteLinesAsList,
  });
  const errorNotice = errorLine();

  async function submit() {
    const typed = input.value;
    const names = typed
      .split(/[,，\n]/)
      .map((name) => name.trim())
      .filter(Boolean);
    input.value = "";
    errorNotice.hidden = true;
    if (!names.length) return true;
    try {
      tell("Adding the classes…");
      await addClasses(names);
      tellClassChange(`The project has ${counted(state.classes.length, "class")}.`);
      return true;
    } catch (error) {
      tell("");
      showErrorIn(errorNotice, error);
      input.value ||= typed;
      return false;
    }
  }

  function onsubmit(event) {
    event.preventDefault();
    if (input.value.trim()) submit();
    else onEmpty?.();
  }

  const row = h("div.row", null, input, h("button", null, "Add"));
  return { element: h("form.stack", { onsubmit }, row, errorNotice), input, submit };
}

/** Asks for a class's new name, and renames it. */
export function renameClass(name) {
  const input = h("input", { value: name, "aria-label": "New name", autocomplete: "off", required: true });
  const hint = h("p.quiet", null, "Its labels go with it. The model reads the name, so plain words help.");
  ask(`Rename “${name}”`, [input, hint], "Rename", async () => {
    await rename(name, input.value);
    tellClassChange(`Renamed “${name}” to “${presentName(name)}”.`);
  });
  input.select();
}

/** Asks which class the class `name` is to join, with the `suggested` one first, and then for confirmation. */
export async function mergeClass(name, suggested) {
  const labels = counted(state.classes[classIndex(name)].labels, "label");
  const names = [...classNames().filter((other) => other !== name), NONE_OF_THESE];
  const to = await pickClass("Merge into which class?", {
    names,
    likely: suggested ? [suggested] : [],
    canAdd: false,
  });
  if (to == null) return;
  const hint = h(
    "p.quiet",
    null,
    `The first class ends, and the second gets its ${labels}. This cannot be undone.`,
  );
  ask(`Merge “${name}” into “${to}”?`, hint, "Merge", async () => {
    await merge(name, to);
    tellClassChange(`Merged “${name}” into “${to}”.`);
  });
}
