// The requests that change the project's classes. Each resolves once the page's state has the change.

import { post } from "./api.js";
import { allSent, sendError } from "./outbox.js";
import { connectionError, refresh } from "./store.js";

async function change(path, body) {
  const outage = connectionError ?? sendError;
  if (outage) throw outage;
  await allSent(); // earlier answers refer to the classes as they were
  const reply = await post(path, body);
  await refresh();
  return reply;
}

/** Adds those `names` that are new, and resolves to each as the project spells it. */
export const addClasses = (names) => change("classes", { names });

/** Removes a class that no image has. */
export const removeClass = (name) => change("classes/remove", { name });

/** Gives the class `name` the name `to`. */
export const rename = (name, to) => change("classes/rename", { name, to });

/** Ends the class `name`, and gives its images the class `to`. */
export const merge = (name, to) => change("classes/merge", { name, to });
