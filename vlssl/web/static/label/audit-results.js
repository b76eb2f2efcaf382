// An audit's results, what narrower intervals would take, and the two ways to go on: enlarge or release.

import { counted, h, number, set } from "../dom.js";
import { get, post } from "./api.js";
import { ask } from "./dialogs.js";
import { tell } from "./frame.js";
import { allSent } from "./outbox.js";
import { address, button, empty, redraw, waitingFor, wholeName } from "./parts.js";
import { refresh } from "./store.js";

const MARGINS = [10, 5, 3, 2, 1]; // in points, either side of an estimate
const DEFAULT_MARGIN = 5;
const DEFAULT_GROWTH = 100; // images
const FIGURES = { accuracy: "Accuracy", count: "True count", precision: "Precision", recall: "Recall" };

let audit = null; // its `AuditSummary`
let loaded = null; // { results } or { error }
let loadedFor = null;

const margin = h(
  "select",
  { "aria-label": "Wanted interval", onchange: () => update(audit) },
  MARGINS.map((points) =>
    h("option", { value: points, selected: points === DEFAULT_MARGIN }, `±${counted(points, "point")}`),
  ),
);
const wantedClass = h("select", { "aria-label": "Class that matters", onchange: () => update(audit) });
const figures = h("div.card.stack.figures");
const needs = h("div.labels-needed");
const planning = h(
  "div.card.stack",
  null,
  h("h3", null, "Labels needed for narrower intervals"),
  h("div.row.wrap", null, margin, "for", wantedClass),
  needs,
);
const ending = h("div.card.stack");

// An interval is rounded outwards, so that it is never shown narrower than it is.
const outwards =
  (scale, digits) =>
  ({ low, high }) => {
    const step = 10 ** digits;
    const slack = 1e-9; // of floating point
    return [Math.floor(scale * low * step + slack) / step, Math.ceil(scale * high * step - slack) / step];
  };

function asPercent(estimate, digits = 0) {
  const [low, high] = outwards(100, digits)(estimate).map((end) => end.toFixed(digits));
  const value = estimate.value == null ? "?" : `${(100 * estimate.value).toFixed(digits)}%`;
  return [value, `${low}% to ${high}%`];
}

function asCount(estimate) {
  const value = estimate.value == null ? "?" : number(Math.round(estimate.value));
  return [value, outwards(1, 0)(estimate).map(number).join(" to ")];
}

function cell(heading, [value, interval] = ["–"]) {
  const content = [h("span", null, value), interval && h("span.quiet.small", null, interval)];
  return h("td.number", { "data-heading": heading }, content);
}

function classRow({ name, predicted, count, precision, recall }) {
  return h(
    "tr",
    null,
    h("th", { scope: "row" }, wholeName(name)),
    cell("Predicted", [number(predicted)]),
    cell(FIGURES.count, asCount(count)),
    cell(FIGURES.precision, precision ? asPercent(precision) : undefined),
    cell(FIGURES.recall, recall ? asPercent(recall) : undefined),
  );
}

function resultsContent(results) {
  const [accuracy, interval] = asPercent(results.accuracy, 1);
  const onNewGroups = results.accuracy_on_new_groups && asPercent(results.accuracy_on_new_groups, 1);
  const headings = ["Class", "Predicted", FIGURES.count, FIGURES.precision, FIGURES.recall];
  const olderModel =
    "The model has been saved again since the draw. The true counts still hold, but the other figures are the earlier model’s.";
  return [
    h(
      "p.row.wrap.estimate",
      null,
      h("span.figure.number", null, accuracy),
      h("span.quiet", null, `accuracy, ${interval}`),
    ),
    onNewGroups && h("p", null, `To expect on new groups: ${onNewGroups[0]}, ${onNewGroups[1]}.`),
    h(
      "p.quiet.small",
      null,
      `For all ${counted(results.batch_size, "image")}, from ${counted(results.answered, "label")}. Every interval is a 95% interval.`,
    ),
    [...results.notes, ...(audit.is_older_than_model ? [olderModel] : [])].map((note) =>
      h("p.notice.warn.small", null, note),
    ),
    h(
      "table",
      null,
      h(
        "thead",
        null,
        h(
          "tr",
          null,
          headings.map((text) => h("th", { scope: "col" }, text)),
        ),
      ),
      h("tbody", null, results.classes.map(classRow)),
    ),
    h(
      "p.quiet.small",
      null,
      "Precision: of the images predicted as the class, the share that are right. Recall: of the images that truly are of the class, the share that were found.",
    ),
  ];
}

function figuresContent() {
  if (!loaded) return waitingFor("Working out the results.");
  if (loaded.error) return empty("No results", loaded.error, button("Try again", null, reload));
  if (!loaded.results.answered) return empty("No results yet", "Label some of the sample first.");
  return resultsContent(loaded.results);
}

function needRow([figure, needed]) {
  const toAdd = needed - (audit.size - audit.answered);
  let text = needed ? `about ${counted(needed, "more label")}` : "narrow enough";
  if (toAdd > 0 && toAdd < needed) text += `, ${number(toAdd)} beyond the sample`;
  if (needed == null) text = "out of reach while so many images are skipped";
  const images = Math.round((audit.batch_size * margin.value) / 100);
  return h(
    "div.row",
    null,
    h(
      "span.grow",
      null,
      h("b", null, FIGURES[figure]),
      figure === "count" && ` (±${number(images)})`,
      `: ${text}`,
    ),
    toAdd > 0 && button(`Add ${number(toAdd)}…`, null, () => enlarge(toAdd)),
  );
}

function enlarge(suggested = DEFAULT_GROWTH) {
  const { name, size, batch_size: batchSize } = audit;
  const most = batchSize - size;
  const input = h("input", {
    type: "number",
    min: 1,
    max: most,
    value: Math.min(suggested, most),
    required: true,
  });
  const content = [
    h("p", null, `The sample has ${number(size)} of the ${counted(batchSize, "image")}. Your answers stay.`),
    h("label.row", null, h("span.grow", null, "Images to add"), input),
  ];
  ask("Enlarge the audit", content, "Add them", async () => {
    await post("audit/enlarge", { name, size: size + input.valueAsNumber });
    await refresh();
    location.hash = address("audit", { name });
  });
}

function release() {
  const { name, size, answered } = audit;
  const content = [
    h(
      "p",
      null,
      "The model will learn from them, so they can never measure it again. The audit keeps its results, but takes no more answers.",
    ),
    answered < size && h("p.notice.warn", null, `It still lacks ${counted(size - answered, "answer")}.`),
    h(
      "label.row",
      null,
      h("input", { type: "checkbox", required: true }),
      "End this audit. There is no undo.",
    ),
  ];
  ask("Release the labels to training?", content, "Release", async () => {
    await allSent();
    const count = await post("audit/release", { name });
    tell(`Released ${counted(count, "label")}. Finish saves a model that has learnt from them.`);
    await refresh();
  });
}

function endingContent() {
  if (audit.is_released) {
    return h("p", null, "This audit has ended, and its labels have been released to training.");
  }
  return [
    h("p.quiet", null, "No model learns from this audit’s labels until you release them."),
    h(
      "div.row.wrap.end",
      null,
      set(button("Release the labels…", null, release), { disabled: !loaded?.results?.answered }),
      audit.size < audit.batch_size && button("Enlarge the audit…", null, enlarge),
    ),
  ];
}

function reload() {
  loadedFor = null;
  update(audit);
}

async function load() {
  const query = { name: audit.name, width: (2 * margin.value) / 100, class_name: wantedClass.value };
  const wanted = JSON.stringify([query, audit.revision]);
  if (wanted === loadedFor) return;
  loadedFor = wanted;
  needs.ariaBusy = true;
  const reply = await get("audit/results", query).then(
    (results) => ({ results }),
    (error) => ({ error: error.message }),
  );
  if (wanted !== loadedFor) return;
  needs.ariaBusy = false;
  loaded = reply;
  update(audit);
}

function update(summary) {
  audit = summary;
  load();
  const results = loaded?.results;
  const names = results?.classes.slice(0, -1).map(({ name }) => name);
  redraw(figures, [loaded, audit.is_older_than_model], figuresContent);
  planning.hidden = !results?.answered || audit.is_released;
  if (names) {
    redraw(wantedClass, [audit.name, names], () => [
      h("option", { value: "" }, "every class"),
      names.map((name) => h("option", { value: name }, name)),
    ]);
  }
  redraw(needs, [results?.needed, audit], () => Object.entries(results?.needed ?? {}).map(needRow));
  redraw(ending, [audit, results?.answered], endingContent);
}

/** The view of the results. */
export const resultsView = {
  element: h("div.scrolls.results", null, h("div.stack", null, figures, planning, ending)),
  enter(summary) {
    if (summary.name !== audit?.name) wantedClass.value = "";
    loaded = null;
    loadedFor = null;
  },
  update,
};
