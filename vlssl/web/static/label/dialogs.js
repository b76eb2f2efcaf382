// Modal dialogs: the frame that all share, and one that asks before a change.

import { h } from "../dom.js";
import { button } from "./parts.js";

/** Opens a dialog around what `build(close)` returns. Resolves to what `close` is given, or to null. */
export function openDialog(kind, label, build) {
  return new Promise((resolve) => {
    const dialog = h(`dialog.${kind}`, { "aria-label": label });
    const close = (result = null) => {
      dialog.close();
      dialog.remove();
      resolve(result);
    };
    dialog.onclose = () => close();
    dialog.onmousedown = (event) => event.target === dialog && close(); // the backdrop, since the content covers the rest
    dialog.append(build(close));
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** `act` runs when the user agrees. If it fails, the dialog stays open and says why. */
export function ask(title, content, verb, act) {
  return openDialog("ask", title, (close) => {
    const fault = h("p.notice.bad", { role: "alert", hidden: true }), agree = h("button.primary", null, verb);
    async function onsubmit(event) {
      event.preventDefault();
      agree.disabled = true;
      try {
        await act();
        close(true);
      } catch (error) {
        Object.assign(fault, { hidden: false, textContent: error.message });
        agree.disabled = false;
      }
    }
    const buttons = h("div.row.end", null, button("Cancel", null, () => close()), agree);
    return h("form.stack", { onsubmit }, h("h2", null, title), content, fault, buttons);
  });
}
