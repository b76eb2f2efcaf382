// The two views in which an audit's images are answered: one at a time, and all answers in a grid.
// Neither knows a guess or a file's name, since either could sway the answer.

import { bar, fill, h, number } from "../dom.js";
import { answerPanel, offeredClasses } from "./answer-panel.js";
import { currentMark } from "./answers.js";
import { enlargeIn, keysOf, selectButton, targetIn } from "./grid-answers.js";
import { Grid } from "./grid.js";
import { inWords } from "./marks.js";
import { answerButton, button, empty, redraw, wholeName } from "./parts.js";
import { picture } from "./pictures.js";
import { clearAnswer, markAsNone, searchClass } from "./target.js";
import { openViewer } from "./viewer.js";

const PRELOADED = 6; // how many pictures are loaded ahead

/** @type {import("./marks.js").ShownImage[]} The sample, in the order in which it must be asked about. */
let images = [];
let frames = new Map(); // by id

const isOpen = (image) => currentMark(image).kind === "open";
const onShow = () => images.find(isOpen);
const enlarge = () => openViewer({ current: onShow, blind: true });

/** Takes the images of the audit that is open. Those that stay keep their identity, and so their cursor. */
export function setSample(fresh) {
  const earlier = new Map(images.map((image) => [image.id, image]));
  images = fresh.map((image) => Object.assign(earlier.get(image.id) ?? {}, image));
}

/** How many images of the sample have no answer, as far as this tab knows. */
export const openCount = () => images.filter(isOpen).length;

const stage = h("div.stage", { onclick: enlarge });
const caption = h("div.row.caption");
const panel = answerPanel(
  h("p.quiet.small.hint", null, "The model’s guess is hidden, so that it cannot sway you."),
);

function target() {
  const image = onShow();
  return image ? { images: [image], element: stage, numbered: offeredClasses(image) } : null;
}

function drawImage() {
  const open = images.filter(isOpen);
  const ahead = open.slice(0, PRELOADED);
  frames = new Map(ahead.map(({ id }) => [id, frames.get(id) ?? picture(id, "medium", "Image to audit")]));
  if (stage.firstChild !== frames.get(open[0].id)) fill(stage, frames.get(open[0].id));
  const done = images.length - open.length;
  redraw(caption, [done, images.length], () => [
    h("span.quiet.small.number", null, `${number(done)} of ${number(images.length)} answered`),
    h("span.grow", null, bar(done / images.length)),
    button("Larger", "Space", enlarge, ".plain.small"),
  ]);
  panel.draw(target());
}

/** The view of the first image without an answer. It needs one. */
export const askView = {
  element: h("div.desk", null, h("div.card.view", null, stage, caption), panel.element),
  update: drawImage,
  target,
  keys: { " ": enlarge },
};

const grid = new Grid({
  describe: currentMark,
  caption: (mark) => h(mark.kind === "class" ? "span" : "span.quiet", null, wholeName(inWords(mark))),
  onChange: drawActions,
  onEnlarge: () => enlargeIn(grid),
});
const actions = h("div.row.wrap.actions");
const nothing = h(
  "div.nothing",
  null,
  empty("No answers yet", "Your answers will show here, to be corrected."),
);

function drawActions() {
  const selected = grid.selection.length;
  const hasTarget = grid.highlighted.length > 0;
  actions.hidden = !grid.images.length;
  grid.element.classList.toggle("has-selection", selected > 0);
  redraw(actions, [selected, hasTarget], () => [
    selectButton(grid),
    answerButton(hasTarget, "Clear", "Del", clearAnswer),
    answerButton(hasTarget, "None of these", "X", markAsNone),
    answerButton(hasTarget, "Choose a class", "/", searchClass),
  ]);
}

/** The view of the images that have an answer. */
export const answersView = {
  element: h("div.card.subset", null, h("div.well", null, grid.element, nothing), actions),
  enter: () => grid.open(),
  update() {
    grid.show(images.filter((image) => !isOpen(image)));
    nothing.hidden = grid.images.length > 0;
    drawActions();
  },
  target: () => targetIn(grid),
  focus: () => grid.element.focus({ preventScroll: true }),
  keys: keysOf(grid),
};
