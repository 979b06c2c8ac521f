// A heat map by day of the week and hour of the day.

import { h } from "./dom.js";
import { formatExactTime } from "./format.js";

const dayNames = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/** @param {number} hour */
const formatHour = (hour) => `${String(hour).padStart(2, "0")}:00`;

/** Returns the day of the week, from Monday, and the hour of time in the schema's zone, with the milliseconds until the next hour. @param {number} time */
export function getHourOfWeek(time) {
  const local = new Date(`${formatExactTime(time).replace(" ", "T")}Z`);
  return { day: (local.getUTCDay() + 6) % 7, hour: local.getUTCHours(), remainingMs: 36e5 - local.getTime() % 36e5 };
}

/** Renders a cell for each of a day's hours. @param {number[]} values @param {number} maxValue @param {string} prefix @param {(value: number) => string} describe */
export const renderHourCells = (values, maxValue, prefix, describe) => values.map((value, hour) =>
  h("i", { title: `${prefix}${formatHour(hour)} to ${formatHour(hour + 1)}: ${describe(value)}`, style: { "--heat": `${value && Math.round(14 + 86 * value / maxValue)}%` } }));

/** @param {number[][]} values By day, from Monday, and then by hour. @param {(value: number) => string} describe */
export function renderWeeklyGrid(values, describe) {
  const allValues = values.flat(), maxValue = Math.max(...allValues), peakIndex = allValues.indexOf(maxValue);
  const peak = `Busiest: ${dayNames[Math.floor(peakIndex / 24)]} ${formatHour(peakIndex % 24)}, with ${describe(maxValue)}`;
  return [
    h("div", { class: "weekly", role: "img", "aria-label": `Heat map by day and hour. ${peak}` },
      values.map((dayValues, day) => h("div", "weekday", h("span", {}, dayNames[day]), h("div", "hours", renderHourCells(dayValues, maxValue, `${dayNames[day]} `, describe)))),
      h("div", "weekday", h("span"), h("div", "hour-axis", [0, 3, 6, 9, 12, 15, 18, 21].map((hour) => h("span", {}, formatHour(hour)))))),
    h("div", "legend", h("span", "grow", peak), h("span", "row", "Fewer", h("i", "ramp"), "More")),
  ];
}
