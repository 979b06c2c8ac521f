// Lists the dimensions and their top values, for users who do not know the schema.

import { renderBarRow } from "../chart.js";
import { renderForm } from "../dialog.js";
import { h, renderIcon } from "../dom.js";
import { formatCount, pluralize, formatValue } from "../format.js";
import { createDimensionMenu, listSingleDimensions } from "../menus.js";
import { filterItems, renderPicker } from "../picker.js";
import { Region } from "../region.js";
import { renderCard, renderCurlButton, renderLazyDetails, renderTruncationNote, debounce } from "../ui.js";
import { numericFunctions } from "./clauses.js";

/** @typedef {(dimension: string, value: string) => unknown} SelectHandler */

/** @param {ValueCount[]} valueCounts @param {(value: string) => unknown} onSelect @param {(valueCount: ValueCount) => import("../dom.js").Child} [renderExtra] */
export const renderValueCounts = (valueCounts, onSelect, renderExtra) => valueCounts.map((valueCount) => {
  const value = formatValue(valueCount.value);
  return renderBarRow(valueCount.count / valueCounts[0].count,
    h("button", { type: "button", class: "value-button", title: `Add ${value} to the conditions`, on: { click: () => onSelect(value) } }, h("span", "clip", value || "(empty)"), renderIcon("plus")),
    h("span", "number", formatCount(valueCount.count)), renderExtra?.(valueCount));
});

/** @param {string} name @param {AbortSignal} signal @param {SelectHandler} onSelect */
function renderTopValues(name, signal, onSelect) {
  const values = new Region(signal);
  let limit = 6;
  const filter = h("input", { type: "search", hidden: true, placeholder: "Filter values", "aria-label": `Filter the values of ${name}`, on: { input: debounce(load) } });
  function load() {
    values.load({ path: ["dimensions", name], query: { contains: filter.value, limit } }, (/** @type {TopValues} */ top) => {
      filter.hidden &&= !top.more;
      return [renderValueCounts(top.values, (value) => onSelect(name, value)),
        !top.values.length && h("p", "muted", filter.value ? "No value has that text." : "No values to show yet."),
        top.more && renderTruncationNote(limit, limit < 1000 && (() => {
          limit *= 4;
          load();
        })), h("div", "row end", renderCurlButton(() => values.request))];
    });
  }
  load();
  return [filter, values.element];
}

/** Renders an id input for an entity dimension, whose cardinality is too high to list. @param {string} name @param {SelectHandler} onSelect */
function renderIdForm(name, onSelect) {
  const input = h("input", { class: "grow", required: true, placeholder: `Paste a ${name}`, "aria-label": `A ${name}`, spellcheck: "false" });
  return [renderForm("row tight", () => onSelect(name, input.value.trim()), input, h("button", {}, "Add")), h("p", "muted", `Or break down by ${name} to see the most common.`)];
}

/** @param {(condition: string) => unknown} addCondition */
function renderRadiusForm(addCondition) {
  const inputs = [["Latitude", -90, 90], ["Longitude", -180, 180], ["Metres", 1, 20_000]].map(([label, min, max]) =>
    h("input", { type: "number", step: "any", required: true, min, max, placeholder: label, "aria-label": label }));
  return renderForm("radius-form", () => addCondition(`near(${inputs.map((input) => input.valueAsNumber).join(", ")})`), inputs, h("button", {}, "Add"));
}

/** @param {import("../route.js").PageContext} context @param {SelectHandler} onSelect @param {(condition: string) => unknown} addCondition */
export function renderDimensionBrowser({ schema, signal }, onSelect, addCondition) {
  /** @param {string} name @param {boolean} open @param {() => import("../dom.js").Child} render */
  const renderSection = (name, open, render) => renderLazyDetails({ class: "disclosure", open, "data-dimension": name }, h("summary", {}, name), () => h("div", "card-body", render()));
  return renderCard({ title: "Dimensions", name: "browser", note: `${pluralize(schema.entity)} by value` },
    listSingleDimensions(schema).map((name, i) => renderSection(name, i < 2, () => renderTopValues(name, signal, onSelect))),
    schema.entities.filter((name) => !schema.indexed.includes(name)).map((name) => renderSection(name, false, () => renderIdForm(name, onSelect))),
    schema.entities.includes("place") && renderSection("near a point", false, () => renderRadiusForm(addCondition)));
}

/** Renders the menu that adds a condition on a count, a sum or another measure. @param {Schema} schema @param {(clause: import("./clauses.js").Measure) => void} addCondition */
export function renderMeasurePicker(schema, addCondition) {
  /** @param {string} name @param {unknown} subject @param {string} operator @param {number} threshold */
  const addMeasure = (name, subject, operator, threshold) => addCondition({ kind: "measure", name, subject: [subject], from: "", operator, threshold });
  const items = [{ label: "count", note: "of events", select: () => addMeasure("count", {}, ">=", 2) },
    ...numericFunctions.map((name) => ({ label: name, note: "of a numeric field", select: () => createDimensionMenu(schema, "number", (dimension) => addMeasure(name, dimension, ">", 0)) }))];
  return renderPicker("Add a sum or a count", "Sum or count", { placeholder: "Search measures", listItems: (text) => filterItems(items, text) });
}
