// The legend of a heat map, which both pages show.

import { h } from "./dom.js";

/** The scale of colours, and what the stripes mean if `isCropped`. */
export function heatLegend(isCropped) {
  return [
    h("span.row.quiet", null, "Weak", h("span.heat-scale"), "strong"),
    isCropped && h("span.quiet", null, "The model does not see the striped parts."),
  ];
}
