// A button that opens a searchable list.

import { h, renderIcon, setChildren } from "./dom.js";

/** @typedef {{label: string, note?: string, select: () => Menu | void}} MenuItem select may return the next menu. */
/** @typedef {{placeholder: string, listItems: (text: string) => MenuItem[] | Promise<MenuItem[]>}} Menu */

/** Returns the items whose label contains text, in any case. @param {MenuItem[]} items @param {string} text */
export const filterItems = (items, text) => items.filter(({ label }) => label.toLowerCase().includes(text.toLowerCase()));

/** @param {string} label The accessible name. @param {string} text @param {Menu} firstMenu */
export function renderPicker(label, text, firstMenu) {
  let [menu, selectedIndex] = [firstMenu, 0];
  /** The items for the current input. A selection awaits them, so that it never takes those of earlier input. @type {Promise<MenuItem[]>} */
  let pendingItems = Promise.resolve([]);
  const list = h("div", { role: "listbox", id: "picker-options", tabindex: -1, "aria-label": label });
  const input = h("input", { role: "combobox", autocomplete: "off", spellcheck: "false", "aria-expanded": "true", "aria-controls": list.id, on: { input: loadItems, keydown: handleKey } });
  /** @type {HTMLDivElement} */
  const panel = h("div", { class: "completions menu", on: { focusout: (event) => panel.contains(/** @type {Node | null} */ (event.relatedTarget)) || queueMicrotask(closePanel) } }, input, list);
  const button = h("button", { type: "button", class: "plain add", "aria-label": label, "aria-haspopup": "listbox", on: { click: () => openMenu(firstMenu) } }, renderIcon("plus"), text);
  const element = h("span", "picker", button);

  function closePanel() {
    if (!panel.contains(document.activeElement)) panel.remove();
  }

  /** @param {Menu} nextMenu */
  function openMenu(nextMenu) {
    menu = nextMenu;
    Object.assign(input, { value: "", placeholder: menu.placeholder, ariaLabel: menu.placeholder });
    setChildren(list);
    if (!panel.isConnected) element.append(panel);
    const cardRight = (element.closest(".card") ?? document.body).getBoundingClientRect().right;
    panel.style.left = `${Math.min(cardRight - 8 - element.getBoundingClientRect().left - panel.offsetWidth, 0)}px`;
    input.focus();
    loadItems();
  }

  /** @param {MenuItem} item */
  function selectItem(item) {
    // The page restores the focus to this button if the selection replaces it.
    button.focus();
    const nextMenu = item.select();
    if (nextMenu) openMenu(nextMenu);
  }

  /** @param {number} index */
  function highlightItem(index) {
    selectedIndex = index;
    [...list.children].forEach((option, i) => option.ariaSelected = String(i === index));
    list.children[index]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", `picker-option-${index}`);
  }

  async function loadItems() {
    const request = pendingItems = Promise.resolve(menu.listItems(input.value.trim()));
    [selectedIndex, list.ariaBusy] = [0, "true"];
    const items = await request;
    if (request !== pendingItems) return;
    setChildren(list, items.map((item, i) => h("div", { role: "option", id: `picker-option-${i}`, on: { click: () => selectItem(item) } }, h("span", "clip", item.label), h("span", "muted", item.note))));
    list.ariaBusy = null;
    highlightItem(0);
  }

  /** @param {KeyboardEvent} event */
  async function handleKey(event) {
    const itemCount = list.childElementCount, step = { ArrowDown: 1, ArrowUp: itemCount - 1 }[event.key];
    if (event.key === "Escape") button.focus();
    if (event.key !== "Enter" && step === undefined) return;
    event.preventDefault();
    if (step !== undefined) return highlightItem((selectedIndex + step) % itemCount || 0);
    const request = pendingItems, item = (await request)[selectedIndex];
    if (item && request === pendingItems && panel.isConnected) selectItem(item);
  }

  return element;
}
