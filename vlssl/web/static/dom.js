// Building elements. A string child is always text, so no name can become markup.

/** h("button.primary", {onclick}, "Save"). A null or false attribute or child is left out. */
export function h(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(set(element, attributes), ...children);
}

export function svg(tag, attributes, ...children) {
  return fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), ...children);
}

export function set(element, attributes) {
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on")) element[key] = value;
    else if (key === "style") Object.assign(element.style, value);
    else if (value == null || (value === false && !key.startsWith("aria-"))) element.removeAttribute(key);
    else element.setAttribute(key, value);
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(2).filter((child) => child != null && child !== false));
  return element;
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
export const bar = (share) => h("span.bar", null, h("span", { style: { width: `${100 * share}%` } }));
