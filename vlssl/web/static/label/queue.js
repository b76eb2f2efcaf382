// The images to label next. Their pictures are loaded ahead, so that a key press never waits for the server.

import { fetchList } from "./answers.js";
import { afterDrawing, hasFailed, picture } from "./parts.js";
import { classNames, state } from "./store.js";

const SETTLED = 3; // the first few keep their places when a new order arrives
const PRELOADED = 12; // how many pictures are loaded ahead

export let cards = null; // until the first have arrived
export let exhausted = false; // whether the server has no others
const pictures = new Map();
let loadedFor = null;
let loading = false;

export function pictureOf(card) {
  if (!pictures.has(card.id)) {
    const frame = picture(card.id, "medium", card.file);
    frame.firstChild.decode().catch(() => {}); // the frame shows a failure itself
    pictures.set(card.id, frame);
  }
  return pictures.get(card.id);
}

function setCards(list) {
  cards = list;
  const ahead = cards.slice(0, PRELOADED);
  for (const id of pictures.keys()) if (!ahead.some((card) => card.id === id)) pictures.delete(id);
  ahead.slice(0, SETTLED).forEach(pictureOf);
  afterDrawing().then(() => cards.slice(0, PRELOADED).forEach(pictureOf));
}

export const advance = () => setCards(cards.slice(1));
export const putBack = (card) => setCards([card, ...(cards ?? []).filter((other) => other.id !== card.id)]);

/** Forget the pictures that did not load, so that they are asked for again. */
export function retryPictures() {
  for (const [id, frame] of pictures) if (hasFailed(frame)) pictures.delete(id);
}

/**
 * Combines the server's `fresh` cards with the first of ours, and drops those that have an answer.
 * The image on show is not replaced, and nor are its guesses: the user may be about to press their key.
 */
function merge(fresh, since, isOnShow) {
  const isOpen = (card) => (since(card.id)?.mark ?? card.mark).kind === "open";
  const byId = new Map(fresh.map((card) => [card.id, { ...card, mark: since(card.id)?.mark ?? card.mark }]));
  const kept = (cards ?? []).slice(0, SETTLED).map((card) => byId.get(card.id) ?? card);
  const openCards = [...kept, ...byId.values()].filter(isOpen);
  const list = [...new Map(openCards.map((card) => [card.id, card])).values()]; // each image once
  if (!isOnShow || !cards?.length) return list;
  const { guesses } = cards[0];
  const names = new Set(classNames());
  const keepsGuesses = guesses.length && guesses.every((guess) => names.has(guess.name));
  const first = keepsGuesses ? { ...kept[0], guesses } : kept[0];
  return [first, ...list.filter((card) => card.id !== first.id)];
}

/** Brings the queue up to date. `isEntering` if nobody has been looking at its first image. */
export async function refill(onChange, isEntering = false) {
  const wanted = [state.revision, state.guessed_at, state.picked_at].join();
  if (!isEntering && (loading || wanted === loadedFor)) return;
  loading = true;
  try {
    const { list, since } = await fetchList("next", {
      also: cards
        ?.slice(0, SETTLED)
        .map((card) => card.id)
        .join(),
    });
    setCards(merge(list, since, !isEntering));
    loadedFor = wanted;
    exhausted = !list.some((card) => card.mark.kind === "open");
  } catch {
    return; // the frame says that the server is away, and the next state tries again
  } finally {
    loading = false;
  }
  onChange();
}
