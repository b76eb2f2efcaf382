// The larger view of one image. It covers the screen, but neither the notices nor the status bar.
// While it is open, its image is the target of every key.

import { fill, h } from "../dom.js";
import { answerPanel, offeredClasses } from "./answer-panel.js";
import { currentMark, fetchList } from "./answers.js";
import { drawHeat, heatButton, heatCaption, toggleHeat } from "./heat-view.js";
import { button, focusScreen, markBadge, redraw, wholeName } from "./parts.js";
import { imageAddress, picture } from "./pictures.js";
import { state } from "./store.js";
import { findSimilar } from "./target.js";

/**
 * Where the larger view gets its image. It may also have a `Target`'s `moveOn` and `canPassOver`.
 * @typedef {object} ViewerSource
 * @property {() => import("./marks.js").ShownImage | undefined} current The view closes if there is none.
 * @property {(by: number) => void} [step] Moves to a neighbouring image.
 * @property {boolean} [blind] Whether nothing may hint at the image's class, as in an audit.
 */

const element = document.getElementById("viewer");
const stage = h("div.stage", { onclick: zoom });
const caption = h("div.row.wrap.grow.small");
const panel = answerPanel();
const similar = button("Find similar", "M", findSimilar);
const controls = h(
  "div.row.caption",
  null,
  caption,
  similar,
  heatButton,
  button("Zoom", "+", zoom),
  button("Close", "Esc", closeViewer),
);
fill(element, h("div.card.view", null, stage, heatCaption, controls), panel.element);

let source = null; // while the view is open
let card = null; // the server's latest word on the image: its file's name and its mark, but never its guess
let cardWanted = null; // the image and the state for which `card` was last asked for

function setSource(newSource) {
  source = newSource;
  element.hidden = !source;
  similar.hidden = Boolean(source?.blind) || state.classes.length < 2; // which leaves only the first screen
  for (const covered of document.querySelectorAll("main, #progress")) covered.inert = Boolean(source);
  document.body.classList.toggle("viewing", Boolean(source));
  fill(stage);
  drawHeat(null);
  focusScreen();
}

/** @param {ViewerSource} newSource */
export function openViewer(newSource) {
  if (!newSource.current()) return;
  setSource(newSource);
  drawViewer();
}

/** Closes the larger view, if it is open. */
export function closeViewer() {
  if (source) setSource(null);
}

/** @returns {import("./target.js").Target | null} The enlarged image, if the view is open. */
export function viewerTarget() {
  const image = source?.current();
  if (!image) return null;
  const { moveOn, canPassOver } = source;
  return { images: [image], element, numbered: offeredClasses(image), moveOn, canPassOver };
}

/** The keys that take the place of the screen's own, or null if the view is closed. */
export function viewerKeys() {
  if (!source) return null;
  return {
    " ": closeViewer,
    Escape: closeViewer,
    "+": () => zoom(),
    h: toggleHeat,
    ArrowLeft: () => source.step?.(-1),
    ArrowRight: () => source.step?.(1),
  };
}

/** Zooms in or out, around the point that was clicked or else the centre. */
function zoom(click) {
  const frame = stage.firstChild;
  const box = stage.getBoundingClientRect();
  const x = click ? (click.clientX - box.left) / box.width : 0.5;
  const y = click ? (click.clientY - box.top) / box.height : 0.5;
  frame.classList.toggle("zoomed");
  frame.scrollTo(x * (frame.scrollWidth - frame.clientWidth), y * (frame.scrollHeight - frame.clientHeight));
}

/** The medium picture is often at hand. The large one covers it once it has loaded. */
function enlargedPicture({ id, file }) {
  const frame = picture(id, "medium", file);
  const large = h("img", { src: imageAddress(id, "large"), alt: "", draggable: "false" });
  large.onload = () => frame.append(large);
  return frame;
}

async function fetchCard(id) {
  const wanted = `${id} ${state.revision}`;
  if (wanted === cardWanted) return;
  cardWanted = wanted;
  const reply = await fetchList(`cards/${id}`).catch(() => null);
  if (!reply || wanted !== cardWanted) return;
  card = { ...reply.list, fetchedAt: reply.fetchedAt };
  drawViewer();
}

/** Shows the source's current image, with its answer as it is now. */
export function drawViewer() {
  const target = viewerTarget();
  if (!target) return closeViewer();
  const [image] = target.images;
  if (stage.firstChild?.dataset.id !== image.id) fill(stage, enlargedPicture(image));
  drawHeat(source.blind || state.classes.length < 2 ? null : stage.firstChild);
  if (!source.blind) fetchCard(image.id);
  const latest = card?.id === image.id ? card : image;
  const mark = currentMark(latest);
  redraw(caption, [latest.file, mark], () => [
    h("b.mark", null, markBadge(mark)),
    latest.file && h("span.quiet.file", null, wholeName(latest.file)),
  ]);
  panel.draw(target);
}
