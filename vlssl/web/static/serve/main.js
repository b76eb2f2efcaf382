// The page of `vlssl serve`, which shows a card with the prediction for each photo that it is given.
// Each photo is a request of its own, so that one bad file fails only its card.

import { bar, counted, fill, h, percent } from "../dom.js";
import { fetchWithToken } from "../token.js";
import { describe } from "./reference.js";

const GUESSES_SHOWN = 3;
const MAX_PARALLEL_REQUESTS = 4;
const NO_ANSWER = "The server does not answer. Is vlssl serve still running?";
const BYTES_PER_MEGABYTE = 1e6;

const byId = (id) => document.getElementById(id);
const queue = [];
let limits = null;
let sending = 0;

async function request(address, options) {
  const answer = await fetchWithToken(address, options).catch(() => {
    throw new Error(NO_ANSWER);
  });
  const body = await answer.json().catch(() => ({ error: `The server answered ${answer.status}.` }));
  if (!answer.ok) throw new Error(body.error);
  return body;
}

function verdict(result) {
  if (result.error) return h("p.notice.bad", null, `Could not read this file: ${result.error}.`);
  const guesses = Object.entries(result.probabilities)
    .sort((a, b) => b[1] - a[1])
    .slice(0, GUESSES_SHOWN);
  return [
    h("h3", null, result.label ?? "No label"),
    result.outsider && h("p.notice.warn.small", null, "This looks like none of the classes."),
    guesses.map(([name, share]) =>
      h(
        "div.guess.small",
        null,
        h(
          "div.row",
          null,
          h("span.clip.grow", { title: name }, name),
          h("span.number.quiet", null, percent(share)),
        ),
        bar(share),
      ),
    ),
  ];
}

function newJob(file) {
  const picture = h("div.picture.small");
  const body = h("div.stack");
  const address = URL.createObjectURL(file);
  const name = h("p.clip.quiet.small", { title: file.name }, file.name);
  const release = () => URL.revokeObjectURL(address);
  function onerror() {
    release();
    fill(picture, "No preview");
  }
  fill(picture, h("img", { src: address, alt: "", onload: release, onerror }));
  return {
    file,
    element: h("article.card.result", null, picture, body),
    show: (...parts) => fill(body, name, ...parts),
  };
}

function enqueue(job) {
  job.show(h("p.row.quiet", null, h("span.spinner"), "Classifying"));
  queue.push(job);
  sendWaiting();
}

async function send(job) {
  if (limits && job.file.size > limits.megabytes * BYTES_PER_MEGABYTE) {
    return job.show(h("p.notice.bad", null, `This file is larger than ${limits.megabytes} MB.`));
  }
  const body = new FormData();
  try {
    const content = await job.file.arrayBuffer().catch(() => {
      throw new Error("This is a folder, or a file that is gone.");
    });
    body.append("files", new Blob([content]), job.file.name || "photo");
    const [result] = await request("predict?probabilities=true", { method: "POST", body });
    job.show(verdict(result));
  } catch (error) {
    job.show(
      h("p.notice.bad", null, error.message),
      h("button", { onclick: () => enqueue(job) }, "Try again"),
    );
  }
}

/** Starts as many requests as are allowed, and updates the count. */
function sendWaiting() {
  while (queue.length && sending < Math.min(MAX_PARALLEL_REQUESTS, limits?.waiting ?? 1)) {
    sending += 1;
    send(queue.shift()).finally(() => {
      sending -= 1;
      sendWaiting();
    });
  }
  const shown = byId("results").children.length;
  const left = queue.length + sending;
  byId("heading").hidden = !shown;
  fill(byId("status"), counted(shown, "file"), left > 0 && `, ${left} to go`);
}

function addFiles(files) {
  const jobs = [...files].map(newJob);
  byId("results").prepend(...jobs.map((job) => job.element));
  jobs.forEach(enqueue);
}

byId("choose").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  addFiles(target.files);
  target.value = "";
};
byId("clear").onclick = () => {
  queue.length = 0;
  fill(byId("results"));
  sendWaiting();
  byId("choose").focus();
};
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

const openReference = () => {
  byId("api").open = true;
  byId("api").scrollIntoView();
};
document.querySelector("a[href='#api']").onclick = openReference;

try {
  const [health, api] = await Promise.all([request("health"), request("openapi.json")]);
  limits = health.limits;
  document.title = `${health.model} · vlssl`;
  fill(byId("model"), health.model);
  fill(byId("size"), counted(health.classes.length, "class"));
  fill(byId("limits"), `Up to ${limits.megabytes} MB and ${limits.megapixels} megapixels each`);
  fill(
    byId("classes"),
    health.classes.map((name) => h("span.clip.small", { title: name }, name)),
  );
  fill(byId("routes"), describe(api));
  if (location.hash === "#api") openReference();
} catch (error) {
  fill(byId("fault"), error.message).hidden = false;
}
