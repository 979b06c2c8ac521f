// UI components shared by all pages.

import { buildCurlCommand } from "./api.js";
import { openDialog } from "./dialog.js";
import { h, renderIcon } from "./dom.js";
import { formatCount, formatRelativeTime, formatExactTime } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Request} Request */

/** @param {Child} label @param {() => unknown} onClick @param {string} [className] */
export const renderButton = (label, onClick, className) => h("button", { type: "button", class: className, on: { click: onClick } }, label);

/**
 * A close button ignores the second click of a double click, which would hit the row that has moved under the pointer.
 * @param {import("./dom.js").Icon} name @param {string} label @param {() => unknown} onClick
 */
export const renderIconButton = (name, label, onClick) =>
  h("button", { type: "button", class: "plain square", title: label, "aria-label": label, on: { click: (event) => name === "close" && event.detail > 1 || onClick() } }, renderIcon(name));

/** @param {string} label @param {[value: string, text: string][]} options @param {string} selectedValue @param {(value: string) => unknown} onChange */
export function renderSelect(label, options, selectedValue, onChange) {
  /** @type {HTMLSelectElement} */
  const element = h("select", { "aria-label": label, "data-focus": label, on: { change: () => onChange(element.value) } },
    (options.some(([value]) => value === selectedValue) ? options : [...options, [selectedValue, selectedValue]]).map(([value, text]) => h("option", { value, selected: value === selectedValue }, text)));
  return element;
}

/** @param {string} text @param {(() => unknown) | false} onRemove */
export const renderChip = (text, onRemove) => h("span", "chip", h("span", "clip", text), onRemove && renderIconButton("close", `Remove ${text}`, onRemove));

/** Shows message for long enough to read it. @param {string} message */
export function showToast(message) {
  const note = h("div", "toast", message);
  document.querySelector(".toasts")?.append(note);
  setTimeout(() => note.remove(), 4000 + 60 * message.length);
}

/** The clipboard API requires HTTPS or loopback. Otherwise the text is selected. @param {HTMLElement} source */
export async function copyText(source) {
  try {
    await navigator.clipboard.writeText(source.textContent ?? "");
    showToast("Copied");
  } catch {
    getSelection()?.selectAllChildren(source);
  }
}

/** @param {() => Request | undefined} getRequest */
export function renderCurlButton(getRequest) {
  return h("button", { type: "button", class: "plain curl", title: "Show this as a curl command", on: { click() {
    const request = getRequest(), command = request && h("pre", "command", buildCurlCommand(request));
    if (command) openDialog("Equivalent curl command", command, h("div", "row end", renderButton([renderIcon("copy"), "Copy"], () => copyText(command), "primary")));
  } } }, renderIcon("terminal"), "curl");
}

/** @param {{title: Child, note?: Child, tools?: Child, request?: () => Request | undefined, name?: string}} head @param {Child[]} children */
export const renderCard = ({ title, note, tools, request, name }, ...children) => h("section", { class: "card", "data-card": name },
  h("header", {}, h("h2", {}, title), h("span", "note", note), h("div", "tools", tools, request && renderCurlButton(request))), ...children);

/** Renders an empty state with a hint for the next step. @param {string} title @param {Child[]} hint */
export const renderEmptyState = (title, ...hint) => h("div", "empty", h("strong", {}, title), h("div", {}, ...hint));

/** @param {string} label @param {Child} value @param {Child} [detail] */
export const renderStat = (label, value, detail) => h("div", "stat", h("span", "label", label), h("strong", {}, value), h("span", "muted", detail));

/** @param {string} time */
export const renderTime = (time) => h("time", { datetime: time, title: formatExactTime(time) }, formatRelativeTime(time));

/** Calls render when the element is first opened. @param {import("./dom.js").Attributes} attributes @param {HTMLElement} summary @param {() => HTMLElement} render */
export function renderLazyDetails(attributes, summary, render) {
  /** @type {HTMLDetailsElement} */
  const details = h("details", { ...attributes, on: { toggle: () => details.childElementCount === 1 && details.append(render()) } }, summary, Boolean(attributes.open) && render());
  return details;
}

/** A heading that ends in # marks a numeric column. @param {string[]} headings @param {Child[][]} rows */
export function renderTable(headings, rows) {
  const table = h("div", { class: "scroll", tabindex: 0 }, h("table", {},
    h("thead", {}, h("tr", {}, headings.map((heading) => h("th", heading.endsWith("#") ? "number" : "", heading.replace(/#$/, ""))))), h("tbody")));
  appendTableRows(table, rows);
  return table;
}

/** @param {HTMLElement} table The result of renderTable. @param {Child[][]} rows */
export function appendTableRows(table, rows) {
  const headings = table.querySelectorAll("th");
  table.querySelector("tbody")?.append(...rows.map((row) => h("tr", {}, row.map((cell, i) => h("td", headings[i].className, cell)))));
}

/**
 * Renders the first pageSize items, with a button that shows more.
 * @template Item
 * @param {string[]} headings @param {Item[]} items @param {number} pageSize @param {(item: Item) => Child[]} renderRow
 */
export function renderLongTable(headings, items, pageSize, renderRow) {
  const table = renderTable(headings, []), note = h("span", "muted"), footer = h("div", "card-body row between truncation", note, renderButton("Show more", () => showRows(4 * shownCount), "plain"));
  let shownCount = 0;
  /** @param {number} rowCount */
  function showRows(rowCount) {
    appendTableRows(table, items.slice(shownCount, rowCount).map(renderRow));
    [shownCount, footer.hidden, note.textContent] = [rowCount, rowCount >= items.length, `${formatCount(rowCount)} of ${formatCount(items.length)} rows`];
  }
  showRows(pageSize);
  return [table, footer];
}

/**
 * Says that a list is cut, with a button that raises its limit.
 * @param {number} shownCount @param {(() => unknown) | false} showMore False at the maximum limit.
 */
export const renderTruncationNote = (shownCount, showMore) =>
  h("div", "row between truncation", h("span", "muted", `Only the top ${formatCount(shownCount)} are shown.`), showMore && renderButton("Show more", showMore, "plain"));

/** Returns a function that runs action 220 ms after its last call. @param {() => unknown} action */
export function debounce(action) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 220);
  };
}
