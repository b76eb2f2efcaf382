// Audit: label a random sample blind, and see how good the saved model is. This file chooses the audit and
// the view. The address names them, as in #audit?name=audit-2&view=results.

import { counted, fill, h } from "../dom.js";
import { fetchList } from "./answers.js";
import { resultsView } from "./audit-results.js";
import { answersView, askView, openCount, setSample } from "./audit-sample.js";
import { startView } from "./audit-start.js";
import { unsaved } from "./outbox.js";
import { address, focusScreen, redraw, waitingFor } from "./parts.js";
import { state } from "./store.js";
import { closeViewer } from "./viewer.js";

const TITLES = { label: "Label", answers: "Answers", results: "Results" };
const NEW = "new"; // in place of a name

const loadingView = { element: h("div.nothing", null, waitingFor("Loading the audit.")), update() {} };
const savingView = { element: h("div.nothing", null, waitingFor("Saving your answers.")), update() {} };

let wanted = {}; // the address's `name` and `view`
let namesBefore = []; // of the audits, when the screen was entered
let loadedFor = null; // the `AuditSummary` for which the sample was fetched
let isLoading = false;
let view = loadingView;
let viewOf = null; // the name of the audit that `view` was entered for

const chooser = h("select", { "aria-label": "Audit", onchange: choose });
const views = h("nav.switch", { "aria-label": "Views of the audit" });
const toolbar = h("div.row.toolbar", null, chooser, views);
const fault = h("p.notice.bad", { role: "alert" });
const body = h("div.audit-view");

function choose() {
  location.hash = address("audit", { name: chooser.value });
}

/** The audit that is open, or nothing if a new one is to be drawn. It stays open when another is drawn. */
function openAudit() {
  const { audits } = state.audits;
  const named = audits.find(({ name }) => name === wanted.name);
  const drawn = audits.findLast(({ name }) => !namesBefore.includes(name));
  const audit = named ?? (wanted.name === NEW ? drawn : audits.at(-1));
  if (audit && wanted.name === NEW) location.replace(address("audit", { name: audit.name }));
  if (audit) wanted.name = audit.name;
  return audit;
}

async function loadSample(audit) {
  if (isLoading || (loadedFor?.name === audit.name && loadedFor.revision === audit.revision)) return;
  isLoading = true;
  const reply = await fetchList("audit/sample", { name: audit.name }).catch(() => null);
  isLoading = false;
  if (!reply) return; // the next state tries again
  const { list, fetchedAt } = reply;
  const asImage = (id, index) => ({
    id,
    mark: list.marks[index],
    fetchedAt,
    guesses: [],
    auditClasses: list.classes,
  });
  setSample(list.ids.map(asImage));
  loadedFor = audit;
  if (body.isConnected) update();
}

/** With nothing left to ask about, the results take the place of the images. */
function viewFor(audit) {
  if (!audit) return startView;
  if (audit.is_released) return resultsView;
  if (loadedFor?.name !== audit.name || loadedFor.size !== audit.size) return loadingView;
  if (wanted.view === "answers") return answersView;
  if (wanted.view !== "results" && openCount()) return askView;
  return unsaved() ? savingView : resultsView;
}

function optionText({ name, source, batch_size: batchSize, is_released: isReleased }) {
  const batch = source == null ? "the pool" : (source.split(/[/\\]/).findLast(Boolean) ?? "a batch");
  return `${name}: ${batch}, ${counted(batchSize, "image")}${isReleased ? ", released" : ""}`;
}

function drawToolbar(audit) {
  const { audits } = state.audits;
  toolbar.hidden = !audits.length;
  redraw(chooser, audits.map(optionText), () => [
    audits.map((each) => h("option", { value: each.name }, optionText(each))),
    h("option", { value: NEW }, "New audit…"),
  ]);
  if (document.activeElement !== chooser) chooser.value = audit?.name ?? NEW;

  const open =
    new Map([
      [askView, "label"],
      [answersView, "answers"],
    ]).get(view) ?? "results";
  const offered = Object.keys(TITLES).filter((name) => name !== "label" || openCount());
  const link = (name) =>
    h(
      "a",
      {
        href: address("audit", { name: audit.name, view: name }),
        "aria-current": name === open ? "true" : null,
      },
      TITLES[name],
    );
  views.hidden = !audit || audit.is_released || view === loadingView;
  if (!views.hidden) redraw(views, [audit.name, open, offered], () => offered.map(link));
}

function enter(query) {
  wanted = Object.fromEntries(query);
  namesBefore = state.audits.audits.map(({ name }) => name);
  viewOf = undefined;
}

function update() {
  const audit = openAudit();
  if (audit) loadSample(audit);
  const next = viewFor(audit);
  if (next !== view || viewOf !== (audit?.name ?? null)) {
    view = next;
    viewOf = audit?.name ?? null;
    closeViewer();
    fill(body, view.element);
    view.enter?.(audit);
    if (!document.querySelector("dialog")) focusScreen();
  }
  view.update(audit);
  drawToolbar(audit);
  fill(fault, state.audits.fault).hidden = !state.audits.fault;
}

/** @type {import("./main.js").Screen} */
export const auditScreen = {
  element: h("section.audit", { "aria-label": "Audit" }, toolbar, fault, body),
  enter,
  update,
  target: () => view.target?.() ?? null,
  focus: () => view.focus?.(),
  get keys() {
    return view.keys;
  },
};
