// A geofence's visitors: in total, by hour, and by hour of the week.

import { loadQuery } from "../background_run.js";
import { h, renderIcon } from "../dom.js";
import { buildAudienceHref } from "../explore/cohort.js";
import { formatSeenCondition } from "../explore/match.js";
import { renderCsvButton, renderWarnings } from "../explore/results.js";
import { renderTimeChart } from "../explore/time_chart.js";
import { formatCount, formatQuantity, formatShortTime, pluralize } from "../format.js";
import { geofenceDimension } from "../menus.js";
import { Region } from "../region.js";
import { renderCard, renderEmptyState, renderStat } from "../ui.js";
import { getHourOfWeek, renderWeeklyGrid } from "../weekly_grid.js";

/** @param {Aggregate} aggregate With the columns time and entities. */
function sumByHourOfWeek({ rows }) {
  const sums = Array.from({ length: 7 }, () => Array(24).fill(0));
  for (const [time, count] of rows) {
    const { day, hour } = getHourOfWeek(Date.parse(String(time)));
    sums[day][hour] += count;
  }
  return sums;
}

/** @param {import("../route.js").PageContext} context @param {ReturnType<typeof import("../explore/cohort.js").createCohortControls>} cohortControls */
export function createFootfallPanel({ schema, query, signal }, { getCohort, loadOptions }) {
  const [hourly, total] = [new Region(signal), new Region(signal)], noun = pluralize(schema.entity);
  hourly.element.classList.add("column", "results");

  function load() {
    const name = query.get("geofence"), cohort = getCohort();
    hourly.element.hidden = !name;
    total.show(null);
    if (!name) return hourly.show(null);
    const match = { [geofenceDimension]: [name] }, totalQuery = { ...cohort, match, metrics: ["entities"] };
    loadQuery(hourly, "aggregate", { ...totalQuery, step: "1h", limit: 10_000 }, (/** @type {Aggregate} */ aggregate) => {
      const { request } = hourly, head = { title: `Footfall in ${name}`, name: "footfall", note: `${noun} in each hour, in ${schema.timezone}`, request: () => request };
      if (!aggregate.rows.length) return [renderWarnings(aggregate), renderCard(head, renderEmptyState(`No ${schema.entity} was in this geofence`, "Choose more days, or a wider audience."))];
      const [peakTime, peakCount] = aggregate.rows.reduce((peak, row) => Number(row[1]) > Number(peak[1]) ? row : peak);
      // The hours do not add up to the total, since an entity can be in several.
      loadQuery(total, "aggregate", totalQuery, (/** @type {Aggregate} */ { rows }) => renderStat("Visitors", formatCount(Number(rows[0]?.[0] ?? 0)), `distinct ${noun}`));
      return [renderWarnings(aggregate),
        renderCard({ ...head, tools: renderCsvButton(request, "footfall.csv", { limit: undefined }) },
          h("div", "stats", total.element, !aggregate.next && renderStat("Busiest hour", formatCount(Number(peakCount)), formatShortTime(String(peakTime))),
            h("a", { class: "button", href: buildAudienceHref(cohort, formatSeenCondition(match, cohort)) }, renderIcon("people"), "Open as an audience")),
          renderTimeChart(aggregate, { step: "1h", groupCount: 0, metric: "entities", name: noun, cohort, height: 170 })),
        !aggregate.next && renderCard({ title: "Weekly footfall", name: "weekly", note: "by day and hour, summed over the weeks", request: () => request },
          renderWeeklyGrid(sumByHourOfWeek(aggregate), (count) => formatQuantity(count, `${schema.entity}-hour`)))];
    }, loadOptions);
  }

  return { element: hourly.element, load, markStale: () => hourly.markStale() };
}
