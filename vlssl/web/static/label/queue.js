// The images to label next. Their pictures are loaded ahead, so that a key press never waits for the server.

import { currentMark, fetchList, undoStack } from "./answers.js";
import { SKIP, guessesOf } from "./marks.js";
import { afterDrawing, picture, reloadFailed } from "./pictures.js";
import { connectionError, state } from "./store.js";

const SETTLED = 3; // the first few keep their places when a new order arrives
const PRELOADED = 12; // how many pictures are loaded ahead

/** @type {import("./marks.js").ShownImage[] | null} Null until the first have arrived. */
export let queue = null;
/** Whether the server has no other unanswered images. */
export let isExhausted = false;

const frames = new Map(); // by id
let loadedFor = null; // the state for which the queue was fetched
let isLoading = false;

/** The frame with the picture of an image in the queue. */
export function frameOf(image) {
  if (!frames.has(image.id)) {
    const frame = picture(image.id, "medium", image.file);
    frame.firstChild.decode().catch(() => {}); // the frame shows a failure itself
    frames.set(image.id, frame);
  }
  return frames.get(image.id);
}

function setQueue(images) {
  queue = images;
  const ahead = new Set(queue.slice(0, PRELOADED).map((image) => image.id));
  for (const id of frames.keys()) {
    if (!ahead.has(id)) frames.delete(id);
  }
  queue.slice(0, SETTLED).forEach(frameOf);
  afterDrawing().then(() => queue?.slice(0, PRELOADED).forEach(frameOf));
}

/** Takes an image out of the queue. */
export const remove = (image) => setQueue(queue.filter(({ id }) => id !== image.id));

/** Makes an image the first in the queue. */
export const putBack = (image) => setQueue([image, ...(queue ?? []).filter(({ id }) => id !== image.id)]);

/** Asks again for the pictures ahead that did not load. */
export const reloadAhead = () => reloadFailed(frames.values());

/** The images that keep their places. After a skip only the one on show does, since the next may be alike. */
function settledImages() {
  const hasJustSkipped = undoStack.at(-1)?.action[0].mark === SKIP;
  return (queue ?? []).slice(0, hasJustSkipped ? 1 : SETTLED);
}

/**
 * Combines the server's `fresh` images with the first of ours, and drops those that have an answer.
 * The image on show is not replaced, and nor is its guess: the user may be about to confirm it.
 */
function merged(fresh) {
  const freshById = new Map(fresh.map((image) => [image.id, image]));
  const settled = settledImages().map((image) => freshById.get(image.id) ?? image);
  const unanswered = [...new Set([...settled, ...fresh])].filter(
    (image) => currentMark(image).kind === "open",
  );
  if (!queue?.length) return unanswered;
  const { guesses, outsider } = queue[0];
  const onShow = guessesOf(queue[0]).length ? { ...settled[0], guesses, outsider } : settled[0];
  return [onShow, ...unanswered.filter(({ id }) => id !== onShow.id)];
}

/**
 * Starts afresh, for a user who comes from another screen. An image that is shown never changes by itself,
 * so none is shown until the new queue has arrived. Without a server, the images at hand have to do.
 */
export function restart() {
  loadedFor = null;
  if (!queue) return;
  if (connectionError) setQueue(queue.filter((image) => currentMark(image).kind === "open"));
  else queue = null;
}

/**
 * Brings the queue up to date, if the state has changed.
 * @param {() => void} onChange
 */
export async function refill(onChange) {
  const wanted = [state.revision, state.guessed_at, state.picked_at, state.validated_at].join();
  if (isLoading || wanted === loadedFor) return;
  isLoading = true;
  try {
    const settledIds = settledImages().map((image) => image.id);
    const { list, fetchedAt } = await fetchList("next", { also: settledIds.join() });
    const fresh = list.map((card) => ({ ...card, fetchedAt, isFromQueue: true }));
    setQueue(merged(fresh));
    loadedFor = wanted;
    isExhausted = !list.some((card) => card.mark.kind === "open");
  } catch {
    return; // a notice says that the server is away, and the next state tries again
  } finally {
    isLoading = false;
  }
  onChange();
}
