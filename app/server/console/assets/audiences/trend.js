// An audience's daily active members, and the retention of each day's cohort.

import { renderBarChart } from "../chart.js";
import { h } from "../dom.js";
import { formatCount, formatPercent, formatShortDate } from "../format.js";
import { renderEmptyState } from "../ui.js";

const dayLength = 864e5;
/** @param {number} minCount */
const renderNoActivity = (minCount) => renderEmptyState(minCount ? `No day has ${formatCount(minCount)} members, the minimum that this key sees` : "No member was active in this window", "Choose a longer window, or loosen the conditions.");

/** @param {Trend} trend */
export function renderTrendChart({ days, min_count: minCount = 0 }) {
  const formatMembers = (/** @type {number} */ count) => minCount && !count ? `under ${formatCount(minCount)}` : formatCount(count);
  if (!days.some((day) => day.active)) return renderNoActivity(minCount);
  const bounds = Array.from({ length: days.length + 1 }, (_, i) => i * dayLength);
  return [
    renderBarChart({ name: "Daily trend", bounds, days: days.map(({ day }) => day), height: 170, describe: (i) => `${formatMembers(days[i].active)} active, ${formatMembers(days[i].new)} new` },
      days.map((day) => day.active), days.map((day) => day.new)),
    h("div", "legend", h("span", {}, h("i", "swatch faded"), "Active"), h("span", {}, h("i", "swatch"), "Active for the first time in the window"),
      h("span", {}, `${days[0].day} to ${days[days.length - 1].day}`), minCount > 0 && h("span", {}, `Counts are approximate, and those below ${formatCount(minCount)} are hidden`)),
  ];
}

/** @param {Trend} trend */
export function renderRetentionTable({ days, min_count: minCount = 0 }) {
  const cohorts = days.filter((day) => day.new), sum = (/** @type {number[]} */ numbers) => numbers.reduce((a, b) => a + b, 0);
  if (!cohorts.length) return renderNoActivity(minCount);
  const offsets = cohorts[0].returned.map((_, i) => i);
  /** With noise, a count of 0 is any count below minCount. @param {number[]} returnedCounts @param {number} size */
  function renderCell(returnedCounts, size) {
    if (minCount && returnedCounts.includes(0)) return h("td", { class: "heat muted", title: `Hidden: this key does not see counts below ${formatCount(minCount)}` }, "–");
    const returnedCount = Math.min(sum(returnedCounts), size);
    return h("td", { class: returnedCount > 0.62 * size ? "heat dark" : "heat", title: `${formatCount(returnedCount)} of ${formatCount(size)}`, style: { "--heat": `${100 * returnedCount / size}%` } },
      formatPercent(returnedCount, size));
  }
  // A cohort is included in an offset only if the window covers that day.
  const overall = offsets.map((i) => {
    const eligibleCohorts = cohorts.filter((cohort) => i < cohort.returned.length);
    return renderCell(eligibleCohorts.map((cohort) => cohort.returned[i]), sum(eligibleCohorts.map((cohort) => cohort.new)));
  });
  return h("div", { class: "scroll retention", tabindex: 0 }, h("table", {},
    h("thead", {}, h("tr", {}, h("th", {}, "First active"), h("th", "number", "Size"), offsets.map((i) => h("th", "heat", i ? i + 1 : "Day 1")))),
    h("tbody", {}, h("tr", "overall", h("th", {}, "All"), h("td", "number", formatCount(sum(cohorts.map((cohort) => cohort.new)))), overall),
      cohorts.map((cohort) => h("tr", {}, h("th", {}, formatShortDate(cohort.day)), h("td", "number", formatCount(cohort.new)), cohort.returned.map((returnedCount) => renderCell([returnedCount], cohort.new)))))));
}
