// The aggregate view: its builder, chart and table.

import { loadQuery } from "../background_run.js";
import { h } from "../dom.js";
import { formatCount, formatExactTime, formatQuantity, formatValue, pluralize, toNumber } from "../format.js";
import { createDimensionMenu } from "../menus.js";
import { filterItems, renderPicker } from "../picker.js";
import { buildEntityHref, readJsonParam } from "../route.js";
import { renderCard, renderChip, renderEmptyState, renderLongTable, renderSelect, renderStat } from "../ui.js";
import { formatDate, renderSection } from "./cohort.js";
import { describeMatch, isMatch, renderFilterPicker, renderTerms } from "./match.js";
import { formatGroupValue, formatMetricName, formatMetricValue, renderCsvButton, renderGroupValue, renderWarnings } from "./results.js";
import { renderRowAudienceControl } from "./row_audience.js";
import { renderTimeChart } from "./time_chart.js";

/** @typedef {import("./row_audience.js").AggregateQuery} AggregateQuery */
/** @typedef {import("./page.js").ExploreView} ExploreView */

const maxRows = 10_000, maxBars = 12;
/** @type {[string, string][]} */
const steps = [["", "in total"], ["1h", "by hour"], ["1d", "by day"], ["1w", "by week"], ["1mo", "by month"]];

/** @param {unknown} list */
const isStringList = (list) => Array.isArray(list) && list.every((item) => typeof item === "string");

/** @param {Schema} schema @param {(metric: string) => void} addMetric @returns {import("../picker.js").Menu} */
function createMetricMenu(schema, addMetric) {
  const counts = [["entities", `distinct ${pluralize(schema.entity)}`], ["events", "every event"]].map(([metric, note]) => ({ label: formatMetricName(schema, metric), note, select: () => addMetric(metric) }));
  const functions = ["sum", "mean", "min", "max", "distinct"].map((name) => ({ label: name, note: name === "distinct" ? "values of a dimension" : "of a numeric field",
    select: () => createDimensionMenu(schema, name === "distinct" ? "filter" : "number", (dimension) => addMetric(`${name}(${dimension})`)) }));
  return { placeholder: "Search metrics", listItems: (text) => filterItems([...counts, ...functions], text) };
}

/** Renders a horizontal bar for each of the first rows. @param {Aggregate} aggregate @param {number} groupCount @param {string} metric */
function renderRanking({ columns, rows }, groupCount, metric) {
  const column = columns.lastIndexOf(metric), topRows = rows.slice(0, maxBars), numbers = topRows.map((row) => toNumber(row[column] ?? 0));
  const low = Math.min(0, ...numbers), span = Math.max(0, ...numbers) - low || 1;
  return [h("div", "ranking", topRows.flatMap((row, i) => [h("span", "clip", row.slice(0, groupCount).map(formatGroupValue).join(" · ")),
    h("div", {}, h("i", { style: { width: `${100 * Math.abs(numbers[i]) / span}%`, "margin-left": `${100 * (Math.min(numbers[i], 0) - low) / span}%` } })), h("span", "number", formatMetricValue(metric, row[column]))])),
  rows.length > maxBars && h("div", "legend", `The top ${maxBars} rows of the table`)];
}

/** @param {Schema} schema @param {AggregateQuery} query @param {Aggregate} aggregate */
function renderRows(schema, query, { columns, rows }) {
  const keyCount = columns.length - query.metrics.length;
  /** @param {Value | null} value @param {number} column */
  function renderCell(value, column) {
    const name = columns[column];
    if (column >= keyCount) return h("span", { title: value !== null && formatValue(value) }, formatMetricValue(name, value));
    if (query.step && column === 0) return h("time", {}, query.step === "1h" ? formatExactTime(String(value)).slice(0, 16) : formatDate(String(value)));
    const isEntity = value !== null && (name === schema.entity || schema.entities.includes(name));
    return isEntity ? h("a", { class: "mono", href: buildEntityHref(name, formatValue(value)) }, formatValue(value)) : renderGroupValue(value);
  }
  return renderLongTable([...columns.map((name, i) => i < keyCount ? `${name} ` : `${formatMetricName(schema, name)}#`), "#"], rows, 25, (row) => [...row.map(renderCell), renderRowAudienceControl(query, row)]);
}

/** @param {ExploreView} view @param {AggregateQuery} query @param {string} metric The metric to draw. @param {Aggregate} aggregate */
function renderResults({ context: { schema }, results, setParams }, query, metric, aggregate) {
  const { step, group_by: { length: groupCount }, metrics } = query, { rows, next } = aggregate, { request } = results, name = formatMetricName(schema, metric);
  if (!rows.length) return [renderWarnings(aggregate), h("div", "card", renderEmptyState("No events match", "Choose more days, or remove a filter."))];
  const chart = step ? renderTimeChart(aggregate, { step, groupCount, metric, name, cohort: query, height: 280 }) : groupCount ? renderRanking(aggregate, groupCount, metric) :
    h("div", "stats tiles", metrics.map((metric, i) => renderStat(formatMetricName(schema, metric), formatMetricValue(metric, rows[0][i]))));
  const isChart = Boolean(step || groupCount);
  return [renderWarnings(aggregate),
    renderCard({ title: isChart ? `${name}${groupCount ? ` by ${query.group_by.join(" and ")}` : ""}` : "Totals", name: "chart", note: describeMatch(query.match), request: () => request,
      tools: isChart && metrics.length > 1 && renderSelect("Metric to draw", metrics.map((metric) => [metric, formatMetricName(schema, metric)]), metric, (chart) => setParams({ chart })) }, chart),
    renderCard({ title: "Table", name: "table", note: next ? `the first ${formatCount(rows.length)} rows; there are more` : formatQuantity(rows.length, "row"), request: () => request,
      tools: renderCsvButton(request, "aggregate.csv", { limit: undefined }) }, renderRows(schema, query, aggregate))];
}

/** Loads the aggregate that the URL describes, and returns its controls. @param {ExploreView} view */
export function loadAggregate(view) {
  const { context: { schema, query: params }, cohort, results, setParams } = view;
  /** @type {string[]} */
  const metrics = readJsonParam(params, "metrics", ["entities"], (list) => isStringList(list) && list.length > 0), groups = readJsonParam(params, "group_by", /** @type {string[]} */ ([]), isStringList);
  const match = readJsonParam(params, "match", {}, isMatch), step = steps.find(([step]) => step === params.get("step"))?.[0] ?? "";
  const metric = metrics.find((metric) => metric === params.get("chart")) ?? metrics[0];
  const query = { ...cohort.getCohort(), match, step: step || undefined, group_by: groups, metrics, order_by: step ? undefined : metric, limit: maxRows };
  loadQuery(results, "aggregate", query, (aggregate) => renderResults(view, query, metric, aggregate), cohort.loadOptions);

  const setMatch = (/** @type {object} */ match) => setParams({ match: JSON.stringify(match) });
  /** @param {string} name @param {string[]} list */
  const setList = (name, list) => setParams({ [name]: JSON.stringify([...new Set(list)]) });
  return {
    toolbar: renderSelect("Step", steps, step, (step) => setParams({ step })),
    sections: [
      renderSection("Metrics", renderPicker("Add a metric", "Metric", createMetricMenu(schema, (chart) => setParams({ metrics: JSON.stringify([...new Set([...metrics, chart])]), chart }))),
        h("div", "row", metrics.map((metric, i) => renderChip(formatMetricName(schema, metric), metrics.length > 1 && (() => setList("metrics", metrics.toSpliced(i, 1))))))),
      renderSection("Events", renderFilterPicker(schema, match, "Add a filter", "Filter", setMatch),
        Object.keys(match).length ? renderTerms(schema, match, "the filter", setMatch) : h("p", "muted", "Every event")),
      renderSection("Group by", renderPicker("Add a group", "Dimension", createDimensionMenu(schema, "group", (dimension) => setList("group_by", [...groups, dimension]))),
        groups.length ? h("div", "row", groups.map((dimension, i) => renderChip(dimension, () => setList("group_by", groups.toSpliced(i, 1))))) : h("p", "muted", "No groups")),
    ],
  };
}
