// Adding, renaming, merging and removing classes.

import { counted, h } from "../dom.js";
import { acts } from "./answers.js";
import { post } from "./api.js";
import { ask } from "./dialogs.js";
import { toast } from "./frame.js";
import { allSent, stuck } from "./outbox.js";
import { refresh, state } from "./store.js";

async function change(path, body) {
  if (stuck) throw stuck;
  await allSent(); // earlier answers mean the classes as they were
  const result = await post(path, body);
  if (path !== "classes") acts.length = 0;
  await refresh();
  return result;
}

/** Resolves to the names as the project spells them. */
export const addClasses = (names) => change("classes", { names });
export const removeClass = (name) => change("classes/remove", { name });

/** A field for new names, between commas. */
export function classForm(placeholder, onEmpty) {
  const input = h("input.grow", { placeholder, "aria-label": "New classes, between commas", autocomplete: "off", autocapitalize: "off" });
  const fault = h("p.notice.bad", { role: "alert", hidden: true });
  async function submit() {
    const typed = input.value, names = typed.split(/[,，\n]/).map((name) => name.trim()).filter(Boolean);
    input.value = "";
    try {
      if (names.length) await addClasses(names);
      fault.hidden = true;
    } catch (error) {
      Object.assign(fault, { hidden: false, textContent: error.message });
      input.value ||= typed;
    }
    return fault.hidden;
  }
  input.onpaste = (event) => {
    const lines = event.clipboardData.getData("text").trim().split(/\s*[\r\n\t]+\s*/);
    if (lines.length < 2) return; // a column from a spreadsheet would otherwise become one long name
    event.preventDefault();
    input.setRangeText(lines.join(", "), input.selectionStart, input.selectionEnd, "end");
  };
  function onsubmit(event) {
    event.preventDefault();
    if (input.value.trim()) submit();
    else onEmpty?.();
  }
  const element = h("form.stack", { onsubmit }, h("div.row", null, input, h("button", null, "Add")), fault);
  return { element, input, submit };
}

export function renameClass(name) {
  const input = h("input", { value: name, "aria-label": "New name", autocomplete: "off", required: true });
  const hint = h("p.quiet", null, "Its labels go with it. The model reads the name, so plain words help.");
  ask(`Rename “${name}”`, [input, hint], "Rename", () => change("classes/rename", { name, to: input.value }));
  input.select();
}

export function mergeClass(name, suggested) {
  const others = [...state.classes.filter((own) => own.name !== name), { name: "none of these" }];
  const select = h("select", { "aria-label": "Merge into" }, others.map((own) => h("option", { selected: own.name === suggested }, own.name)));
  const labels = counted(state.classes.find((own) => own.name === name).labels, "label");
  const hint = h("p.quiet", null, `This class ends, and its ${labels} will belong to the other. Undo does not part them again.`);
  ask(`Merge “${name}” into`, [select, hint], "Merge", async () => {
    const to = others[select.selectedIndex].name;
    await change("classes/merge", { name, to });
    toast(`Merged “${name}” into “${to}”`);
  });
}
