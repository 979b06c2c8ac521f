// The controls that select a query's entities and days, and the links from its results to audiences.

import { fetchJson } from "../api.js";
import { addClause } from "../audiences/clauses.js";
import { h } from "../dom.js";
import { createExpressionEditor } from "../editor.js";
import { formatCount, formatExactTime, pluralize } from "../format.js";
import { filterItems, renderPicker } from "../picker.js";
import { buildHref, updateUrlParams } from "../route.js";
import { debounce, renderButton } from "../ui.js";

/** @typedef {{where?: string, from?: string, to?: string}} Cohort from and to are dates in the schema's zone, and to is exclusive. */

/** @param {string} date @param {number} dayCount */
export const addDays = (date, dayCount) => new Date(Date.parse(date) + dayCount * 864e5).toISOString().slice(0, 10);

/** Returns the date of time in the schema's zone. @param {string | number} time */
export const formatDate = (time) => formatExactTime(time).slice(0, 10);

/**
 * Resolves a date or an offset in days to a date. An aggregate's offset is exact and a segment's is rounded, so only dates select the same events in both.
 * @param {string | null} bound
 */
function resolveBound(bound) {
  if (bound && /^-\d{1,4}d$/.test(bound)) return addDays(formatDate(Date.now()), parseInt(bound));
  if (bound && !(/^\d{4}-\d\d-\d\d$/.test(bound) && Date.parse(bound))) throw new URIError(`from and to must be dates or offsets in days, got ${bound}`);
  return bound || undefined;
}

/** Formats the trailing window arguments of a call. @param {Cohort} cohort */
export const formatWindowArguments = ({ from = "", to = "" }) => from || to ? `, "${from}", "${to}"` : "";

/** Returns the link to the members of cohort that meet every condition. @param {Cohort} cohort @param {string[]} conditions */
export const buildAudienceHref = ({ where = "" }, ...conditions) =>
  buildHref(["audiences"], { where: conditions.reduce((source, condition) => addClause(source, { kind: "typed", source: condition }), where) });

/** @param {import("../route.js").PageContext} context @param {() => unknown} reload */
function renderDateRange(context, reload) {
  const { query } = context;
  const presets = [["Today", "-0d"], ["7d", "-7d"], ["30d", "-30d"], ["90d", "-90d"], ["All", ""]].map(([label, from]) => ({ from, button: renderButton(label, () => setRange({ from, to: "" })) }));
  const [firstDay, lastDay] = ["First day", "Last day"].map((label) => h("input", { type: "date", "aria-label": label, min: "1980-01-01", max: "2999-12-31", on: { change() {
    if (firstDay.validity.valid && lastDay.validity.valid) setRange({ from: firstDay.value, to: lastDay.value && addDays(lastDay.value, 1) });
  } } }));
  function drawRange() {
    const [from = "", to] = [query.get("from"), query.get("to")].map(resolveBound), last = to ? addDays(to, -1) : from && formatDate(Date.now());
    // An assignment would reset the date that is being typed.
    if (firstDay !== document.activeElement) firstDay.value = from;
    if (lastDay !== document.activeElement) lastDay.value = last;
    for (const preset of presets) preset.button.ariaPressed = String(!to && preset.from === (query.get("from") ?? ""));
  }
  /** @param {{from: string, to: string}} range */
  function setRange(range) {
    updateUrlParams(context, range, "pushState");
    drawRange();
    reload();
  }
  drawRange();
  return h("div", "window", h("div", { class: "segmented", role: "group", "aria-label": "Days" }, presets.map(({ button }) => button)), h("div", "row tight", firstDay, h("span", "muted", "to"), lastDay));
}

/** @param {import("../route.js").PageContext} context @param {() => unknown} reload @param {() => unknown} markStale Called while the user types. */
export function createCohortControls(context, reload, markStale) {
  const { schema, query, signal } = context, applyEditDebounced = debounce(() => setWhere(editor.input.value));
  const editor = createExpressionEditor(schema, { placeholder: `All ${pluralize(schema.entity)}`, submit: () => setWhere(editor.input.value), change() {
    markStale();
    applyEditDebounced();
  } });
  /** @param {string} where */
  function setWhere(where) {
    if (signal.aborted) return;
    if (editor.input.value !== where) editor.input.value = where;
    updateUrlParams(context, { where });
    reload();
  }
  const labelPicker = renderPicker("Add a label to the audience", "Label", { placeholder: "Search labels", async listItems(text) {
    /** @type {Labels} */
    const { labels } = await fetchJson({ path: ["labels"] }).catch(() => ({ labels: [] }));
    return filterItems(labels.map(({ name, count }) => ({ label: name, note: formatCount(count), select: () => setWhere(addClause(editor.input.value, { kind: "label", negated: false, name })) })), text);
  } });
  editor.input.value = query.get("where") ?? "";
  return {
    audienceSection: renderSection("Audience", labelPicker, editor.element),
    dateRange: renderDateRange(context, reload),
    /** @type {import("../region.js").LoadOptions} */
    loadOptions: { applySuggestion: setWhere, dependsOn: ["labels", "geofences"] },
    /** @returns {Cohort} */
    getCohort: () => ({ where: editor.input.value.trim() || undefined, from: resolveBound(query.get("from")), to: resolveBound(query.get("to")) }),
  };
}

/** Renders a section of a query builder. @param {string} title @param {import("../dom.js").Child} control @param {import("../dom.js").Child[]} children */
export const renderSection = (title, control, ...children) => h("div", "builder-section", h("div", "row between", h("h3", {}, title), control), ...children);
