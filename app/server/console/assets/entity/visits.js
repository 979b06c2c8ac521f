// An entity's visits, and the locations at which it spends its nights and working days.

import { h } from "../dom.js";
import { formatCount, formatDistance, formatDuration, formatPercent, formatQuantity, formatShortDate, formatShortTime, formatExactTime } from "../format.js";
import { Region } from "../region.js";
import { renderCard, renderEmptyState, renderLazyDetails, renderLongTable, renderStat } from "../ui.js";
import { getHourOfWeek, renderHourCells } from "../weekly_grid.js";

/** @typedef {import("./facets.js").EntityView} EntityView */
/** @typedef {{visit: Visit, visitCount: number, hourSeconds: number[], totalSeconds: number, nightSeconds: number, workSeconds: number}} VisitedLocation visit is its most precise. */

const maxVisits = 2000, defaultDayCount = 30, sameLocationMetres = 150, metresPerDegree = 111_320;

/** @param {Visit} a @param {Visit} b */
const computeDistance = (a, b) => metresPerDegree * Math.hypot(a.lat - b.lat, ((a.lon - b.lon + 540) % 360 - 180) * Math.cos(a.lat * Math.PI / 180));

/** Groups visits by location, longest total first. @param {Visit[]} visits */
function groupByLocation(visits) {
  /** @type {VisitedLocation[]} */
  const locations = [];
  for (const visit of visits.toSorted((a, b) => a.accuracy - b.accuracy)) {
    let location = locations.find((other) => computeDistance(other.visit, visit) <= sameLocationMetres);
    if (!location) locations.push(location = { visit, visitCount: 0, hourSeconds: Array(24).fill(0), totalSeconds: 0, nightSeconds: 0, workSeconds: 0 });
    location.visitCount++;
    for (let time = Date.parse(visit.start), end = Date.parse(visit.end); time < end;) {
      const { day, hour, remainingMs } = getHourOfWeek(time), seconds = Math.min(remainingMs, end - time) / 1000;
      location.hourSeconds[hour] += seconds;
      location.totalSeconds += seconds;
      if (hour >= 22 || hour < 6) location.nightSeconds += seconds;
      if (day < 5 && hour >= 9 && hour < 17) location.workSeconds += seconds;
      time += remainingMs;
    }
  }
  return locations.sort((a, b) => b.totalSeconds - a.totalSeconds);
}

/** Uses hours at most, since a total in days would be mistaken for a count of days. @param {number} seconds */
const formatTotalTime = (seconds) => !seconds ? "–" : seconds < 36_000 ? formatDuration(seconds) : `${formatCount(Math.round(seconds / 3600))} h`;

/** @param {EntityView} view @param {Visit} visit */
function renderLocation({ schema, link }, { place, lat, lon, accuracy }) {
  const point = `${lat.toFixed(4)}, ${lon.toFixed(4)}`;
  return place && schema.entities.includes("place") ? h("a", { class: "location", href: link("place", place), title: point }, place) :
    h("span", "location", point, accuracy > 0 && h("small", "muted", ` ±${formatDistance(accuracy)}`));
}

/** @param {EntityView} view @param {Visits} response */
function renderVisits(view, { visits, next }) {
  if (!visits.length) return renderEmptyState("No visits", "It was never seen to remain at one location for 5 minutes.");
  const locations = groupByLocation(visits);
  /** @param {string} label @param {"nightSeconds" | "workSeconds"} key */
  function renderTopLocation(label, key) {
    const top = locations.reduce((a, b) => b[key] > a[key] ? b : a), totalSeconds = locations.reduce((sum, location) => sum + location[key], 0);
    return totalSeconds ? renderStat(label, renderLocation(view, top.visit), `${formatPercent(top[key], totalSeconds)} of ${formatTotalTime(totalSeconds)} in visits`) : renderStat(label, "–", "no visit then");
  }
  return [
    next && h("p", "notice", `These are the first ${formatQuantity(visits.length, "visit")}, until ${formatShortTime(visits[visits.length - 1].end)}. Narrow the window to see later ones.`),
    h("div", "stats", renderTopLocation("Nights, 22:00 to 06:00", "nightSeconds"), renderTopLocation("Weekdays, 09:00 to 17:00", "workSeconds"),
      renderStat("Visits", formatCount(visits.length), `at ${formatQuantity(locations.length, "location")}`)),
    h("div", "locations", renderLongTable(["Location", "From 00:00 to 24:00", "Visits#", "Time#", "At night#"], locations, 5, ({ visit, hourSeconds, visitCount, totalSeconds, nightSeconds }) => [renderLocation(view, visit),
      h("div", "hours", renderHourCells(hourSeconds, Math.max(...hourSeconds), "", (seconds) => seconds ? formatTotalTime(seconds) : "never")), formatCount(visitCount), formatTotalTime(totalSeconds), formatTotalTime(nightSeconds)])),
    renderLazyDetails({ class: "disclosure" }, h("summary", {}, "Each visit, newest first"), () => h("div", {}, renderLongTable(["Arrived", "Location", "Stayed#", "Events#"], visits.toReversed(), 20, (visit) =>
      [h("time", {}, formatShortTime(visit.start)), renderLocation(view, visit), formatDuration((Date.parse(visit.end) - Date.parse(visit.start)) / 1000), formatCount(visit.events)]))),
  ];
}

/** Visits are found by a scan, so a window with no start is limited to the entity's last days. @param {EntityView} view @param {AbortSignal} signal */
export function renderVisitsCard(view, signal) {
  const { overview } = view, region = new Region(signal), request = view.request(["visits"], { limit: maxVisits });
  const from = formatExactTime(Date.parse(overview.last) - defaultDayCount * 864e5).slice(0, 10), isLimited = !request.query?.from && formatExactTime(overview.first) < from;
  if (isLimited) request.query = { ...request.query, from };
  region.load(request, (response) => renderVisits(view, response));
  return renderCard({ title: "Visits", name: "visits", note: `where it remained${isLimited ? `, since ${formatShortDate(from)}, ${from.slice(0, 4)}` : ""}`, request: () => request }, region.element);
}
