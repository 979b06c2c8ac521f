// The audiences page: the builder, size, breakdown, members, trend and retention.

import { downloadResponse, runWithErrorDialog } from "../actions.js";
import { loadQuery } from "../background_run.js";
import { renderForm } from "../dialog.js";
import { setChildren, h, renderIcon, setChildrenKeepingFocus } from "../dom.js";
import { createExpressionEditor } from "../editor.js";
import { renderDiagnostic } from "../errors.js";
import { formatCount, formatExactTime, pluralize, formatPercent, formatQuantity, formatShortDate, formatValue } from "../format.js";
import { subscribe } from "../invalidation.js";
import { listSingleDimensions, parseTraitName } from "../menus.js";
import { Region } from "../region.js";
import { buildEntityHref, buildHref, updateUrlParams } from "../route.js";
import { renderButton, renderCard, renderEmptyState, renderSelect, renderTruncationNote, debounce } from "../ui.js";
import { renderDimensionBrowser, renderMeasurePicker, renderValueCounts } from "./browser.js";
import { renderConditionRows } from "./builder.js";
import { readClauses, addClause, addTraitValue, addValue } from "./clauses.js";
import { createLabelPanel } from "./labels.js";
import { renderTraitBrowser } from "./traits.js";
import { renderRetentionTable, renderTrendChart } from "./trend.js";

const defaultBreakdownLimit = 8, maxBreakdownLimit = 2048;

/** @param {Segment} segment @param {(expression: string) => unknown} applySuggestion */
const renderNotices = (segment, applySuggestion) => [
  segment.diagnostic && h("div", "notice", renderDiagnostic(segment.diagnostic, applySuggestion)),
  ...(segment.warnings ?? []).filter((warning) => !segment.diagnostic?.message.startsWith(warning)).map((warning) => h("p", "notice", warning)),
  ...(segment.windows ?? []).map(({ asked, from, to }) => from && to &&
    h("p", "muted", `${asked.join(" to ")} is counted in whole days: ${formatShortDate(formatExactTime(from))} to ${formatShortDate(formatExactTime(Date.parse(to) - 1))}.`)),
];

/** @param {import("../route.js").PageContext} context */
export function renderAudiencesPage(context) {
  const { schema, query, signal } = context, dimensions = [...new Set([...listSingleDimensions(schema), ...schema.entities])];
  const [size, total, breakdown, trend, members] = Array.from({ length: 5 }, () => new Region(signal));
  const [conditions, activityFilter, breakdownSelect, results] = [h("div", "conditions"), h("span", "slot"), h("span", "slot"), h("div", "column")];
  const links = h("span", "slot");
  const retention = trend.createSlot("region", "Retention needs the daily trend, which did not load.");
  const applyEditDebounced = debounce(() => setWhere(editor.input.value, "replaceState"));
  const editor = createExpressionEditor(schema, { placeholder: 'seen("dimension", "value", "-7d", "now") && !label("name")', submit: () => setWhere(editor.input.value), change() {
    size.markStale();
    markResultsStale();
    applyEditDebounced();
  } });
  /** Returns the expression that is on screen, which can be newer than the count. */
  const getWhere = () => editor.input.value.trim() || "true";
  const actions = h("div", "row", renderButton([renderIcon("down"), "Download"], download), renderButton("Save as a label", () => labels.save(getWhere()), "primary"));

  /** The count is reloaded too, so that it matches the file. */
  function download() {
    setWhere(editor.input.value);
    return runWithErrorDialog(() => downloadResponse({ path: ["segments", "export"], json: { where: getWhere() } }, "audience.csv"));
  }

  /** @param {string} source @param {"pushState" | "replaceState"} historyMethod */
  function setWhere(source, historyMethod = "pushState") {
    if (signal.aborted) return;
    updateUrlParams(context, { where: source }, historyMethod);
    load();
  }

  /** @param {string} name @param {() => unknown} reload */
  const makeParamSetter = (name, reload) => (/** @type {string} */ value) => {
    updateUrlParams(context, { [name]: value });
    reload();
  };

  /** Applies a click elsewhere on the page, and scrolls to its effect. @param {string} source */
  function showWhere(source) {
    setWhere(source);
    conditions.lastElementChild?.scrollIntoView({ block: "nearest" });
  }

  /** @param {import("./clauses.js").Clause} clause */
  const addCondition = (clause) => showWhere(addClause(editor.input.value, clause));

  /** @returns {unknown} */
  function loadBreakdown(limit = defaultBreakdownLimit) {
    const by = query.get("by") ?? dimensions[0];
    if (!by) return breakdown.show(renderEmptyState("No dimension is indexed", "An operator can add some to the schema."));
    // The extra value shows whether the list is cut.
    return loadQuery(breakdown, "segment", { where: getWhere(), breakdown: by, limit: limit + 1 }, (/** @type {Segment} */ { breakdown: valueCounts = [], count }) => {
      if (!valueCounts.length) return renderEmptyState(`No ${by} to show`, "Choose another dimension, or loosen the conditions.");
      const traitName = parseTraitName(by), selectValue = (/** @type {string} */ text) => addCondition(traitName ?
        { kind: "trait", name: traitName, operator: "==", values: [valueCounts.find(({ value }) => formatValue(value) === text)?.value ?? text] } :
        { kind: "seen", negated: false, dimension: by, values: [text], from: "", days: 1 });
      return h("div", "card-body", renderValueCounts(valueCounts.slice(0, limit), selectValue,
        (valueCount) => h("span", "number muted", formatPercent(valueCount.count, count))),
      valueCounts.length > limit && renderTruncationNote(limit, limit < maxBreakdownLimit && (() => loadBreakdown(4 * limit))));
    });
  }

  /** @param {Trait[]} traits */
  function drawBreakdownSelect(traits) {
    const names = [...dimensions, ...traits.map(({ name }) => `trait(${name})`)];
    setChildrenKeepingFocus(breakdownSelect, names.length > 0 &&
      renderSelect("Break down by", names.map((name) => [name, `by ${name}`]), query.get("by") ?? dimensions[0] ?? "", makeParamSetter("by", loadBreakdown)));
  }

  function loadTrend() {
    /** @type {[string, string][]} */
    const choices = readClauses(getWhere()).flatMap((clause) => clause.kind === "seen" && !clause.negated ?
      clause.values.map((value) => /** @type {[string, string]} */ ([`${clause.dimension}=${value}`, `${clause.dimension} ${value}`])) : []);
    const selected = choices.find(([choice]) => choice === query.get("doing"))?.[0] ?? "", [dimension, ...value] = selected.split("="), [from, to] = [query.get("from"), query.get("to")];
    setChildrenKeepingFocus(activityFilter, renderSelect("What counts as active", [["", "any event"], ...choices], selected, makeParamSetter("doing", loadTrend)));
    trend.load({ path: ["segments", "trend"], json: { where: getWhere(), ...from && { from }, ...to && { to }, ...selected && { dimension, value: value.join("=") } } }, (/** @type {Trend} */ response) => {
      setChildrenKeepingFocus(retention, renderRetentionTable(response));
      return renderTrendChart(response);
    });
  }

  function renderTrendWindow() {
    const [fromInput, toInput] = [["from", "from: -30d"], ["to", "to: now"]].map(([name, placeholder]) =>
      h("input", { name, placeholder, value: query.get(name), "aria-label": `Trend ${name}`, title: "A date, or an offset such as -90d", spellcheck: "false", autocomplete: "off" }));
    /** @param {string} from @param {string} to */
    const setWindow = (from, to) => {
      [fromInput.value, toInput.value] = [from, to];
      updateUrlParams(context, { from, to });
      loadTrend();
    };
    return h("div", "card-body window", h("div", "segmented", ["7d", "30d", "90d", "365d"].map((span) => renderButton(span, () => setWindow(`-${span}`, "now")))),
      renderForm("row", () => setWindow(fromInput.value.trim(), toInput.value.trim()), fromInput, toInput, h("button", {}, "Apply")));
  }

  function loadMembers() {
    members.load({ path: ["segments", "query"], json: { where: getWhere(), members: 8 } }, (/** @type {Segment} */ segment) => segment.members?.length ?
      h("div", "card-body", segment.members.map((id) => h("a", { class: "member mono clip", href: buildEntityHref(schema.entity, id) }, id))) : renderEmptyState("No members", "Loosen the conditions."));
  }

  /** @param {Segment} segment @param {boolean} isFromRun The other cards would time out too, so they are hidden. */
  function drawSize(segment, isFromRun) {
    const isSubset = getWhere() !== "true";
    // The total is read after the count, so it includes every member. If it fails, only the percentage is omitted.
    if (isSubset) total.load({ path: ["segments", "query"], json: { where: "true" } }, (/** @type {Segment} */ { count }) =>
      h("span", "muted", `${formatPercent(segment.count, count)} of ${formatQuantity(count, schema.entity)}`), { onError: () => h("span") });
    [results.hidden, actions.hidden] = [isFromRun, false];
    return [h("div", { class: "size", role: "status" }, h("strong", {}, formatCount(segment.count)), segment.count === 1 ? schema.entity : pluralize(schema.entity), isSubset && total.element),
      renderNotices(segment, setWhere), isFromRun && h("p", "muted", "To see its breakdown and trend, save it as a label.")];
  }

  function loadResults() {
    for (const loadPart of [loadBreakdown, loadTrend, loadMembers]) loadPart();
  }

  /** Results load after the count succeeds, since partial input is mostly invalid. With isEager, they first load in parallel. */
  function load(isEager = false) {
    const source = query.get("where") ?? "";
    if (editor.input.value !== source) editor.input.value = source;
    setChildrenKeepingFocus(conditions, renderConditionRows(schema, source, setWhere));
    markResultsStale();
    setChildren(links, [["explore", "Explore"], ["map", "Map"]].map(([page, title]) =>
      h("a", { class: "link-button", href: buildHref([page], { where: source, from: "-30d", step: page === "explore" && "1d" }) }, title)));
    loadQuery(size, "segment", { where: getWhere() }, (segment, isFromRun) => {
      if (!isEager && !isFromRun) loadResults();
      isEager = false;
      return drawSize(segment, isFromRun);
    }, { applySuggestion: setWhere, onError(error) {
      [isEager, results.hidden, actions.hidden] = [false, true, !error.isTransient && error.status !== 422];
      return null;
    } });
    if (isEager) loadResults();
  }

  function markResultsStale() {
    total.show(null);
    for (const region of [breakdown, trend, members]) region.markStale();
  }

  subscribe("labels", signal, () => /\blabel\b/.test(getWhere()) && setWhere(editor.input.value, "replaceState"));
  const labels = createLabelPanel(context, (name) => addCondition({ kind: "label", negated: false, name }));
  results.hidden = true;
  setChildren(results,
    h("div", "columns halves",
      renderCard({ title: "Breakdown", name: "breakdown", request: () => breakdown.request,
        tools: breakdownSelect }, breakdown.element),
      renderCard({ title: "Members", name: "members", note: "a sample", request: () => members.request }, members.element)),
    renderCard({ title: "Daily trend", name: "trend", note: "members active each day", request: () => trend.request,
      tools: activityFilter }, renderTrendWindow(), trend.element),
    renderCard({ title: "Retention", name: "retention", note: "who came back, by days since first active", request: () => trend.request }, retention));
  drawBreakdownSelect([]);
  load(true);
  return h("div", "columns aside",
    h("div", "column", renderCard({ title: "Audience", name: "audience", request: () => size.request, tools: links },
      h("div", "card-body stack", conditions, h("div", "row measure-picker", renderMeasurePicker(schema, addCondition)), editor.element),
      h("div", "segment-size", size.element, actions)), results),
    h("div", "column", renderDimensionBrowser(context, (dimension, value) => showWhere(addValue(editor.input.value, dimension, value)), (source) => addCondition({ kind: "typed", source })), labels.element,
      renderTraitBrowser(context, (name, operator, value) => showWhere(addTraitValue(editor.input.value, name, operator, value)), drawBreakdownSelect)));
}
