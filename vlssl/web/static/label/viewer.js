// The larger view. The screen's keys keep working under it, and it follows the screen's current image.

import { fill, h, percent } from "../dom.js";
import { inWords } from "./answers.js";
import { get } from "./api.js";
import { openDialog } from "./dialogs.js";
import { button, picture } from "./parts.js";

const GUESSES_SHOWN = 3;

let viewer = null; // the parts of the dialog, while it is open

export const closeViewer = () => viewer?.close();

/** `current` gives the id of the image to show. */
export function toggleViewer(current) {
  if (viewer) return closeViewer();
  if (!current()) return;
  openDialog("viewer", "Larger view", (close) => {
    const stage = h("div.stage", { tabindex: -1, autofocus: true, onclick: zoom });
    const caption = h("span.grow.clip");
    viewer = { close, current, stage, caption };
    followViewer();
    return h(
      "div",
      null,
      stage,
      h(
        "div.row",
        null,
        caption,
        button("Zoom", "+", zoom),
        button("Close", "Esc", () => close()),
      ),
    );
  }).then(() => {
    viewer = null;
  });
}

/** Zooms in or out, around the point that was clicked or else the centre. */
export function zoom(event) {
  if (!viewer) return;
  const { stage } = viewer;
  const isClick = stage.contains(event?.target ?? null);
  const [x, y] = isClick ? [event.clientX / innerWidth, event.clientY / innerHeight] : [0.5, 0.5];
  stage.classList.toggle("zoomed");
  stage.scrollTo(x * (stage.scrollWidth - stage.clientWidth), y * (stage.scrollHeight - stage.clientHeight));
}

/** Shows the screen's current image, if that has changed. */
export async function followViewer() {
  if (!viewer || viewer.current() === viewer.id) return;
  const { stage, caption } = viewer;
  const id = viewer.current();
  viewer.id = id;
  if (!id) return closeViewer();
  stage.classList.remove("zoomed");
  fill(stage, picture(id, "medium"), picture(id, "large")); // the first is at hand, and the second covers it
  fill(caption);
  const card = await get(`cards/${id}`).catch(() => null);
  if (!card || viewer?.id !== id) return;
  const guesses = card.guesses
    .slice(0, GUESSES_SHOWN)
    .map((guess) => `${guess.name} ${percent(guess.confidence)}`)
    .join(", ");
  fill(
    caption,
    h("b", null, card.file),
    h(
      "span.quiet",
      null,
      `  ·  ${inWords(card.mark)}`,
      guesses && card.mark.kind !== "class" && `  ·  Guesses: ${guesses}`,
    ),
  );
}
