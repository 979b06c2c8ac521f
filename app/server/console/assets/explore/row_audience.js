// Opens the entities of an aggregate's row as an audience.

import { openActionDialog, runWithErrorDialog } from "../actions.js";
import { fetchJson } from "../api.js";
import { buildQueryRequest } from "../background_run.js";
import { renderField } from "../dialog.js";
import { h } from "../dom.js";
import { formatValue } from "../format.js";
import { parseTraitName } from "../menus.js";
import { renderIconButton } from "../ui.js";
import { buildAudienceHref } from "./cohort.js";
import { formatSeenCondition } from "./match.js";
import { renderAudienceLink } from "./results.js";
import { narrowToPeriod } from "./time_chart.js";

/** @typedef {import("./cohort.js").Cohort & {match: import("./match.js").EventMatch, step?: string, group_by: string[], metrics: string[]}} AggregateQuery */

/** @param {string[] | import("./match.js").Bounds} term @param {Value} value */
function satisfiesTerm(term, value) {
  if (Array.isArray(term)) return term.includes(formatValue(value));
  const { gt = -Infinity, gte = -Infinity, lt = Infinity, lte = Infinity } = term;
  return typeof value === "number" && value > gt && value >= gte && value < lt && value <= lte;
}

/**
 * Returns undefined if no match selects the row's events: those without a dimension, or those with two given values of one.
 * @param {AggregateQuery} query @param {(Value | null)[]} row
 */
function buildRowHref(query, row) {
  let { match } = query;
  const traitConditions = [];
  for (const [i, dimension] of query.group_by.entries()) {
    const value = row[query.step ? i + 1 : i], traitName = parseTraitName(dimension);
    if (traitName) traitConditions.push(`trait(${JSON.stringify(traitName)}) == ${JSON.stringify(value instanceof Object ? formatValue(value) : value)}`);
    else if (value === null || Object.hasOwn(match, dimension) && !satisfiesTerm(match[dimension], value)) return undefined;
    else match = { ...match, [dimension]: [formatValue(value)] };
  }
  return buildAudienceHref(query, ...traitConditions, formatSeenCondition(match, query.step ? narrowToPeriod(query, query.step, row[0]) : query));
}

/** @param {AggregateQuery} query @param {(Value | null)[]} row */
async function openSaveRowDialog(query, row) {
  /** @type {Labels} */
  const { labels } = await fetchJson({ path: ["labels"] });
  /** @type {HTMLInputElement} */
  const nameInput = h("input", { name: "label", required: true, autocomplete: "off", on: {
    input: () => nameInput.setCustomValidity(labels.some(({ name }) => name === nameInput.value.trim()) ? "A label already has this name." : ""),
  } });
  openActionDialog({
    title: "Save this row as a label", submitLabel: "Save and open",
    getRequest: () => ({ ...buildQueryRequest("aggregate", { ...query, limit: 1, save: { label: nameInput.value.trim(), row: row.slice(0, -query.metrics.length) } }), invalidates: "labels" }),
    onSuccess: (/** @type {{saved: Label}} */ { saved }) => location.hash = buildAudienceHref({}, `label(${JSON.stringify(saved.name)})`),
  }, h("p", "muted", "No condition selects exactly this row, so its members open as a new label."), renderField("Name", nameInput));
}

/** @param {AggregateQuery} query @param {(Value | null)[]} row */
export function renderRowAudienceControl(query, row) {
  const href = buildRowHref(query, row);
  return href ? renderAudienceLink(href) : renderIconButton("people", "Save as a label, and open it", () => runWithErrorDialog(() => openSaveRowDialog(query, row)));
}
