// The funnel view: its steps, drop-off, times and breakdown.

import { loadQuery } from "../background_run.js";
import { h } from "../dom.js";
import { formatCount, formatDuration, formatPercent, formatQuantity, pluralize } from "../format.js";
import { createDimensionMenu } from "../menus.js";
import { renderPicker } from "../picker.js";
import { readJsonParam } from "../route.js";
import { renderCard, renderChip, renderEmptyState, renderIconButton, renderSelect, renderStat, renderTable, renderTruncationNote } from "../ui.js";
import { buildAudienceHref, formatWindowArguments, renderSection } from "./cohort.js";
import { createTermMenu, describeMatch, formatMatch, isMatch, renderFilterPicker, renderTerms } from "./match.js";
import { renderCsvButton, renderGroupValue, renderWarnings } from "./results.js";

/** @typedef {import("./match.js").EventMatch} EventMatch */
/** @typedef {import("./page.js").ExploreView} ExploreView */
/** @typedef {import("./cohort.js").Cohort & {steps: EventMatch[], within: string, breakdown?: string}} FunnelQuery */

const defaultGroupLimit = 10, maxGroupLimit = 640;
/** @type {[string, string][]} */
const durations = [["5m", "5 minutes"], ["30m", "30 minutes"], ["1h", "1 hour"], ["1d", "1 day"], ["7d", "7 days"], ["30d", "30 days"], ["90d", "90 days"]];

/** @param {FunnelQuery} query @param {string} comparison Applied to the number of steps reached. */
const buildStepHref = (query, comparison) =>
  buildAudienceHref(query, `funnel([${query.steps.map(formatMatch).join(", ")}], ${JSON.stringify(query.within)}${formatWindowArguments(query)}) ${comparison}`);

/** Noise can make a step's count exceed the previous one. @param {FunnelStep[]} steps @param {number} index */
const countDropOff = (steps, index) => Math.max(steps[index - 1].count - steps[index].count, 0);

/** @param {Schema} schema @param {FunnelQuery} query @param {FunnelStep[]} steps */
function renderSteps(schema, query, steps) {
  const total = steps[0].count, formatHeight = (/** @type {number} */ count) => `${100 * Math.min(count / total, 1)}%`;
  return h("ol", "funnel", steps.map(({ count, median_seconds: medianSeconds, pending }, i) => h("li", {},
    h("div", { class: "row tight", title: describeMatch(query.steps[i]) }, h("span", "step-number", i + 1), h("strong", "clip", describeMatch(query.steps[i]))),
    h("div", { class: "funnel-bar", style: { "--reached": formatHeight(count), "--previous": formatHeight(steps[Math.max(i - 1, 0)].count) } }, h("i", "dropped"), h("i", "reached")),
    h("div", "row", h("strong", "share", formatPercent(count, total)),
      h("a", { class: "reached", href: buildStepHref(query, `>= ${i + 1}`), title: "Open those who reached this step as an audience" }, formatQuantity(count, schema.entity))),
    i > 0 && h("div", "step-details",
      h("span", {}, h("a", { class: "dropped", href: buildStepHref(query, `== ${i}`), title: `Open those who stopped at step ${i} as an audience` }, `${formatCount(countDropOff(steps, i))} dropped off`),
        ` · ${formatPercent(countDropOff(steps, i), steps[i - 1].count)}`),
      pending && h("span", {}, `${formatCount(pending)} of them may still continue`),
      medianSeconds !== undefined && h("span", {}, `Median ${formatDuration(medianSeconds)} after step ${i}`)))));
}

/** @param {FunnelQuery} query @param {NonNullable<Funnel["breakdown"]>} groups */
const renderBreakdown = (query, groups) => renderTable([`${query.breakdown} `, ...query.steps.map((_, i) => `Step ${i + 1}#`), "Conversion#"], groups.map(({ value, steps }) => {
  const [total, converted] = [steps[0].count, steps[steps.length - 1].count];
  return [renderGroupValue(value),
    ...steps.map(({ count, median_seconds: medianSeconds }) => [formatCount(count), medianSeconds !== undefined && h("span", { class: "median", title: "The median time since the previous step" }, formatDuration(medianSeconds))]),
    h("span", "conversion", h("progress", { max: total, value: converted, "aria-hidden": "true" }), h("span", {}, formatPercent(converted, total)))];
}));

/** @param {ExploreView} view @param {FunnelQuery} query @param {number} groupLimit @param {Funnel} funnel */
function renderResults({ context: { schema }, results: { request }, setParams }, query, groupLimit, funnel) {
  const { steps, breakdown = [] } = funnel, [total, converted] = [steps[0].count, steps[steps.length - 1].count];
  if (!total) return [renderWarnings(funnel), h("div", "card", renderEmptyState(`No ${schema.entity} reached the first step`, "Choose more days, or change that step."))];
  const dropOffShares = steps.slice(1).map((_, i) => countDropOff(steps, i + 1) / steps[i].count || 0), worstIndex = 1 + dropOffShares.indexOf(Math.max(...dropOffShares));
  return [renderWarnings(funnel),
    renderCard({ title: "Funnel", name: "funnel", note: `${pluralize(schema.entity)} that did these steps in order`, request: () => request, tools: renderCsvButton(request, "funnel.csv", { breakdown: undefined, limit: undefined }) },
      h("div", "stats", renderStat("Conversion", formatPercent(converted, total), `${formatCount(converted)} of ${formatQuantity(total, schema.entity)}`),
        converted < total && renderStat("Largest drop-off", formatPercent(countDropOff(steps, worstIndex), steps[worstIndex - 1].count), `from step ${worstIndex} to step ${worstIndex + 1}`)),
      renderSteps(schema, query, steps)),
    query.breakdown && renderCard({ title: "Breakdown", name: "breakdown", note: "by the first step's event, with median times", request: () => request, tools: renderCsvButton(request, "funnel-breakdown.csv", { limit: 10_000 }) },
      renderBreakdown(query, breakdown.slice(0, groupLimit)),
      breakdown.length > groupLimit && h("div", "card-body", renderTruncationNote(groupLimit, groupLimit < maxGroupLimit && (() => setParams({ limit: `${4 * groupLimit}` })))))];
}

/** @param {Schema} schema @param {EventMatch[]} steps @param {(steps: EventMatch[]) => void} setSteps */
const renderStepControls = (schema, steps, setSteps) => steps.map((match, i) => {
  const name = `step ${i + 1}`, setMatch = (/** @type {EventMatch} */ match) => setSteps(steps.with(i, match));
  return h("div", "step", h("div", "row tight", h("span", "step-number", i + 1), h("strong", "clip grow", describeMatch(match)), renderFilterPicker(schema, match, `Add a filter to ${name}`, "Filter", setMatch),
    i > 0 && renderIconButton("raise", `Move ${name} up`, () => setSteps(steps.toSpliced(i - 1, 2, match, steps[i - 1]))), renderIconButton("close", `Remove ${name}`, () => setSteps(steps.toSpliced(i, 1)))),
  renderTerms(schema, match, name, setMatch));
});

/** Loads the funnel that the URL describes, and returns its controls. @param {ExploreView} view */
export function loadFunnel(view) {
  const { context: { schema, query: params }, cohort, results, setParams } = view;
  const steps = readJsonParam(params, "steps", /** @type {EventMatch[]} */ ([]), (list) => Array.isArray(list) && list.every(isMatch));
  const within = params.get("within") || "1d", breakdown = params.get("breakdown") || undefined, groupLimit = Number(params.get("limit")) || defaultGroupLimit;
  // The extra group shows whether the breakdown is cut.
  const query = { ...cohort.getCohort(), steps, within, breakdown, limit: breakdown ? groupLimit + 1 : undefined };
  if (steps.length < 2) results.show(h("div", "card", renderEmptyState(steps.length ? "Add a second step" : "Add the first step", `A funnel counts the ${pluralize(schema.entity)} that did each of its steps, in order.`)));
  else loadQuery(results, "funnel", query, (funnel) => renderResults(view, query, groupLimit, funnel), cohort.loadOptions);

  const setSteps = (/** @type {EventMatch[]} */ steps) => setParams({ steps: JSON.stringify(steps) }), addStep = (/** @type {EventMatch} */ match) => setSteps([...steps, match]);
  return {
    toolbar: renderSelect("Time to convert", durations.map(([duration, label]) => [duration, `within ${label}`]), within, (within) => setParams({ within })),
    sections: [
      renderSection("Steps", schema.indexed.includes("event") ? renderPicker("Add a step", "Step", createTermMenu(schema, {}, "event", addStep)) : renderFilterPicker(schema, {}, "Add a step", "Step", addStep),
        steps.length ? renderStepControls(schema, steps, setSteps) : h("p", "muted", "No steps yet")),
      renderSection("Breakdown", renderPicker("Choose a breakdown", "Dimension", createDimensionMenu(schema, "group", (breakdown) => setParams({ breakdown, limit: "" }))),
        breakdown ? h("div", "row", renderChip(breakdown, () => setParams({ breakdown: "", limit: "" }))) : h("p", "muted", "No breakdown")),
    ],
  };
}
