// Building elements. A string child is always text, so no name can become markup.

/**
 * Creates an HTML element, as in h("button.primary", { onclick }, "Save").
 * `name` is a tag, followed by any classes. An attribute or a child that is null or false is left out.
 */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(set(element, attributes), ...children);
}

/** Creates an SVG element. */
export function svg(tag, attributes, ...children) {
  return fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);
}

/** Sets attributes, event handlers and styles on `element`, and returns it. */
export function set(element, attributes) {
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element[key] = value;
    else if (key === "style") Object.assign(element.style, value);
    else if (value == null || (value === false && !key.startsWith("aria-"))) element.removeAttribute(key);
    else element.setAttribute(key, value);
  }
  return element;
}

/** Replaces the children of `element`, and returns it. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child != null && child !== false));
  return element;
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const number = (count) => count.toLocaleString("en");

/** "1 image", "2 classes". */
export function counted(count, noun) {
  if (count === 1) return `1 ${noun}`;
  return `${number(count)} ${noun}${noun.endsWith("s") ? "es" : "s"}`;
}

/** A horizontal bar that is filled to `share`, from 0 to 1. */
export const bar = (share) => h("span.bar", null, h("span", { style: { width: `${100 * share}%` } }));

/** `value`, or the nearer limit. An empty range gives `lowest`. */
export const clamp = (value, lowest, highest) => Math.max(lowest, Math.min(value, highest));
