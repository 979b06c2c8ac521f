// Renders an overview's dimensions: constant properties, numeric charts, and value lists with heat strips.

import { renderLineChart, observeWidth, renderStrip, computeTimeTicks } from "../chart.js";
import { setChildren, h } from "../dom.js";
import { formatCount, formatMean, formatNumber, formatQuantity, formatShortTime, formatValue, toNumber } from "../format.js";
import { renderMoreButton } from "../region.js";
import { renderCard, renderIconButton } from "../ui.js";

/**
 * @typedef {object} EntityView State shared by the components of the entity page.
 * @property {Schema} schema
 * @property {Overview} overview
 * @property {number[]} bounds
 * @property {(suffix: string[], query?: import("../route.js").Query) => import("../api.js").Request} request Builds a request for the entity and the current window.
 * @property {(type: string, id: string) => string} link
 * @property {(from: number, to: number) => unknown} zoom
 * @property {(dimension: string, value: string) => unknown} filter Filters the timeline.
 * @property {(dimension: string) => string | null} getDisplay Returns the user's choice for a numeric dimension: chart or values.
 * @property {(dimension: string, display: string) => unknown} setDisplay
 */

/** @param {Schema} schema @param {string} name */
export const isEntity = (schema, name) => name === schema.entity || schema.entities.includes(name);

/** @param {EntityView} view @param {string} name @param {ValueStats} stats */
function renderValueRow(view, name, stats) {
  const value = formatValue(stats.value), linked = isEntity(view.schema, name), isPrimary = view.overview.type === view.schema.entity;
  return h("div", { class: "value", title: `${value}\n${formatShortTime(stats.first)} to ${formatShortTime(stats.last)}` },
    linked ? h("a", { class: "mono clip", href: view.link(name, value) }, value) : h("span", "clip", value || "(empty)"),
    h("span", "number", formatCount(stats.count)), renderStrip(view.bounds, stats.versions ?? []),
    isPrimary && value && renderIconButton("filter", `Show only the events with ${name} ${value}`, () => view.filter(name, value)));
}

/** @param {EntityView} view @param {string} name @param {"chart" | "values"} display */
const renderDisplayButton = (view, name, display) =>
  h("button", { type: "button", class: "plain", "data-focus": `display ${name}`, on: { click: () => view.setDisplay(name, display) } }, `Show as ${display}`);

/** Renders the time axis above the heat strips. @param {number[]} bounds */
function renderTimeAxis(bounds) {
  const scale = h("div", "time-axis"), span = bounds[bounds.length - 1] - bounds[0];
  observeWidth(scale, (width) => setChildren(scale, computeTimeTicks(bounds, width / 85).map(([time, label]) =>
    (time - bounds[0]) / span * width < width - 6 * label.length && h("span", { style: { left: `${100 * (time - bounds[0]) / span}%` } }, label))));
  return h("div", { class: "value heading", "aria-hidden": "true" }, h("span", {}, "Value"), h("span", "number", "Events"), scale);
}

/** @param {EntityView} view @param {string} name @param {Facet} facet */
function renderValueList(view, name, facet) {
  const rows = h("div", {}, facet.values.map((stats) => renderValueRow(view, name, stats)));
  let replaced = false;
  const moreButton = renderMoreButton(facet.crowded ? "List the most frequent" : "Show more", view.request(["dimensions", name], { step: view.overview.step, limit: 30 }), undefined,
    (/** @type {{values: ValueStats[], next?: string}} */ page) => {
      if (!replaced) setChildren(rows);
      replaced = true;
      rows.append(...page.values.map((stats) => renderValueRow(view, name, stats)));
    });
  const linked = isEntity(view.schema, name) && name !== view.schema.entity;
  return h("div", { class: "facet", "data-dimension": name },
    h("div", "title", h("h3", {}, name), h("span", "muted", facet.crowded ? "too many values to count here" : `${formatCount(facet.distinct)} distinct`, linked && " · open one to see who else was there"),
      facet.points && !isEntity(view.schema, name) && renderDisplayButton(view, name, "chart"), (facet.crowded || facet.distinct > facet.values.length) && moreButton), rows);
}

/** Compares exactly, since two integers above 2^53 can round to one double. @param {Value} a @param {Value} b */
const compareNumbers = (a, b) => toNumber(a) - toNumber(b) || formatValue(a).localeCompare(formatValue(b)) * Math.sign(toNumber(a));

/** @param {EntityView} view @param {string} name @param {Facet} facet */
function renderSeriesCard(view, name, { points: series = [], non_numeric: nonNumeric, crowded }) {
  const byTime = new Map(series.map((p) => [Date.parse(p.time), p])), points = view.bounds.slice(0, -1).map((bound) => byTime.get(bound));
  const [min] = series.map((p) => p.min).sort(compareNumbers), [max] = series.map((p) => p.max).sort((a, b) => compareNumbers(b, a));
  const mean = series.reduce((sum, p) => sum + toNumber(p.mean) * p.count, 0) / series.reduce((sum, p) => sum + p.count, 0);
  const describe = (/** @type {number} */ period) => {
    const p = points[period];
    return !p ? "No readings" : p.count === 1 ? formatNumber(p.min) :
      `mean ${formatMean(toNumber(p.mean), p.min, p.max)} of ${formatCount(p.count)} · min ${formatNumber(p.min)} · max ${formatNumber(p.max)}`;
  };
  return renderCard({ title: name, name: "series", request: () => view.request(["series", name], { step: view.overview.step }), tools: renderDisplayButton(view, name, "values"),
    note: `min ${formatNumber(min)} · mean ${formatMean(mean, min, max)} · max ${formatNumber(max)}` },
  renderLineChart({ name, bounds: view.bounds, height: 140, describe, zoom: view.zoom }, points.map((p) => p && { min: toNumber(p.min), max: toNumber(p.max), mean: toNumber(p.mean) })),
  crowded && h("p", "card-body muted", "There are too many distinct values to list any that are not numbers."),
  nonNumeric && h("div", "values", h("p", "card-body warn", `The chart omits ${formatQuantity(nonNumeric.distinct, "non-numeric value")}`,
    nonNumeric.distinct > nonNumeric.values.length ? ". These are the most frequent:" : ":"), nonNumeric.values.map((stats) => renderValueRow(view, name, stats))));
}

const identifierNamePattern = /(^|[^a-z])(id|code|status|imei|imsi|iccid|msisdn|phone|serial|zip|port|version)$/i;

/** Reports whether a numeric dimension's values are codes or ids, whose mean has no meaning. @param {string} name @param {Facet} facet */
const isCategorical = (name, { points = [] }) => points.every((p) => Number.isInteger(toNumber(p.min)) && Number.isInteger(toNumber(p.max))) &&
  (identifierNamePattern.test(name.replace(/([a-z])([A-Z])/g, "$1_$2")) || points.every((p) => toNumber(p.min) >= 1e13));

/** @param {EntityView} view @param {string} name @param {Facet} facet */
function classifyFacet({ schema, overview, getDisplay }, name, facet) {
  if (isEntity(schema, name)) return "listed";
  if (facet.points && getDisplay(name)) return getDisplay(name) === "chart" ? "numeric" : "listed";
  if (facet.points && !schema.indexed.includes(name) && !isCategorical(name, facet)) return "numeric";
  return facet.distinct === 1 && facet.values[0].count >= overview.events / 2 ? "constant" : "listed";
}

/** @param {EntityView} view */
export function renderFacetCards(view) {
  const { schema, overview } = view, order = [schema.entity, "wifi", "place", ...schema.entities, ...schema.indexed];
  const getRank = (/** @type {string} */ name) => order.includes(name) ? order.indexOf(name) : order.length;
  const facets = Object.entries(overview.dimensions).sort(([a], [b]) => getRank(a) - getRank(b) || (a < b ? -1 : 1));
  const kinds = Object.groupBy(facets, ([name, facet]) => classifyFacet(view, name, facet));
  const request = () => view.request(["overview"]), isPrimary = overview.type === schema.entity;
  return {
    properties: kinds.constant?.map(([name, facet]) => h("span", { class: "property", title: `In ${formatCount(facet.values[0].count)} of ${formatQuantity(overview.events, "event")}` },
      h("span", {}, name), formatValue(facet.values[0].value))),
    series: kinds.numeric?.map(([name, facet]) => renderSeriesCard(view, name, facet)) ?? [],
    values: kinds.listed && renderCard({ title: isPrimary ? "Dimensions" : "Who was here", name: "values", note: "and when each was seen", request },
      h("div", isPrimary ? "values" : "values wide", renderTimeAxis(view.bounds), kinds.listed.map(([name, facet]) => renderValueList(view, name, facet))),
      overview.more_dimensions && h("p", "notice", "This entity has more dimensions than the overview limit, so some are omitted. Narrow the window.")),
  };
}
