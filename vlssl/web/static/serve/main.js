// The page of `vlssl serve`, which shows a card with the prediction for each photo that it is given.
// Each photo is a request of its own, so that one bad file fails only its card.

import { counted, fill, h, number } from "../dom.js";
import { heatLegend } from "../heat.js";
import { Card } from "./card.js";
import { describe } from "./reference.js";
import { check, keepChecking, request, server } from "./server.js";

const MAX_PARALLEL_REQUESTS = 4;
const BYTES_PER_MEGABYTE = 1e6;
const NO_FILE =
  "That is a link or text, and not an image file. " +
  "Save the image and drop the file here, or copy the image itself and paste it.";

const byId = (id) => document.getElementById(id);
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

let cards = [];
let queue = []; // the cards that are still to be sent
let sending = 0;
let untilCleared = new AbortController();
let described = null; // the `server.health` that the page shows

/** Shows `message` in the notice `id`, or hides that notice. */
function notify(id, message) {
  fill(byId(id), message).hidden = !message;
}

function showServer() {
  notify("fault", server.fault);
  const { health, api } = server;
  byId("drop").hidden = !health;
  if (health !== described) {
    described = health;
    const { megabytes, megapixels } = health.limits;
    document.title = `${health.model} · vlssl`;
    fill(byId("model"), health.model);
    fill(byId("size"), counted(health.classes.length, "class"));
    fill(byId("limits"), `Up to ${megabytes} MB and ${megapixels} megapixels each`);
    fill(
      byId("classes"),
      health.classes.map((name) => h("span.small", null, name)),
    );
    fill(byId("routes"), describe(api));
    for (const id of ["class-list", "api", "api-link"]) byId(id).hidden = false;
  }
  showResults();
}

const inState = (state) => cards.filter((card) => card.state === state);
const outdated = () => cards.filter((card) => card.isOutdated(server.health?.instance));

function showResults() {
  const waiting = inState("waiting").length;
  const failed = inState("failed").length;
  const unanswered = failed + inState("refused").length;
  byId("heading").hidden = !cards.length;
  fill(
    byId("status"),
    counted(cards.length, "file"),
    waiting > 0 && `, ${number(waiting)} to go`,
    unanswered > 0 && `, ${number(unanswered)} not classified`,
  );

  const isCropped = cards.some((card) => card.heatMaps?.some((map) => map.cropped));
  fill(byId("legend"), heatLegend(isCropped)).hidden = !(cards.length && byId("heat").checked);

  for (const card of cards) card.markIfOutdated(server.health?.instance);
  const old = outdated().length;
  byId("outdated").hidden = Boolean(server.fault) || old + failed === 0;
  fill(
    byId("outdated-text"),
    old > 0 && `The server was restarted, and now serves ${server.health.model}. `,
    `${counted(old + failed, "file")} ${old + failed === 1 ? "has" : "have"} no answer from it yet.`,
  );
}

function enqueue(chosen) {
  notify("hint", null);
  for (const card of chosen) card.wait("Classifying");
  queue = queue.concat(chosen);
  sendWaiting();
}

/** Sends the card's file until the server has room for it. */
async function classify(card, signal) {
  const content = await card.file.arrayBuffer().catch(() => null);
  if (!content) return card.refuse("This is a folder, or a file that is gone. Choose the photos themselves.");
  const body = new FormData();
  body.append("files", new Blob([content]), card.file.name || "photo");
  for (;;) {
    try {
      const withHeat = byId("heat").checked;
      const address = `predict?probabilities=true${withHeat ? "&heatmaps=true" : ""}`;
      const answer = await request(address, { method: "POST", body, signal });
      const instance = answer.headers.get("Server-Instance");
      if (instance !== server.health?.instance) await check();
      if (!withHeat && byId("heat").checked) continue; // they were switched on meanwhile
      return card.answer(answer.body[0], instance);
    } catch (error) {
      if (!error.retryMs) throw error;
      card.wait("The server is busy, so this file is waiting for its turn.");
      await pause(error.retryMs);
    }
  }
}

async function send(card) {
  const megabytes = server.health?.limits.megabytes;
  if (card.file.size > megabytes * BYTES_PER_MEGABYTE) {
    return card.refuse(`This file is larger than ${megabytes} MB.`);
  }
  try {
    await classify(card, untilCleared.signal);
  } catch (error) {
    card.fail(error.message, () => enqueue([card]));
    check();
  }
}

/** Starts as many requests as are allowed. */
function sendWaiting() {
  while (queue.length && sending < Math.min(MAX_PARALLEL_REQUESTS, server.health?.limits.waiting ?? 1)) {
    sending += 1;
    send(queue.shift()).finally(() => {
      sending -= 1;
      sendWaiting();
    });
  }
  showResults();
}

function addFiles(files) {
  if (!files.length) {
    notify("hint", NO_FILE);
    byId("hint").scrollIntoView({ block: "nearest" });
    return;
  }
  const added = [...files].map((file) => new Card(file));
  cards = cards.concat(added);
  byId("results").prepend(...added.map((card) => card.element));
  enqueue(added);
}

function clear() {
  untilCleared.abort();
  untilCleared = new AbortController();
  cards = [];
  queue = [];
  fill(byId("results"));
  notify("hint", null);
  showResults();
  byId("choose").focus();
}

function openReference() {
  byId("api").open = true;
  byId("api").scrollIntoView();
}

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  addFiles(target.files);
  target.value = "";
};
byId("clear").onclick = clear;
byId("again").onclick = () => enqueue([...outdated(), ...inState("failed")]);
byId("heat").onchange = ({ target }) => {
  enqueue(target.checked ? inState("answered").filter((card) => !card.heatMaps) : []);
};
byId("api-link").onclick = openReference;
addEventListener("paste", (event) => addFiles(event.clipboardData.files));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  addFiles(event.dataTransfer.files);
});

server.onchange = showServer;
await keepChecking();
if (location.hash === "#api") openReference();
