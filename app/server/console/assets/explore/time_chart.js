// Draws an aggregate that has a step. The API omits empty periods, so they are filled in here.

import { renderBarChart, renderSeriesChart } from "../chart.js";
import { h } from "../dom.js";
import { formatCount, formatZonedTime, toNumber } from "../format.js";
import { renderEmptyState } from "../ui.js";
import { addDays, formatDate } from "./cohort.js";
import { formatGroupValue, formatMetricValue } from "./results.js";

/** @typedef {import("./cohort.js").Cohort} Cohort */

const maxPeriods = 10_000, maxSeries = 6, hourMs = 36e5;

/** Returns the position of a row's time on the axis: an instant for hours, and else its date's midnight in UTC. @param {string} step @param {Value | null} time */
const toAxisTime = (step, time) => Date.parse(step === "1h" ? String(time) : formatDate(String(time)));

/** @param {string} step @param {number} start An axis time. @param {number} periodCount */
function addPeriods(step, start, periodCount) {
  if (step === "1mo") return new Date(start).setUTCMonth(new Date(start).getUTCMonth() + periodCount);
  return start + periodCount * hourMs * (step === "1h" ? 1 : step === "1d" ? 24 : 168);
}

/** @param {number} axisTime */
const formatAxisDate = (axisTime) => new Date(axisTime).toISOString().slice(0, 10);

/** Returns cohort, narrowed to the period that starts at time. @param {Cohort} cohort @param {string} step @param {Value | null} time @returns {Cohort} */
export function narrowToPeriod(cohort, step, time) {
  const start = toAxisTime(step, time), bounds = [start, addPeriods(step, start, 1)], [from, to] = bounds.map(step === "1h" ? formatZonedTime : formatAxisDate);
  return { ...cohort, from: cohort.from && cohort.from > from ? cohort.from : from, to: cohort.to && cohort.to < to ? cohort.to : to };
}

/** Returns the bounds of the periods that cover times and, except for hours, window. @param {string} step @param {number[]} times Ascending. @param {Cohort} window */
function computeBounds(step, times, { from, to }) {
  let [start, end] = [times[0], times[times.length - 1] + 1];
  if (step !== "1h" && from) while (start > Date.parse(from)) start = addPeriods(step, start, -1);
  if (step !== "1h" && to) end = Math.max(end, Date.parse(to));
  const bounds = [start];
  while (start < end && bounds.length <= maxPeriods + 1) bounds.push(start = addPeriods(step, start, 1));
  // A change of the UTC offset by part of an hour moves the later periods.
  return [...new Set([...bounds, ...times])].sort((a, b) => a - b);
}

/**
 * @param {Aggregate} aggregate
 * @param {{step: string, groupCount: number, metric: string, name: string, cohort: Cohort, height: number}} options name is the metric's display name.
 */
export function renderTimeChart({ columns, rows: allRows, next }, { step, groupCount, metric, name, cohort, height }) {
  // A truncated response may have only some groups of its last period.
  const rows = next ? allRows.filter((row) => row[0] !== allRows[allRows.length - 1][0]) : allRows, column = columns.lastIndexOf(metric);
  const times = new Map([...new Set(rows.map((row) => row[0]))].map((time) => [time, toAxisTime(step, time)]));
  const bounds = rows.length ? computeBounds(step, [...times.values()], { from: cohort.from, to: next ? undefined : cohort.to ?? (cohort.from && addDays(formatDate(Date.now()), 1)) }) : [];
  if (!rows.length || bounds.length > maxPeriods + 1) return renderEmptyState("There is too much to draw", "Choose a longer step, fewer days or fewer groups.");
  const periodIndexes = new Map(bounds.map((bound, i) => [bound, i])), emptyValue = /^(min|max|mean)\(/.test(metric) ? null : 0;
  const groups = [...Map.groupBy(rows, (row) => JSON.stringify(row.slice(1, 1 + groupCount))).values()]
    .map((groupRows) => ({ groupRows, weight: groupRows.reduce((sum, row) => sum + Math.abs(toNumber(row[column] ?? 0)), 0) })).sort((a, b) => b.weight - a.weight);
  const series = groups.slice(0, maxSeries).map(({ groupRows }) => {
    /** @type {(Value | null)[]} */
    const values = Array(bounds.length - 1).fill(emptyValue);
    for (const row of groupRows) values[periodIndexes.get(times.get(row[0]) ?? 0) ?? 0] = row[column];
    return { label: groupRows[0].slice(1, 1 + groupCount).map(formatGroupValue).join(" · ") || name, values };
  });
  const renderLabel = (/** @type {number} */ i) => h("span", "clip", h("i", `swatch series-${i}`), series[i].label);
  const options = { name, bounds, height, days: step === "1h" ? undefined : bounds.slice(0, -1).map(formatAxisDate),
    describe: (/** @type {number} */ period) => series.map(({ values }, i) => h("span", "reading", renderLabel(i), formatMetricValue(metric, values[period]))) };
  const numbers = series.map(({ values }) => values.map((value) => value === null ? null : toNumber(value)));
  return [!groupCount && !/^(sum|min|max|mean)\(/.test(metric) ? renderBarChart(options, numbers[0].map(Number)) : renderSeriesChart(options, numbers),
    groupCount > 0 && h("div", "legend", series.map((_, i) => renderLabel(i)), groups.length > maxSeries && h("span", {}, `The ${maxSeries} largest of ${formatCount(groups.length)} groups`)),
    next && h("p", "notice", `The chart ends early, since the result has over ${formatCount(allRows.length)} rows. Choose a longer step, fewer days or fewer groups.`)];
}
