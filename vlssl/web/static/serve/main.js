// Photos in, a card each out. They are sent a few at a time, so that one bad file fails only its own card.

import { bar, counted, fill, h, percent } from "../dom.js";
import { describe } from "./reference.js";

const GUESSES = 3, AT_ONCE = 4;
const GONE = "The server does not answer. Is vlssl serve still running?";
const part = (id) => document.getElementById(id);
const queue = [];
let limits = null, sending = 0;

async function ask(address, options) {
  const answer = await fetch(address, options).catch(() => { throw new Error(GONE); });
  const body = await answer.json().catch(() => ({ error: `The server answered ${answer.status}.` }));
  if (!answer.ok) throw new Error(body.error);
  return body;
}

function verdict(result) {
  if (result.error) return h("p.notice.bad", null, `Could not read this file: ${result.error}.`);
  const guesses = Object.entries(result.probabilities).sort((a, b) => b[1] - a[1]).slice(0, GUESSES);
  return [
    h("h3", null, result.label ?? "No label"),
    result.outsider && h("p.notice.warn.small", null, "This looks like none of the classes."),
    guesses.map(([name, share]) =>
      h("div.guess.small", null,
        h("div.row", null, h("span.clip.grow", { title: name }, name), h("span.number.quiet", null, percent(share))),
        bar(share))),
  ];
}

function card(file) {
  const picture = h("div.picture.small"), body = h("div.stack"), address = URL.createObjectURL(file);
  const name = h("p.clip.quiet.small", { title: file.name }, file.name);
  const onload = () => URL.revokeObjectURL(address);
  fill(picture, h("img", { src: address, alt: "", onload, onerror: () => (onload(), fill(picture, "No preview")) }));
  return { file, element: h("article.card.result", null, picture, body), show: (...parts) => fill(body, name, ...parts) };
}

function enqueue(job) {
  job.show(h("p.row.quiet", null, h("span.spinner"), "Classifying"));
  queue.push(job);
  work();
}

async function send(job) {
  if (limits && job.file.size > limits.megabytes * 1e6) {
    return job.show(h("p.notice.bad", null, `This file is larger than ${limits.megabytes} MB.`));
  }
  const body = new FormData();
  try {
    const content = await job.file.arrayBuffer().catch(() => { throw new Error("This is a folder, or a file that is gone."); });
    body.append("files", new Blob([content]), job.file.name || "photo");
    job.show(verdict((await ask("predict?probabilities=true", { method: "POST", body }))[0]));
  } catch (error) {
    job.show(h("p.notice.bad", null, error.message), h("button", { onclick: () => enqueue(job) }, "Try again"));
  }
}

function work() {
  while (queue.length && sending < Math.min(AT_ONCE, limits?.waiting ?? 1)) {
    sending += 1;
    send(queue.shift()).finally(() => { sending -= 1; work(); });
  }
  const shown = part("results").children.length, left = queue.length + sending;
  part("heading").hidden = !shown;
  fill(part("status"), counted(shown, "file"), left > 0 && `, ${left} to go`);
}

function take(files) {
  const jobs = [...files].map(card);
  part("results").prepend(...jobs.map((job) => job.element));
  jobs.forEach(enqueue);
}

part("choose").onclick = () => part("files").click();
part("files").onchange = ({ target }) => { take(target.files); target.value = ""; };
part("clear").onclick = () => { queue.length = 0; fill(part("results")); work(); part("choose").focus(); };
addEventListener("paste", (event) => take(event.clipboardData.files));
addEventListener("dragover", (event) => { event.preventDefault(); document.body.classList.add("dragging"); });
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  take(event.dataTransfer.files);
});

const openReference = () => { part("api").open = true; part("api").scrollIntoView(); };
document.querySelector("a[href='#api']").onclick = openReference;

try {
  const [health, api] = await Promise.all([ask("health"), ask("openapi.json")]);
  limits = health.limits;
  document.title = `${health.model} · vlssl`;
  fill(part("model"), health.model);
  fill(part("size"), counted(health.classes.length, "class"));
  fill(part("limits"), `Up to ${limits.megabytes} MB and ${limits.megapixels} megapixels each`);
  fill(part("classes"), health.classes.map((name) => h("span.clip.small", { title: name }, name)));
  fill(part("routes"), describe(api));
  if (location.hash === "#api") openReference();
} catch (error) {
  fill(part("fault"), error.message).hidden = false;
}
