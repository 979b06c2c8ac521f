// A match, which is a map of dimensions that one event must meet: its controls, description and expression.

import { h } from "../dom.js";
import { formatValue } from "../format.js";
import { createDimensionMenu, createValueMenu } from "../menus.js";
import { renderPicker } from "../picker.js";
import { renderChip } from "../ui.js";
import { formatWindowArguments } from "./cohort.js";

/** @typedef {Partial<Record<"gt" | "gte" | "lt" | "lte", number>>} Bounds */
/** @typedef {Record<string, string[] | Bounds>} EventMatch */

/** @type {Record<string, string>} */
const boundSymbols = { gt: ">", gte: "≥", lt: "<", lte: "≤" };

/** Validates a match from the URL. @param {unknown} match */
export const isMatch = (match) => match instanceof Object && !Array.isArray(match) && Object.values(match).every((term) => term instanceof Object);

/** @param {string[] | Bounds} term */
const listTermLabels = (term) => Array.isArray(term) ? term.map(formatValue) : Object.entries(term).map(([name, limit]) => `${boundSymbols[name]} ${limit}`);

/** @param {EventMatch} match */
export const describeMatch = (match) => Object.entries(match).map(([dimension, term]) =>
  (dimension === "event" ? "" : `${dimension} `) + listTermLabels(term).join(Array.isArray(term) ? " or " : " and ")).join(", ") || "Any event";

/** @param {EventMatch} match */
export const formatMatch = (match) => `{${Object.entries(match).map(([dimension, term]) =>
  `${JSON.stringify(dimension)}: ${JSON.stringify(Array.isArray(term) && term.length === 1 ? term[0] : term)}`).join(", ")}}`;

/** Returns the condition that an entity has a matching event in window. @param {EventMatch} match @param {import("./cohort.js").Cohort} window */
export const formatSeenCondition = (match, window) => `seen(${formatMatch(match)}${formatWindowArguments(window)})`;

/**
 * Creates the menu that adds a value to a term of match, or a bound if the typed text is a number.
 * @param {Schema} schema @param {EventMatch} match @param {string} dimension @param {(match: EventMatch) => void} change @returns {import("../picker.js").Menu}
 */
export function createTermMenu(schema, match, dimension, change) {
  const term = Object.hasOwn(match, dimension) ? match[dimension] : [];
  const valueMenu = createValueMenu(schema, dimension, (value) => change({ ...match, [dimension]: [...new Set([...Array.isArray(term) ? term : [], value])] }));
  return { placeholder: valueMenu.placeholder, listItems: async (text) => [...await valueMenu.listItems(text), ...Object.entries(text && Number.isFinite(Number(text)) ? boundSymbols : {}).map(([name, symbol]) =>
    ({ label: `${symbol} ${text}`, note: "bound", select: () => change({ ...match, [dimension]: { ...!Array.isArray(term) && term, [name]: Number(text) } }) }))] };
}

/** @param {Schema} schema @param {EventMatch} match @param {string} label @param {string} text @param {(match: EventMatch) => void} change */
export const renderFilterPicker = (schema, match, label, text, change) =>
  renderPicker(label, text, createDimensionMenu(schema, "filter", (dimension) => createTermMenu(schema, match, dimension, change)));

/** Renders a row of chips for each term. @param {Schema} schema @param {EventMatch} match @param {string} owner Names match in the controls' labels. @param {(match: EventMatch) => void} change */
export const renderTerms = (schema, match, owner, change) => Object.entries(match).map(([dimension, term]) => {
  /** @param {number} index */
  function removeItem(index) {
    const remaining = Array.isArray(term) ? term.toSpliced(index, 1) : Object.fromEntries(Object.entries(term).toSpliced(index, 1));
    change(Object.fromEntries(Object.entries({ ...match, [dimension]: remaining }).filter(([, items]) => Object.keys(items).length)));
  }
  return h("div", "row term", h("span", "muted clip", dimension), listTermLabels(term).map((label, i) => renderChip(label, () => removeItem(i))),
    renderPicker(`Add a value of ${dimension} to ${owner}`, "", createTermMenu(schema, match, dimension, change)));
});
