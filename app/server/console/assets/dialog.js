import { h, renderIcon } from "./dom.js";

/** Opens a modal dialog, which Escape closes. @param {string} title @param {import("./dom.js").Child[]} children */
export function openDialog(title, ...children) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title, on: { close: () => dialog.remove() } }, h("h2", {}, title), ...children,
    h("button", { class: "plain dismiss", type: "button", "aria-label": "Close", on: { click: () => dialog.close() } }, renderIcon("close")));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Renders a form that calls submit instead of navigating. @param {string} className @param {() => unknown} submit @param {import("./dom.js").Child[]} children */
export const renderForm = (className, submit, ...children) => h("form", { class: className, on: { submit(event) {
  event.preventDefault();
  submit();
} } }, ...children);

/** @param {string} label @param {import("./dom.js").Child[]} control */
export const renderField = (label, ...control) => h("label", "field", h("span", {}, label), ...control);
