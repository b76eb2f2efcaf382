// A grid of any number of images, with a cursor and a selection. Only the tiles in sight are in the page.

import { clamp, h, set } from "../dom.js";
import { picture } from "./parts.js";

// In CSS pixels.
const MIN_TILE_SIDE = 128;
const GAP = 10;
const CAPTION_HEIGHT = 26;

const SPARE_ROWS = 2; // drawn above and below those in sight
const SCROLL_PAUSE_MS = 80; // in a fast scroll, pictures load only once it has paused for this long

export class Grid {
  items = [];
  selected = new Set(); // of ids
  cursor = 0;
  #anchor = 0; // where a selection with Shift begins
  #tiles = new Map(); // by id
  #lastTop = 0;
  #timer;

  constructor({ caption, onSelect, onOpen }) {
    Object.assign(this, { caption, onSelect, onOpen });
    this.sheet = h("div.sheet");
    const attributes = { role: "listbox", tabindex: 0, "aria-label": "Images", "aria-multiselectable": true };
    this.element = h("div.grid", { ...attributes, onscroll: () => this.#draw() }, this.sheet);
    new ResizeObserver(() => this.#layOut()).observe(this.element);
  }

  get current() {
    return this.items[this.cursor];
  }

  /** Shows `items`. With `reset` it starts at the top, and otherwise the scroll and the selection stay. */
  show(items, reset) {
    this.items = items;
    if (reset) {
      this.#tiles.clear();
      this.sheet.replaceChildren();
      this.selected.clear();
      this.element.scrollTop = 0;
      this.#lastTop = 0;
      this.cursor = 0;
      this.#anchor = 0;
    } else if (this.selected.size) {
      this.selected = new Set(this.chosen().map((item) => item.id));
    }
    this.cursor = clamp(this.cursor, 0, items.length - 1);
    this.#layOut();
  }

  chosen() {
    return this.selected.size ? this.items.filter((item) => this.selected.has(item.id)) : [];
  }

  select(items, isSelected = true) {
    for (const { id } of items) {
      if (isSelected) this.selected.add(id);
      else this.selected.delete(id);
    }
    this.#draw();
    this.onSelect();
  }

  toggle() {
    this.#anchor = this.cursor;
    if (this.current) this.select([this.current], !this.selected.has(this.current.id));
  }

  /** The images of which at least half is in sight. */
  inView() {
    const { scrollTop, clientHeight } = this.element;
    const [first, last] = [scrollTop, scrollTop + clientHeight].map(
      (y) => Math.round(y / this.rowHeight) * this.columns,
    );
    return this.items.slice(first, last);
  }

  /** The keys that move the cursor. With Shift they select on their way. */
  keys() {
    const page = () => this.columns * Math.max(1, Math.floor(this.element.clientHeight / this.rowHeight));
    const steps = {
      ArrowLeft: () => -1,
      ArrowRight: () => 1,
      ArrowUp: () => -this.columns,
      ArrowDown: () => this.columns,
      PageUp: () => -page(),
      PageDown: page,
      Home: () => -Infinity,
      End: () => Infinity,
    };
    const mover = (step) => (event) => this.moveTo(this.cursor + step(), event.shiftKey);
    return Object.fromEntries(Object.entries(steps).map(([name, step]) => [name, mover(step)]));
  }

  moveTo(index, selecting) {
    this.cursor = clamp(index, 0, this.items.length - 1);
    const top = Math.floor(this.cursor / this.columns) * this.rowHeight;
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + this.rowHeight + GAP - clientHeight));
    if (!selecting) this.#anchor = this.cursor;
    const from = Math.min(this.#anchor, this.cursor);
    const to = Math.max(this.#anchor, this.cursor);
    this.select(selecting ? this.items.slice(from, to + 1) : []);
  }

  #layOut() {
    const width = this.element.clientWidth - GAP;
    this.columns = Math.max(1, Math.floor(width / (MIN_TILE_SIDE + GAP)));
    this.side = Math.max(1, Math.floor(width / this.columns) - GAP);
    this.rowHeight = this.side + CAPTION_HEIGHT + GAP;
    this.sheet.style.height = `${Math.ceil(this.items.length / this.columns) * this.rowHeight + GAP}px`;
    this.sheet.style.setProperty("--side", `${this.side}px`);
    this.#draw();
  }

  #newTile(item) {
    const tile = h(
      "div.tile",
      { id: `tile-${item.id}`, role: "option" },
      h("span.picture"),
      h("span.row.small", null, this.caption(item)),
    );
    tile.onclick = (event) => {
      if (event.shiftKey) return this.moveTo(tile.index, true);
      this.cursor = tile.index;
      this.toggle();
    };
    tile.ondblclick = this.onOpen;
    this.sheet.append(tile);
    this.#tiles.set(item.id, tile);
    return tile;
  }

  #draw() {
    const { scrollTop, clientHeight } = this.element;
    const { columns, rowHeight, items } = this;
    const first = Math.max(0, Math.floor(scrollTop / rowHeight) - SPARE_ROWS) * columns;
    const wanted = items.slice(
      first,
      (Math.ceil((scrollTop + clientHeight) / rowHeight) + SPARE_ROWS) * columns,
    );
    const ids = new Set(wanted.map((item) => item.id));
    for (const [id, tile] of this.#tiles) {
      if (ids.has(id)) continue;
      tile.querySelector("img")?.removeAttribute("src"); // which ends its request
      tile.remove();
      this.#tiles.delete(id);
    }
    wanted.forEach((item, offset) => {
      const tile = this.#tiles.get(item.id) ?? this.#newTile(item);
      const index = first + offset;
      const x = (index % columns) * (this.side + GAP);
      const y = Math.floor(index / columns) * rowHeight;
      const selected = this.selected.has(item.id);
      const appearance = [x, y, selected, index === this.cursor, items.length].join();
      tile.index = index;
      if (tile.appearance === appearance) return;
      tile.appearance = appearance;
      tile.classList.toggle("cursor", index === this.cursor);
      set(tile, {
        "aria-selected": selected,
        "aria-posinset": index + 1,
        "aria-setsize": items.length,
        style: { left: `${x + GAP}px`, top: `${y + GAP}px` },
      });
    });
    set(this.element, { "aria-activedescendant": this.#tiles.get(this.current?.id)?.id });
    clearTimeout(this.#timer);
    if (Math.abs(scrollTop - this.#lastTop) < rowHeight) this.#loadPictures();
    else this.#timer = setTimeout(() => this.#loadPictures(), SCROLL_PAUSE_MS);
    this.#lastTop = scrollTop;
  }

  #loadPictures() {
    for (const [id, tile] of this.#tiles) {
      const isPlaceholder = !tile.firstChild.dataset.id;
      if (isPlaceholder) tile.firstChild.replaceWith(picture(id, "small"));
    }
  }
}
