// Starts the page, and shows the screen that the address names.

import { fill } from "../dom.js";
import { deliver, onAnswer, undoStack } from "./answers.js";
import { auditScreen } from "./audit.js";
import { byClass } from "./by-class.js";
import { classes } from "./classes.js";
import { finish } from "./finish.js";
import { drawFrame, drawSaved, showError } from "./frame.js";
import { listenToKeys, showShortcuts } from "./keys.js";
import { next } from "./next.js";
import { openOutbox } from "./outbox.js";
import { reloadFailed } from "./pictures.js";
import { drawProgress, progress } from "./progress.js";
import { reloadAhead } from "./queue.js";
import { review } from "./review.js";
import { withScrollCue } from "./scroll-cue.js";
import { search } from "./search.js";
import { start } from "./start.js";
import { connectionError, onState, refresh, state } from "./store.js";
import { answerKeys, setTargetFinder, undo } from "./target.js";
import { closeViewer, drawViewer, viewerKeys, viewerTarget } from "./viewer.js";

/**
 * @typedef {object} Screen
 * @property {Element} element
 * @property {(query: URLSearchParams) => void} [enter] Runs when the screen is opened.
 * @property {(undone?: object[]) => void} update Runs whenever the state or this tab's answers change.
 * @property {() => import("./target.js").Target | null} [target] The images that an answer would go to.
 * @property {() => void} [focus] Passes the keyboard's focus on to a part of the screen.
 * @property {Object<string, (event: KeyboardEvent) => void>} [keys] Its keys, apart from those that answer.
 */

const SCREENS = {
  start,
  next,
  class: byClass,
  search,
  doubts: review,
  classes,
  audit: auditScreen,
  progress,
  finish,
};
const SCREEN_KEYS = {
  n: "next",
  b: "class",
  q: "search",
  d: "doubts",
  c: "classes",
  u: "audit",
  p: "progress",
  f: "finish",
};

const main = document.querySelector("main");
const undoButton = document.getElementById("undo");
let openScreen = null;
let openedAt = null; // the address's hash when that was opened
let wasDisconnected = false;
let heldBefore = 0; // how many images audits held at the last drawing

function enter(screen, query) {
  closeViewer();
  if (screen !== openScreen) fill(main, screen.element);
  openScreen = screen;
  openedAt = location.hash;
  main.focus();
  screen.enter?.(new URLSearchParams(query));
}

function draw(undone) {
  if (!state) return drawFrame();
  if (state.classes.length < 2 && location.hash !== "#start") history.replaceState(null, "", "#start");
  const [named, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(SCREENS, named) ? named : "next";
  drawFrame(name);
  drawProgress();
  undoButton.disabled = !undoStack.length;
  // An audit that is drawn elsewhere may take images that are on screen, with their guesses.
  const mayShowHeld = state.held > heldBefore && name !== "audit";
  heldBefore = state.held;
  if (openedAt !== location.hash || mayShowHeld) enter(SCREENS[name], query);
  openScreen.update(undone);
  drawViewer();
}

function goTo(name) {
  location.hash = name;
  draw(); // at once, so that the next key finds the new screen
}

/** The handler of each key that works now. */
function currentKeys() {
  const everywhere = { z: undo, "?": showShortcuts };
  for (const [letter, name] of Object.entries(SCREEN_KEYS)) everywhere[letter] = () => goTo(name);
  return { ...everywhere, ...answerKeys(), ...(viewerKeys() ?? openScreen.keys) };
}

/** Runs once, when the first state has arrived. */
function begin() {
  const unsent = openOutbox(state.project, (refusal) => {
    drawSaved();
    if (refusal) showError(`An answer was not saved. ${refusal.message}`);
  });
  for (const [answers, key] of unsent) deliver(answers, key);
  setTargetFinder(() => viewerTarget() ?? openScreen.target?.() ?? null);
  listenToKeys(currentKeys, () => draw());
  addEventListener("hashchange", () => draw());
  onAnswer(draw);
}

function reloadPicturesAfterOutage() {
  if (wasDisconnected && !connectionError) {
    reloadFailed(document.querySelectorAll(".picture.failed"));
    reloadAhead();
  }
  wasDisconnected = Boolean(connectionError);
}

withScrollCue(document.getElementById("tabs"));
main.onfocus = () => openScreen?.focus?.();
undoButton.onclick = undo;
document.getElementById("help").onclick = showShortcuts;
onState(() => {
  if (state && !openScreen) begin();
  reloadPicturesAfterOutage();
  draw();
});
refresh();
