// Lists the traits and their top values.

import { renderForm } from "../dialog.js";
import { h } from "../dom.js";
import { formatCount, formatValue } from "../format.js";
import { Region } from "../region.js";
import { renderCard, renderEmptyState, renderLazyDetails, renderSelect, renderTruncationNote } from "../ui.js";
import { renderValueCounts } from "./browser.js";
import { operatorOptions, parseTraitValue } from "./clauses.js";

/** @typedef {(name: string, operator: string, value: Value) => unknown} SelectHandler */

const valueLimit = 8;

/** @param {Trait} trait @param {SelectHandler} onSelect */
function renderTrait({ name, kind, values = [] }, onSelect) {
  const isListed = kind !== "number" || values.length <= valueLimit;
  const operator = renderSelect(`Comparison of ${name}`, operatorOptions, kind === "number" ? ">=" : "==", () => {});
  const input = h("input", { class: "grow", required: true, placeholder: "Value", "aria-label": `A value of ${name}` });
  return h("div", "card-body",
    isListed && renderValueCounts(values.slice(0, valueLimit), (text) => onSelect(name, "==", values.find(({ value }) => formatValue(value) === text)?.value ?? text)),
    isListed && values.length > valueLimit && renderTruncationNote(valueLimit, false),
    renderForm("row tight trait-form", () => onSelect(name, operator.value, parseTraitValue(input.value)), operator, input, h("button", {}, "Add")));
}

/** @param {import("../route.js").PageContext} context @param {SelectHandler} onSelect @param {(traits: Trait[]) => unknown} onLoad */
export function renderTraitBrowser({ signal }, onSelect, onLoad) {
  const list = new Region(signal);
  // The extra value shows whether a list is cut.
  list.load({ path: ["traits"], query: { limit: valueLimit + 1 } }, (/** @type {{traits: Trait[]}} */ { traits }) => {
    onLoad(traits);
    return !traits.length ? renderEmptyState("No traits yet", "Load a table with ", h("code", {}, "spoor traits load"), ".") : traits.map((trait) =>
      renderLazyDetails({ class: "disclosure", "data-trait": trait.name }, h("summary", {}, h("span", "clip grow", trait.name), h("span", "muted number", formatCount(trait.count))), () => renderTrait(trait, onSelect)));
  }, { dependsOn: ["focus"] });
  return renderCard({ title: "Traits", name: "traits", request: () => list.request }, list.element);
}
