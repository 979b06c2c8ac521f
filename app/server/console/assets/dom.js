// The only module that creates elements. Strings become text nodes, so user data is never parsed as markup.

/** @typedef {Node | string | number | boolean | null | undefined} Leaf */
/** @typedef {Leaf | ChildList} Child */
/** @typedef {Child[]} ChildList */
/** @typedef {{[K in keyof HTMLElementEventMap]?: (event: HTMLElementEventMap[K]) => unknown}} Handlers */
/** @typedef {{on?: Handlers, style?: Record<string, string | number>, [attribute: string]: unknown}} Attributes */

/** @param {Child[]} children @param {(Node | string)[]} nodeList */
function flattenChildren(children, nodeList = []) {
  for (const child of children) {
    if (Array.isArray(child)) flattenChildren(child, nodeList);
    else if (child != null && child !== "" && typeof child !== "boolean") nodeList.push(child instanceof Node ? child : String(child));
  }
  return nodeList;
}

/**
 * Runs thousands of times per page before the JIT optimizes it, so it avoids copying objects and arrays.
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function populateElement(element, attributes, children) {
  const { on, style } = attributes;
  for (const name in attributes) {
    const value = attributes[name];
    if (name !== "on" && name !== "style" && value != null && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  if (on) for (const [name, handler] of Object.entries(on)) element.addEventListener(name, /** @type {EventListener} */ (handler));
  for (const name in style) element.style.setProperty(name, String(style[name]));
  if (children.length) element.append(...flattenChildren(children));
  return element;
}

/**
 * Creates an HTML element. If attributes is a string, it is the class name.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes | string} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), typeof attributes === "string" ? { class: attributes || null } : attributes, children);

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces an element's children. @param {Element} element @param {Child[]} children */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

/** @param {Element} control */
const getControlKey = (control) => `${control.tagName} ${["data-focus", "aria-label", "href", "title"].map((name) => control.getAttribute(name)).find(Boolean) ?? control.textContent}`;

/** Like setChildren, but moves the focus to the equivalent control, or else to the nearest one. @param {HTMLElement} element @param {Child[]} children */
export function setChildrenKeepingFocus(element, ...children) {
  const focused = document.activeElement;
  if (!focused || focused === element || !element.contains(focused)) return setChildren(element, ...children);
  /** @type {(root: Element) => HTMLElement[]} */
  const listControls = (root) => [.../** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll("a[href], button:enabled, input, select, textarea, summary, [tabindex='0']"))];
  const index = listControls(element).findIndex((control) => control === focused), key = getControlKey(focused);
  setChildren(element, ...children);
  const controls = listControls(element), fallback = controls[Math.min(index, controls.length - 1)] ?? element.closest(".card, main");
  const target = controls.find((control) => getControlKey(control) === key) ?? fallback;
  if (target && !controls.includes(target)) target.tabIndex = -1;
  target?.focus({ preventScroll: true });
}

const icons = {
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.5 10.5l3.5 3.5",
  copy: "M5.5 5.5h8v8h-8zM10.5 3.5v-1h-8v8h1",
  terminal: "M3 4.5l3.5 3.5L3 11.5M8.5 12h5",
  close: "M4 4l8 8M12 4l-8 8",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  filter: "M2.5 3.5h11L9.5 8.5v4l-3 1v-5z",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a4.6 4.6 0 0 0 7 7z",
  widen: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.5 10.5l3.5 3.5M5 7h4",
  key: "M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM7.2 8.8L13.5 2.5M11.5 4.5l2 2",
  down: "M8 2.5v8M4.5 7.5L8 11l3.5-3.5M3 13.5h10",
  raise: "M4 10l4-4 4 4",
  polygon: "M3 5.5L9 2.5l4.5 4.5-2 6.5-7.5-1.5z",
  people: "M6 3a2.4 2.4 0 1 0 0 4.8A2.4 2.4 0 0 0 6 3zM1.5 13.5a4.5 3.6 0 0 1 9 0M10.7 3.3a2.4 2.4 0 0 1 0 4.2M12.3 10.3c1.3.6 2.2 1.8 2.2 3.2",
  up: "M8 11V3M4.5 6L8 2.5 11.5 6M3 13.5h10",
};

/** @typedef {keyof typeof icons} Icon */

/** @param {Icon} name */
export const renderIcon = (name) => svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: icons[name] }));
