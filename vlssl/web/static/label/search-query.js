// What the screen "Search" looks for. The address holds it, so the browser's Back returns to a search.

import { counted, h } from "../dom.js";
import { post } from "./api.js";
import { address, wholeName } from "./parts.js";
import { picture } from "./pictures.js";
import { presentName } from "./store.js";

/**
 * One of: a text, the ids of some images, the name of a class whose labelled images are the examples, or
 * the number of a file that the user has chosen.
 * @typedef {{ text?: string, like?: string, name?: string, file?: string }} Query
 */

const MAX_EXAMPLES = 100; // in an address
const SHOWN_EXAMPLES = 4;

const files = new Map(); // by number: { file, preview }

/** Opens the screen on a query. */
export function searchFor(query) {
  location.hash = address("search", query);
}

/** Searches for images like these. */
export function searchLike(images) {
  const ids = images.slice(0, MAX_EXAMPLES).map(({ id }) => id);
  searchFor({ like: ids.join() });
}

/** Searches for images like one of the user's files, which does not join the project. */
export function searchByFile(file) {
  const key = String(Date.now());
  files.set(key, { file, preview: URL.createObjectURL(file) });
  searchFor({ file: key });
}

/** @returns {Query | null} What an address asks for. A file is forgotten when the page is reloaded. */
export function queryIn(parameters) {
  const field = ["text", "like", "name", "file"].find((name) => parameters.get(name));
  if (!field || (field === "file" && !files.has(parameters.get(field)))) return null;
  return { [field]: parameters.get(field) };
}

/** Resolves to the `SearchResults` of schema.py. */
export function fetchResults({ text, like, name, file }) {
  if (file) return post("search/file", files.get(file).file);
  return post("search", { text, like: like?.split(","), name });
}

/** A query as the user reads it. */
export function describeQuery({ text, like, name, file }) {
  if (text) return h("span.clip", null, `Best matches for “${text}”`);
  if (name) return h("span", null, "Like the images labelled ", h("b", null, wholeName(presentName(name))));
  if (file) {
    // A browser cannot show every format that the server reads.
    const onerror = ({ target }) => target.remove();
    const preview = h("img.example", { src: files.get(file).preview, alt: "", onerror });
    return [preview, h("span.clip", null, `Like ${files.get(file).file.name}`)];
  }
  const ids = like.split(",");
  return [
    ids.slice(0, SHOWN_EXAMPLES).map((id) => h("span.example", null, picture(id, "small"))),
    h("span", null, ids.length > 1 ? `Like these ${counted(ids.length, "image")}` : "Like this image"),
  ];
}
