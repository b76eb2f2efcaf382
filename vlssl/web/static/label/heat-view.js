// The heat map in the larger view. It lies over the picture, and stays switched on from image to image.

import { h, set } from "../dom.js";
import { heatLegend } from "../heat.js";
import { get } from "./api.js";
import { button, redraw } from "./parts.js";
import { state } from "./store.js";

export const heatButton = button("Heat map", "H", toggleHeat);
export const heatCaption = h("div.row.wrap.small.heat-caption", { hidden: true, role: "status" });
const layer = h("img.heat", { alt: "Heat map", draggable: "false" });

let isOn = false;
let frame = null; // the picture that may have a map
let result = null; // the server's last reply: { id, model, map } or { id, model, error }
let isFetching = false;

/** Switches the map on or off. */
export function toggleHeat() {
  if (!frame) return;
  isOn = !isOn;
  if (result?.error) result = null; // so that it is tried again
  drawHeat(frame);
}

/** A map takes the server a moment, so one is asked for at a time, and then that of the latest image. */
async function fetchMap(id) {
  if (isFetching) return;
  isFetching = true;
  const model = state.validated_at;
  result = await get(`heatmaps/${id}`).then(
    (map) => ({ id, model, map }),
    (error) => ({ id, model, error: error.message }),
  );
  isFetching = false;
  drawHeat(frame);
}

function captionOf(reply) {
  if (!reply) return [h("span.spinner"), "Drawing the heat map"];
  if (reply.error) return h("span", null, `No heat map. ${reply.error}`);
  return [h("b.clip", null, `Evidence for ${reply.map.label}`), ...heatLegend(reply.map.cropped)];
}

/** @param {HTMLElement | null} newFrame The enlarged picture, or null if it must have no map. */
export function drawHeat(newFrame) {
  frame = newFrame;
  const isShown = isOn && Boolean(frame);
  const reply = isShown && result?.id === frame.dataset.id ? result : null;
  set(heatButton, { "aria-pressed": isOn }).hidden = !frame;
  heatCaption.hidden = !isShown;
  if (isShown && reply?.model !== state.validated_at) fetchMap(frame.dataset.id);
  redraw(heatCaption, [reply?.error, reply?.map?.label, reply?.map?.cropped], () => captionOf(reply));
  if (!reply?.map) return layer.remove();
  if (layer.src !== reply.map.picture) layer.src = reply.map.picture;
  if (layer.parentNode !== frame) frame.append(layer);
}
