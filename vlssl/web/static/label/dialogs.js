// Modal dialogs: the frame that all share, and one that asks before a change.

import { h } from "../dom.js";
import { button, errorLine, showErrorIn } from "./parts.js";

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
    // The content covers the dialog, so a click on the dialog itself is on its backdrop.
    dialog.onmousedown = (event) => {
      if (event.target === dialog) close();
    };
    dialog.append(build(close));
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** Asks for confirmation, and then runs `onAgree`. If that fails, the dialog stays open and says why. */
export function ask(title, content, verb, onAgree) {
  return openDialog("ask", title, (close) => {
    const errorNotice = errorLine();
    const agree = h("button.primary", null, verb);
    async function onsubmit(event) {
      event.preventDefault();
      agree.disabled = true;
      try {
        await onAgree();
        close(true);
      } catch (error) {
        showErrorIn(errorNotice, error);
        agree.disabled = false;
      }
    }
    const buttons = h(
      "div.row.end",
      null,
      button("Cancel", null, () => close()),
      agree,
    );
    return h("form.stack", { onsubmit }, h("h2", null, title), content, errorNotice, buttons);
  });
}
