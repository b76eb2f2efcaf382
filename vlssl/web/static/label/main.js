// Starts the page, and shows the screen that the address names.
//
// A screen has an `element` and its `keys`. `enter(query)` runs when it is opened, and `update(undone)`
// whenever the state or this tab's answers change. `undone` is the action that was just undone, if any.

import { fill } from "../dom.js";
import { deliver, onAnswer, undo } from "./answers.js";
import { byClass } from "./by-class.js";
import { classes } from "./classes.js";
import { finish } from "./finish.js";
import { showError, drawFrame, drawSaved } from "./frame.js";
import { listenToKeys, showShortcuts } from "./keys.js";
import { next } from "./next.js";
import { openOutbox } from "./outbox.js";
import { drawProgress, progress } from "./progress.js";
import { review } from "./review.js";
import { start } from "./start.js";
import { onState, refresh, state } from "./store.js";
import { closeViewer, followViewer, zoom } from "./viewer.js";

const SCREENS = { start, next, class: byClass, doubts: review, classes, progress, finish };
const main = document.querySelector("main");
let shown = null; // the screen
let shownAt = null; // the address's hash when that was opened

function show(undone) {
  if (!state) return drawFrame();
  if (state.classes.length < 2 && location.hash !== "#start") history.replaceState(null, "", "#start");
  const [named, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(SCREENS, named) ? named : "next";
  const screen = SCREENS[name];
  drawFrame(name);
  drawProgress();
  if (shownAt !== location.hash) {
    closeViewer();
    if (screen !== shown) fill(main, screen.element);
    shown = screen;
    shownAt = location.hash;
    main.focus();
    screen.enter?.(new URLSearchParams(query));
  }
  screen.update?.(undone);
  followViewer();
}

/** Runs once, when the first state has arrived. */
function begin() {
  const unsent = openOutbox(state.project, (refusal) => {
    drawSaved();
    if (refusal) showError(`An answer was not saved. ${refusal.message}`);
  });
  for (const [answers, key] of unsent) deliver(answers, key);
  const go = (name) => () => {
    location.hash = name;
    show();
  };
  const everywhere = {
    n: go("next"),
    b: go("class"),
    d: go("doubts"),
    c: go("classes"),
    p: go("progress"),
    f: go("finish"),
    z: undo,
    "?": showShortcuts,
    "+": () => zoom(),
  };
  listenToKeys(() => ({ ...everywhere, ...shown.keys }), followViewer);
  addEventListener("hashchange", () => show());
  onAnswer(show);
}

main.onfocus = () => shown?.focus?.();
document.getElementById("help").onclick = showShortcuts;
onState(() => {
  if (state && !shown) begin();
  show();
});
refresh();
