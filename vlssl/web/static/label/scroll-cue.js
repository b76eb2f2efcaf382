// Shows that a list goes on beyond its edge. A phone draws no scroll bar until the user scrolls.

import { h } from "../dom.js";

const SLACK_PIXELS = 6; // less than this beyond an edge is only padding

/**
 * Wraps a scrolling element in a frame, which shows an arrow on each side where there is more.
 * @param {Element} element
 * @returns {Element} The frame, which has taken the element's place.
 */
export function withScrollCue(element) {
  const frame = h("div.scroll-cue");

  function update() {
    const { scrollLeft, scrollTop, scrollWidth, scrollHeight, clientWidth, clientHeight } = element;
    const hidden = {
      left: scrollLeft,
      right: scrollWidth - clientWidth - scrollLeft,
      above: scrollTop,
      below: scrollHeight - clientHeight - scrollTop,
    };
    const sides = Object.keys(hidden).filter((side) => hidden[side] > SLACK_PIXELS);
    frame.dataset.more = sides.join(" ");
  }

  element.addEventListener("scroll", update, { passive: true });
  new ResizeObserver(update).observe(element);
  new MutationObserver(update).observe(element, { childList: true, subtree: true });
  element.replaceWith(frame);
  frame.append(element);
  return frame;
}
