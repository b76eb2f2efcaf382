// The estimated accuracy against the number of labels, with its interval as a band.

import { number, percent, svg } from "../dom.js";

// The size of the chart, and the edges of its plot, in SVG units.
const WIDTH = 260;
const HEIGHT = 130;
const LEFT = 36;
const RIGHT = 254;
const TOP = 8;
const BOTTOM = 108;

const AXIS_STEPS = 5; // the vertical axis starts at a multiple of one fifth
const HIGHEST_FLOOR = 0.8;

/** `points` are two or more estimates, in the order of their numbers of labels. */
export function chart(points) {
  const first = points[0];
  const last = points.at(-1);
  const lowest = Math.min(...points.map((point) => point.low));
  const floor = Math.min(HIGHEST_FLOOR, Math.floor(AXIS_STEPS * lowest) / AXIS_STEPS);
  const x = (labels) => LEFT + ((RIGHT - LEFT) * (labels - first.labels)) / (last.labels - first.labels);
  const y = (share) => BOTTOM - ((BOTTOM - TOP) * (share - floor)) / (1 - floor);
  const line = (field) => points.map((point) => `${x(point.labels)},${y(point[field])}`);
  const text = (content, left, top, anchor) =>
    svg("text", { x: left, y: top, "text-anchor": anchor }, content);
  const words = (point) => `${percent(point.accuracy)} at ${number(point.labels)} labels`;
  return svg(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": `From ${words(first)} to ${words(last)}`,
    },
    [floor, (floor + 1) / 2, 1].map((share) => [
      svg("line", { x1: LEFT, x2: RIGHT, y1: y(share), y2: y(share) }),
      text(percent(share), LEFT - 6, y(share) + 3.5, "end"),
    ]),
    svg("polygon", { points: [...line("high"), ...line("low").reverse()].join(" ") }),
    svg("polyline", { points: line("accuracy").join(" ") }),
    svg("circle", { cx: RIGHT, cy: y(last.accuracy), r: 3.5 }),
    text(number(first.labels), LEFT, HEIGHT - 6, "start"),
    text(`${number(last.labels)} labels`, RIGHT, HEIGHT - 6, "end"),
  );
}
