// The pictures on the page, and which of them the user can see.

import { h } from "../dom.js";
import { withToken } from "../token.js";

const DRAWING_MS = 90;
const SHARE_IN_SIGHT = 0.4; // of a picture, for it to count as being on screen

const sightings = new WeakMap(); // for each frame: { size, loadedAt, inSightAt }, with Infinity for "not now"
const idsEverShown = new Set();

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, intersectionRatio, time } of entries) {
      record(target, { inSightAt: intersectionRatio >= SHARE_IN_SIGHT ? time : Infinity });
    }
  },
  { threshold: SHARE_IN_SIGHT },
);

function record(frame, news) {
  const { loadedAt, inSightAt } = Object.assign(sightings.get(frame), news);
  const isShown = Math.max(loadedAt, inSightAt) < Infinity;
  frame.classList.toggle("shown", isShown);
  if (isShown) idsEverShown.add(frame.dataset.id);
}

/** The address of an image. `size` is small, medium or large. */
export const imageAddress = (id, size) => withToken(`/images/${id}/${size}`);

/** Waits until the next image is drawn. On a small machine, any work of the server would delay that. */
export const afterDrawing = () => new Promise((resolve) => setTimeout(resolve, DRAWING_MS));

/**
 * A frame with an image in it. If the image cannot be had, the frame says so.
 * @param {string} id
 * @param {"small" | "medium" | "large"} size
 * @param {string} [alt]
 */
export function picture(id, size, alt = "") {
  const image = h("img", { src: imageAddress(id, size), alt, draggable: "false" });
  const excuse = h("span.missing.small", null, "This image cannot be loaded.");
  const frame = h("span.picture", { "data-id": id }, image);
  image.onload = () => {
    frame.classList.remove("failed");
    excuse.remove();
    record(frame, { loadedAt: performance.now() });
  };
  image.onerror = () => {
    frame.classList.add("failed");
    frame.append(excuse);
  };
  sightings.set(frame, { size, loadedAt: Infinity, inSightAt: Infinity });
  observer.observe(frame);
  return frame;
}

/** Asks again, with today's token, for those of the `frames` that failed to load. */
export function reloadFailed(frames) {
  for (const frame of frames) {
    if (frame.classList.contains("failed")) {
      frame.firstChild.src = imageAddress(frame.dataset.id, sightings.get(frame).size);
    }
  }
}

/**
 * Since when the user has been able to see an image inside `element`. Infinity means not at present.
 * @returns {{ frame: number, picture: number }} The frame may be in sight while its picture has not loaded.
 */
export function inSightSince(id, element) {
  const frame = element.querySelector(`.picture[data-id="${id}"]`);
  const { loadedAt = Infinity, inSightAt = Infinity } = sightings.get(frame) ?? {};
  return { frame: inSightAt, picture: Math.max(loadedAt, inSightAt) };
}

/** Whether the image has been on screen at some time since the page was opened. */
export const wasEverShown = (id) => idsEverShown.has(id);
