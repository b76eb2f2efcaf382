// The larger view. The screen's keys keep working under it, and it follows the screen's current image.

import { fill, h, percent } from "../dom.js";
import { inWords } from "./answers.js";
import { get } from "./api.js";
import { openDialog } from "./dialogs.js";
import { button, picture } from "./parts.js";

let open = null;

export const closeViewer = () => open?.close();

/** `current` gives the id of the image to show. */
export function toggleViewer(current) {
  if (open) return closeViewer();
  if (!current()) return;
  openDialog("viewer", "Larger view", (close) => {
    const stage = h("div.stage", { tabindex: -1, autofocus: true, onclick: zoom }), caption = h("span.grow.clip");
    open = { close, current, stage, caption };
    followViewer();
    return h("div", null, stage, h("div.row", null, caption, button("Zoom", "+", zoom), button("Close", "Esc", () => close())));
  }).then(() => (open = null));
}

export function zoom(event) {
  if (!open) return;
  const { stage } = open, aimed = stage.contains(event?.target ?? null);
  const [x, y] = aimed ? [event.clientX / innerWidth, event.clientY / innerHeight] : [0.5, 0.5];
  stage.classList.toggle("zoomed");
  stage.scrollTo(x * (stage.scrollWidth - stage.clientWidth), y * (stage.scrollHeight - stage.clientHeight));
}

export async function followViewer() {
  if (!open || open.current() === open.id) return;
  const { stage, caption } = open, id = (open.id = open.current());
  if (!id) return closeViewer();
  stage.classList.remove("zoomed");
  fill(stage, picture(id, "medium"), picture(id, "large")); // the first is at hand, and the second covers it
  fill(caption);
  const card = await get(`cards/${id}`).catch(() => null);
  if (!card || open?.id !== id) return;
  const guesses = card.guesses.slice(0, 3).map((guess) => `${guess.name} ${percent(guess.confidence)}`).join(", ");
  fill(caption, h("b", null, card.file), h("span.quiet", null, `  ·  ${inWords(card.mark)}`, guesses && card.mark.kind !== "class" && `  ·  Guesses: ${guesses}`));
}
