// A grid of any number of images, with a cursor and a selection. Only the tiles in sight are in the page.

import { clamp, h, set } from "../dom.js";
import { redraw } from "./parts.js";
import { inSightSince, picture } from "./pictures.js";

// In CSS pixels.
const MIN_TILE_SIDE = 128;
const MIN_TILE_SIDE_WHEN_LOW = 96; // in a grid that is lower than two tiles, as on a phone on its side
const GAP = 10;
const MIN_CAPTION_HEIGHT = 26;

const SPARE_ROWS = 2; // drawn above and below those in sight
const SCROLL_PAUSE_MS = 80; // in a fast scroll, pictures load only once it has paused for this long

const hasOnlyTouch = () => matchMedia("(hover: none) and (pointer: coarse)").matches;

export class Grid {
  /** @type {import("./marks.js").ShownImage[]} */
  images = [];
  #selectedIds = new Set();
  #cursor = 0;
  #hasOutline = false; // whether the cursor can be seen. Only then is its image a target.
  #anchor = 0; // where a selection with Shift begins
  #tiles = new Map(); // by id
  #columns = 1;
  #side = MIN_TILE_SIDE;
  #captionHeight = MIN_CAPTION_HEIGHT; // it grows until every caption that was drawn fits
  #lastTop = 0;
  #timer;
  #sheet = h("div.sheet");
  #callbacks;

  /**
   * @param {object} callbacks
   * @param {(image: object) => any} callbacks.describe All that an image's caption depends on, as plain data.
   * @param {(description: any) => Node[]} callbacks.caption The caption for such a description.
   * @param {() => void} callbacks.onChange Called when the selection or the cursor has changed.
   * @param {() => void} callbacks.onEnlarge Called to enlarge the image under the cursor.
   */
  constructor(callbacks) {
    this.#callbacks = callbacks;
    const attributes = { role: "listbox", tabindex: 0, "aria-label": "Images", "aria-multiselectable": true };
    this.element = h("div.grid", { ...attributes, onscroll: () => this.#draw() }, this.#sheet);
    new ResizeObserver(() => this.#layOut()).observe(this.element);
  }

  /** The image under the cursor. */
  get current() {
    return this.images[this.#cursor];
  }

  /** The selected images, in order. */
  get selection() {
    return this.#selectedIds.size ? this.images.filter(({ id }) => this.#selectedIds.has(id)) : [];
  }

  /** The images that stand out: the selection, or else the one with the cursor's outline. */
  get highlighted() {
    if (this.#selectedIds.size) return this.selection;
    return this.#hasOutline && this.current ? [this.current] : [];
  }

  get #rowHeight() {
    return this.#side + this.#captionHeight + GAP;
  }

  /** Empties the grid for a subset that the user has opened. With a keyboard, its first image is outlined. */
  open() {
    this.#hasOutline = !hasOnlyTouch();
    this.reset([]);
  }

  /** Shows other images, from the top and with nothing selected. A hidden outline stays hidden. */
  reset(images) {
    this.#tiles.clear();
    this.#sheet.replaceChildren();
    this.#selectedIds.clear();
    this.element.scrollTop = 0;
    this.#lastTop = 0;
    this.#cursor = 0;
    this.#anchor = 0;
    this.#captionHeight = MIN_CAPTION_HEIGHT;
    this.show(images);
  }

  /** Shows `images`. The scroll and the selection stay, and the cursor stays on its image if that is left. */
  show(images) {
    const cursorIndex = images.indexOf(this.current);
    this.images = images;
    this.#selectedIds = new Set(this.selection.map(({ id }) => id));
    this.#cursor = cursorIndex >= 0 ? cursorIndex : clamp(this.#cursor, 0, images.length - 1);
    this.#layOut();
  }

  /** Selects every image that is on screen. */
  selectInView() {
    const isInView = ({ id }) => this.#tiles.has(id) && inSightSince(id, this.element).frame < Infinity;
    this.#select(this.images.filter(isInView), true);
  }

  /** Empties the selection. */
  selectNone() {
    this.#select(this.selection, false);
  }

  /** Selects or deselects the image under the cursor. */
  toggle() {
    this.#anchor = this.#cursor;
    if (this.current) this.#select([this.current], !this.#selectedIds.has(this.current.id));
  }

  /** Ends a selection that has been answered. The outline goes too, so that a second press finds no target. */
  release(answered) {
    this.#cursor = Math.max(0, this.images.indexOf(answered[0]));
    this.#hasOutline = false;
    this.#select(answered, false);
  }

  /** Puts the cursor on the image at `index`, and scrolls to it. With `isSelecting`, it selects on its way. */
  moveTo(index, isSelecting = false) {
    this.#cursor = clamp(index, 0, this.images.length - 1);
    this.#hasOutline = true;
    const top = Math.floor(this.#cursor / this.#columns) * this.#rowHeight;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + this.#rowHeight + GAP - clientHeight));
    if (!isSelecting) this.#anchor = this.#cursor;
    const first = Math.min(this.#anchor, this.#cursor);
    const last = Math.max(this.#anchor, this.#cursor);
    this.#select(isSelecting ? this.images.slice(first, last + 1) : [], true);
  }

  /** Moves the cursor by a number of images. */
  step(by, isSelecting = false) {
    this.moveTo(this.#cursor + by, isSelecting);
  }

  /** The keys that move the cursor. With Shift they select on their way. */
  keys() {
    const page = () => this.#columns * Math.max(1, Math.floor(this.element.clientHeight / this.#rowHeight));
    // An arrow first shows a cursor that was hidden, and moves it only from then on.
    const arrow = (distance) => (event) => {
      const isHidden = !this.#hasOutline && !this.#selectedIds.size;
      this.step(isHidden ? 0 : distance(), event.shiftKey);
    };
    const jump = (distance) => (event) => this.step(distance(), event.shiftKey);
    return {
      ArrowLeft: arrow(() => -1),
      ArrowRight: arrow(() => 1),
      ArrowUp: arrow(() => -this.#columns),
      ArrowDown: arrow(() => this.#columns),
      PageUp: jump(() => -page()),
      PageDown: jump(page),
      Home: jump(() => -Infinity),
      End: jump(() => Infinity),
    };
  }

  #select(images, isSelected) {
    for (const { id } of images) {
      if (isSelected) this.#selectedIds.add(id);
      else this.#selectedIds.delete(id);
    }
    this.#draw();
    this.#callbacks.onChange();
  }

  #onTileClick(event, index) {
    if (event.target.closest(".enlarge")) {
      this.moveTo(index);
      this.#callbacks.onEnlarge();
    } else if (event.shiftKey) {
      this.moveTo(index, true);
    } else {
      const isDoubleClick = event.detail === 2 && index === this.#cursor;
      this.#cursor = index;
      this.#hasOutline = isDoubleClick;
      this.toggle(); // the second half of a double click takes back the first
      if (isDoubleClick) this.#callbacks.onEnlarge();
    }
  }

  #layOut() {
    const width = this.element.clientWidth - GAP;
    const isLow = this.element.clientHeight < 2 * MIN_TILE_SIDE;
    this.#columns = Math.max(1, Math.floor(width / ((isLow ? MIN_TILE_SIDE_WHEN_LOW : MIN_TILE_SIDE) + GAP)));
    this.#side = Math.max(1, Math.floor(width / this.#columns) - GAP);
    this.#sheet.style.height = `${Math.ceil(this.images.length / this.#columns) * this.#rowHeight + GAP}px`;
    this.#sheet.style.setProperty("--side", `${this.#side}px`);
    this.#sheet.style.setProperty("--caption-height", `${this.#captionHeight}px`);
    this.#draw();
  }

  #newTile({ id }) {
    const placeholder = h("span.picture");
    const caption = h("span.row.small.tile-caption");
    const enlarge = h("span.enlarge", { title: "Larger view", "aria-hidden": true });
    const element = h("div.tile", { id: `tile-${id}`, role: "option" }, placeholder, caption, enlarge);
    const tile = { element, placeholder, caption };
    element.onclick = (event) => this.#onTileClick(event, tile.index);
    this.#sheet.append(element);
    this.#tiles.set(id, tile);
    return tile;
  }

  #drawTile(image, index) {
    const tile = this.#tiles.get(image.id) ?? this.#newTile(image);
    tile.index = index;
    const description = this.#callbacks.describe(image);
    redraw(tile.caption, description, () => this.#callbacks.caption(description));
    tile.element.classList.toggle("cursor", this.#hasOutline && index === this.#cursor);
    const left = GAP + (index % this.#columns) * (this.#side + GAP);
    const top = GAP + Math.floor(index / this.#columns) * this.#rowHeight;
    set(tile.element, {
      "aria-selected": this.#selectedIds.has(image.id),
      "aria-posinset": index + 1,
      "aria-setsize": this.images.length,
      style: { left: `${left}px`, top: `${top}px` },
    });
  }

  #removeTilesExcept(images) {
    const wantedIds = new Set(images.map(({ id }) => id));
    for (const [id, { element }] of this.#tiles) {
      if (wantedIds.has(id)) continue;
      element.querySelector("img")?.removeAttribute("src"); // which ends its request
      element.remove();
      this.#tiles.delete(id);
    }
  }

  #draw() {
    const { scrollTop, clientHeight, clientWidth } = this.element;
    if (!clientWidth) return; // the grid is not on the page
    const firstRow = Math.max(0, Math.floor(scrollTop / this.#rowHeight) - SPARE_ROWS);
    const endRow = Math.ceil((scrollTop + clientHeight) / this.#rowHeight) + SPARE_ROWS;
    const first = firstRow * this.#columns;
    const wanted = this.images.slice(first, endRow * this.#columns);
    this.#removeTilesExcept(wanted);
    wanted.forEach((image, offset) => this.#drawTile(image, first + offset));
    set(this.element, { "aria-activedescendant": this.#tiles.get(this.current?.id)?.element.id });

    clearTimeout(this.#timer);
    if (Math.abs(scrollTop - this.#lastTop) <= this.#rowHeight) this.#loadPictures();
    else this.#timer = setTimeout(() => this.#loadPictures(), SCROLL_PAUSE_MS);
    this.#lastTop = scrollTop;

    const tallestCaption = Math.max(...[...this.#tiles.values()].map(({ caption }) => caption.offsetHeight));
    if (tallestCaption > this.#captionHeight) {
      this.#captionHeight = tallestCaption;
      this.#layOut();
    }
  }

  #loadPictures() {
    for (const [id, { placeholder }] of this.#tiles) {
      if (placeholder.parentNode) placeholder.replaceWith(picture(id, "small"));
    }
  }
}
