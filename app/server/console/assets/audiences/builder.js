// The conditions of an expression, as rows of controls.

import { h } from "../dom.js";
import { formatValue, pluralize } from "../format.js";
import { renderChip, renderIconButton, renderSelect } from "../ui.js";
import { numericFunctions, operatorOptions, parseTraitValue, readClauses, writeClauses } from "./clauses.js";

/** @type {[string, string][]} */
const recentWindows = [["-1d", "since yesterday"], ["-7d", "in the last 7 days"], ["-30d", "in the last 30 days"], ["-90d", "in the last 90 days"]];

/** @typedef {(changes: object) => void} Editor */

/** @param {number} n @param {string} from @param {Editor} edit */
const renderWindowSelect = (n, from, edit) => renderSelect(`Window of condition ${n}`, [["", "at any time"], ...recentWindows], from, (from) => edit({ from }));

/** @param {number} n @param {string} operator @param {Editor} edit */
const renderOperatorSelect = (n, operator, edit) => renderSelect(`Comparison of condition ${n}`, operatorOptions, operator, (operator) => edit({ operator }));

/** @param {number} n @param {"number" | "text"} type @param {string | number} value @param {(text: string) => void} onChange */
function renderOperandInput(n, type, value, onChange) {
  // The change is deferred, since a blur can cause it, and the focus must reach the next control before the rows are replaced.
  /** @type {HTMLInputElement} */
  const input = h("input", { type, value, step: "any", required: true, "aria-label": `Value of condition ${n}`, on: { change: () => input.validity.valid && setTimeout(() => onChange(input.value)) } });
  return input;
}

/** @param {import("./clauses.js").Measure} clause @param {number} n @param {Editor} edit */
function renderMeasureControls({ name, subject: [dimension, values], from, operator, threshold }, n, edit) {
  const subject = name !== "count" ? [renderSelect(`Condition ${n}`, numericFunctions.map((name) => [name, `have a ${name} of`]), name, (name) => edit({ name })), h("strong", {}, String(dimension))] :
    ["have a count of", h("strong", {}, values === undefined ? "events" : String(dimension)), ...[values ?? []].flat().map((value) => renderChip(formatValue(value), false))];
  return [...subject, renderOperatorSelect(n, operator, edit), renderOperandInput(n, "number", threshold, (text) => edit({ threshold: Number(text) })), renderWindowSelect(n, from, edit)];
}

/** @param {import("./clauses.js").TraitClause} clause @param {number} n @param {Editor} edit */
const renderTraitControls = ({ name, operator, values }, n, edit) => ["have the trait", h("strong", {}, name), ...values.length > 1 ?
  values.flatMap((value, i) => [h("span", "muted", i ? "or" : "is"), renderChip(formatValue(value), () => edit({ values: values.toSpliced(i, 1) }))]) :
  [renderOperatorSelect(n, operator, edit), renderOperandInput(n, "text", formatValue(values[0]), (text) => edit({ values: [parseTraitValue(text)] }))]];

/** @param {import("./clauses.js").Clause} clause @param {number} n @param {Editor} edit @param {() => void} split Makes a condition of each value. */
function renderControls(clause, n, edit, split) {
  if (clause.kind === "typed") return h("code", "grow", clause.source);
  if (clause.kind === "measure") return renderMeasureControls(clause, n, edit);
  if (clause.kind === "trait") return renderTraitControls(clause, n, edit);
  if (clause.kind === "label") {
    return [renderSelect(`Condition ${n}`, [["", "are in"], ["not", "are not in"]], clause.negated ? "not" : "", (choice) => edit({ negated: Boolean(choice) })),
      h("strong", {}, "label"), renderChip(clause.name, false)];
  }
  /** @type {[string, string][]} */
  const frequencyOptions = [...new Set([2, 3, 5, 10, clause.days])].filter((days) => days > 1).map((days) => [`${days}`, `had, on ${days}+ days,`]);
  return [
    renderSelect(`Condition ${n}`, [["1", "had"], ["0", "did not have"], ...frequencyOptions, ["count", "have a count of"]], clause.negated ? "0" : `${clause.days}`, (days) => edit(days !== "count" ? { negated: days === "0", days: Number(days) } :
      { kind: "measure", name: "count", subject: [clause.dimension, clause.values.length > 1 ? clause.values : clause.values[0]], operator: ">=", threshold: 2 })),
    h("strong", {}, clause.dimension),
    ...clause.values.flatMap((value, i) => [i > 0 && renderSelect(`Join ${value} in condition ${n}`, [["or", "or"], ...clause.negated ? [] : [/** @type {[string, string]} */ (["and", "and"])]], "or", split),
      renderChip(value, () => edit({ values: clause.values.toSpliced(i, 1) }))]),
    renderWindowSelect(n, clause.from, edit),
  ];
}

/** @param {Schema} schema @param {string} source @param {(source: string) => void} change */
export function renderConditionRows(schema, source, change) {
  const clauses = readClauses(source);
  if (!clauses.length) return h("div", "condition blank", `All ${pluralize(schema.entity)}. Click a value under Dimensions to narrow them down, or type an expression.`);
  return clauses.map((clause, i) => h("div", "condition", h("span", "conjunction", i ? "and" : "who"),
    h("div", "row grow", renderControls(clause, i + 1, (changes) => change(writeClauses(clauses.with(i, { ...clause, ...changes }))),
      () => clause.kind === "seen" && change(writeClauses(clauses.toSpliced(i, 1, ...clause.values.map((value) => ({ ...clause, values: [value] }))))))),
    renderIconButton("close", `Remove condition ${i + 1}`, () => change(writeClauses(clauses.toSpliced(i, 1))))));
}
