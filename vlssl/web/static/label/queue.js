// The images to label next, with their pictures loaded ahead, so that a key press needs nothing from the server.

import { fetchList } from "./answers.js";
import { afterDrawing, hasFailed, picture } from "./parts.js";
import { classNames, state } from "./store.js";

const SETTLED = 3; // the first few keep their places when a new order arrives
const PRELOADED = 12;

export let cards = null; // until the first have arrived
export let exhausted = false; // whether the server has no others
const pictures = new Map();
let loadedFor = null, loading = false;

export function pictureOf(card) {
  if (!pictures.has(card.id)) {
    const frame = picture(card.id, "medium", card.file);
    frame.firstChild.decode().catch(() => {});
    pictures.set(card.id, frame);
  }
  return pictures.get(card.id);
}

function become(list) {
  cards = list;
  const ahead = cards.slice(0, PRELOADED);
  for (const id of pictures.keys()) if (!ahead.some((card) => card.id === id)) pictures.delete(id);
  ahead.slice(0, SETTLED).forEach(pictureOf);
  afterDrawing().then(() => cards.slice(0, PRELOADED).forEach(pictureOf));
}

export const advance = () => become(cards.slice(1));
export const putBack = (card) => become([card, ...(cards ?? []).filter((own) => own.id !== card.id)]);

/** Forget the pictures that did not load, so that they are asked for again. */
export function retryPictures() {
  for (const [id, frame] of pictures) if (hasFailed(frame)) pictures.delete(id);
}

/** The image on show is not replaced, and nor are its guesses: the user may be about to press their key. */
function merge(fresh, since, isOnShow) {
  const isOpen = (card) => (since(card.id)?.mark ?? card.mark).kind === "open";
  const byId = new Map(fresh.map((card) => [card.id, { ...card, mark: since(card.id)?.mark ?? card.mark }]));
  const kept = (cards ?? []).slice(0, SETTLED).map((card) => byId.get(card.id) ?? card);
  const list = [...new Map([...kept, ...byId.values()].filter(isOpen).map((card) => [card.id, card])).values()];
  if (!isOnShow || !cards?.length) return list;
  const [{ guesses }] = cards, names = new Set(classNames());
  const first = guesses.length && guesses.every((guess) => names.has(guess.name)) ? { ...kept[0], guesses } : kept[0];
  return [first, ...list.filter((card) => card.id !== first.id)];
}

/** Bring the queue up to date with the state. `anew` if nobody has been looking at its first image. */
export async function refill(onChange, anew = false) {
  const wanted = [state.revision, state.guessed, state.picked].join();
  if (!anew && (loading || wanted === loadedFor)) return;
  loading = true;
  try {
    const { list, since } = await fetchList("next", { also: cards?.slice(0, SETTLED).map((card) => card.id).join() });
    become(merge(list, since, !anew));
    [loadedFor, exhausted] = [wanted, !list.some((card) => card.mark.kind === "open")];
  } catch {
    return; // the frame says that the server is away, and the next state tries again
  } finally {
    loading = false;
  }
  onChange();
}
