// Modal dialogs: the frame that all share, and one that asks before a change.

import { h } from "../dom.js";
import { button, errorLine, showErrorIn } from "./parts.js";

/**
 * Opens a modal dialog.
 * @param {string} kind Its CSS class.
 * @param {string} label Its name for screen readers.
 * @param {(close: (result?: any) => void) => Element} build Makes its content.
 * @returns {Promise<any>} What `close` is given, or null.
 */
export function openDialog(kind, label, build) {
  return new Promise((resolve) => {
    const dialog = h(`dialog.${kind}`, { "aria-label": label });
    const close = (result = null) => {
      dialog.close();
      dialog.remove();
      resolve(result);
    };
    dialog.oncancel = () => close(); // at once, so that the key after Esc reaches the screen
    // The content covers the dialog, so a click on the dialog itself is on its backdrop.
    // A drag that only ends there, as when text is selected, is no such click.
    let isPressOnBackdrop = false;
    dialog.onmousedown = (event) => {
      isPressOnBackdrop = event.target === dialog;
    };
    dialog.onclick = () => {
      if (isPressOnBackdrop) close();
      isPressOnBackdrop = false;
    };
    dialog.append(build(close));
    document.body.append(dialog);
    dialog.showModal();
  });
}

/**
 * Asks for confirmation of a change. If the change fails, the dialog stays open and says why.
 * @param {string} title
 * @param {Node | Node[]} content
 * @param {string} verb The text of the button that agrees.
 * @param {() => Promise<void>} onAgree Makes the change.
 */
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
    const buttons = h("div.row.end", null, button("Cancel", null, close), agree);
    return h("form.stack", { onsubmit }, h("h2", null, title), content, errorNotice, buttons);
  });
}
