// What the screens with a grid share: its target, its keys, and the button that selects.

import { number } from "../dom.js";
import { offeredClasses } from "./answer-panel.js";
import { button, numberedClasses } from "./parts.js";
import { openViewer } from "./viewer.js";

/** Opens the image under the cursor. It is answered alone, whatever else is selected. */
export function enlargeIn(grid) {
  grid.step(0);
  openViewer({
    current: () => grid.current,
    step: (by) => grid.step(by),
    blind: Boolean(grid.current?.auditClasses),
  });
}

/** @returns {import("./target.js").Target | null} */
export function targetIn(grid) {
  if (!grid.images.length) return null;
  const isChosen = grid.selection.length > 0;
  return {
    images: grid.highlighted,
    element: grid.element,
    numbered: grid.current.auditClasses ? offeredClasses(grid.current) : numberedClasses(),
    isChosen,
    moveOn: isChosen ? (answered) => grid.release(answered) : undefined,
  };
}

/** The keys that move, select and enlarge. */
export function keysOf(grid) {
  return {
    ...grid.keys(),
    t: () => grid.toggle(),
    a: () => grid.selectInView(),
    Escape: () => grid.selectNone(),
    " ": () => enlargeIn(grid),
  };
}

/** Selects all in view, or ends the selection. */
export function selectButton(grid) {
  const selected = grid.selection.length;
  return selected
    ? button(`${number(selected)} selected ×`, "Esc", () => grid.selectNone(), ".plain.select")
    : button("Select all in view", "A", () => grid.selectInView(), ".select");
}
