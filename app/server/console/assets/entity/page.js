// The entity page. The overview and the timeline load concurrently.

import { addTraitValue } from "../audiences/clauses.js";
import { renderBarChart } from "../chart.js";
import { setChildren, h, renderIcon, setChildrenKeepingFocus } from "../dom.js";
import { formatRelativeTime, formatCount, pluralize, formatQuantity, formatShortTime, formatValue } from "../format.js";
import { Region } from "../region.js";
import { buildEntityHref, buildHref, updateUrlParams } from "../route.js";
import { renderButton, renderCard, copyText, renderEmptyState, renderIconButton, renderSelect, renderStat } from "../ui.js";
import { renderWeeklyGrid } from "../weekly_grid.js";
import { renderFacetCards } from "./facets.js";
import { renderPositionMap } from "./map.js";
import { renderEventList, extractPositions, listNetworkNames } from "./timeline.js";
import { renderVisitsCard } from "./visits.js";
import { earliestDate, makeWindow, createWindowPicker } from "./window.js";

/** @typedef {import("./facets.js").EntityView} EntityView */

// An overview scans every event, so a preview is rendered first from about this many of the latest.
const previewEventCount = 100_000;

/** @param {EntityView} view @param {boolean} isWholeHistory */
function renderActivityCard({ schema, overview, bounds, zoom, request }, isWholeHistory) {
  const byTime = new Map(overview.activity.map(({ time, count }) => [Date.parse(time), count])), counts = bounds.slice(0, -1).map((bound) => byTime.get(bound) ?? 0);
  const visitors = overview.type !== schema.entity && overview.dimensions[schema.entity];
  return renderCard({ title: "Activity", name: "activity", note: `events every ${overview.step}, in ${schema.timezone} · drag to zoom`, request: () => request(["overview"]) },
    h("div", "stats", renderStat("Events", formatCount(overview.events)), visitors && renderStat(pluralize(schema.entity), formatCount(visitors.distinct)),
      renderStat(isWholeHistory ? "First seen" : "First in this window", formatRelativeTime(overview.first), formatShortTime(overview.first)),
      renderStat(isWholeHistory ? "Last seen" : "Last in this window", formatRelativeTime(overview.last), formatShortTime(overview.last))),
    renderBarChart({ name: "Activity", bounds, height: 130, zoom, describe: (period) => formatQuantity(counts[period], "event") }, counts));
}

/** @param {EntityView} view */
const renderWeeklyCard = ({ schema, overview, request }) => renderCard({ title: "Weekly activity", name: "weekly", note: `events by day and hour, in ${schema.timezone}`, request: () => request(["overview"]) },
  renderWeeklyGrid(overview.weekly_activity, (count) => formatQuantity(count, "event")));

/** @param {Record<string, Value>} traits */
const renderTraitsCard = (traits) => renderCard({ title: "Traits", name: "traits", note: "open one to see who shares it" }, h("dl", "traits", Object.entries(traits).map(([name, value]) =>
  h("div", {}, h("dt", "clip", name), h("dd", "clip", h("a", { href: buildHref(["audiences"], { where: addTraitValue("", name, "==", value) }), title: formatValue(value) }, formatValue(value)))))));

/** @param {import("../route.js").PageContext} context */
export function renderEntityPage(context) {
  const { schema, query, signal } = context, [, type, id] = context.path, isPrimary = type === schema.entity;
  const overview = new Region(signal), timeline = new Region(signal);
  const [properties, networkNames, map] = [overview.createSlot("slot"), timeline.createSlot("slot"), (isPrimary ? overview : timeline).createSlot("slot")];
  const traits = overview.createSlot("slot");
  let visitsController = new AbortController();
  const [filter, sidebar] = [h("span"), h("div", "column")], audienceLink = h("a", "button", renderIcon("plus"), "Make an audience");
  const getWindow = () => ({ from: query.get("from") ?? "", to: query.get("to") ?? "" });
  const isWindowed = () => Boolean(query.get("from") || query.get("to"));
  const renderAllHistoryButton = () => isWindowed() && renderButton("Show all history", () => setWindow({ from: "", to: "" }));
  /** @type {EntityView["request"]} */
  const request = (suffix, options) => ({ path: ["entities", type, id, ...suffix], query: { ...getWindow(), ...options } });
  /** @type {EntityView["link"]} */
  const link = (type, id) => buildEntityHref(type, id, getWindow());
  const buildOverviewRequest = (latest = 0) => request(["overview"], { limit: isPrimary ? 5 : 25, latest: latest || null });
  const picker = createWindowPicker(setWindow);

  /** @param {import("./window.js").Window} window */
  function setWindow(window) {
    updateUrlParams(context, window, "pushState");
    load();
  }

  /** @param {Record<string, string>} changes */
  function setTimeline(changes) {
    updateUrlParams(context, changes);
    loadTimeline();
  }

  /** @param {PositionCluster[]} clusters @param {string} note @param {Region} source */
  function showMap(clusters, note, source) {
    const placeHref = schema.entities.includes("place") ? (/** @type {string} */ place) => link("place", place) : undefined;
    setChildren(map, clusters.length > 0 && renderCard({ title: "Positions", name: "map", note, request: () => source.request }, renderPositionMap(clusters, placeHref)));
  }

  /** @param {Overview} response */
  function drawOverview(response) {
    const bounds = response.edges.map(Date.parse), located = response.spots.reduce((sum, cluster) => sum + cluster.count, 0);
    picker.setBounds(bounds);
    if (isPrimary) showMap(response.spots, `${formatCount(located)} of ${formatQuantity(response.events, "event")}`, overview);
    setChildren(properties);
    setChildren(traits, response.traits && renderTraitsCard(response.traits));
    visitsController.abort();
    visitsController = new AbortController();
    if (!response.events) return h("div", "card", renderEmptyState("No events in this window", renderAllHistoryButton()));
    /** @type {EntityView} */
    const view = { schema, overview: response, bounds, request, link, zoom: (from, to) => setWindow(makeWindow(from, to)), filter(dimension, value) {
      setTimeline({ dimension, value });
      filter.scrollIntoView({ block: "center", behavior: "smooth" });
    }, getDisplay: (dimension) => query.get(`show.${dimension}`), setDisplay(dimension, display) {
      updateUrlParams(context, { [`show.${dimension}`]: display });
      overview.reload();
    } };
    const cards = renderFacetCards(view), chartsFirst = cards.series.length > 2 || located === 0;
    setChildren(properties, response.labels?.map((label) => h("a", { class: "property tag", href: buildHref(["audiences"], { where: `label(${JSON.stringify(label)})` }) }, h("span", {}, "label"), label)), cards.properties);
    const habits = [isPrimary && located > 0 && !response.partial && renderVisitsCard(view, AbortSignal.any([signal, visitsController.signal])), renderWeeklyCard(view)];
    return h("div", "column", renderActivityCard(view, !isWindowed() && !response.partial), chartsFirst ? [...cards.series, ...habits, cards.values] : [...habits, cards.values, ...cards.series]);
  }

  function loadTimeline() {
    const [dimension, value] = [query.get("dimension"), query.get("value")];
    const timelineRequest = request(["timeline"], { limit: isPrimary ? 40 : 60, order: query.get("order"), dimension, value });
    setChildrenKeepingFocus(filter, dimension && h("span", "chip", h("span", "clip", `${dimension}: ${value}`), renderIconButton("close", "Show all events", () => setTimeline({ dimension: "", value: "" }))));
    timeline.load(timelineRequest, (/** @type {Timeline} */ page) => {
      if (!isPrimary) showMap(extractPositions(schema, page.events), `of the ${formatQuantity(page.events.length, "event")} below`, timeline);
      setChildren(networkNames, type.startsWith("wifi") && listNetworkNames(id, page.events).map((ssid) => h("span", "property", h("span", {}, "SSID"), ssid)));
      return page.events.length ? renderEventList(schema, timelineRequest, page, isPrimary, link) :
        renderEmptyState(dimension ? "No event matches the filter" : "No events in this window", renderAllHistoryButton());
    });
  }

  /** Shows preview, with a notice, until the overview of the whole window has loaded. @param {Overview} preview */
  function drawPreview(preview) {
    const renderWithNotice = (/** @type {string} */ suffix) => h("div", "column",
      h("p", { class: "notice", role: "status" }, `These are the latest ${formatQuantity(preview.events, "event")}, since ${formatShortTime(preview.first)}. `, suffix), drawOverview(preview));
    queueMicrotask(() => overview.load(buildOverviewRequest(), drawOverview,
      { keepsContent: true, dependsOn: ["labels"], onError: (error) => renderWithNotice(`The rest cannot be read: ${error.message}`) }));
    return renderWithNotice("Reading the rest…");
  }

  function load() {
    const { from, to } = getWindow(), windowArguments = isWindowed() ? [from || earliestDate, to || "now"] : [];
    audienceLink.href = buildHref(["audiences"], { where: `seen(${[type, id, ...windowArguments].map((text) => JSON.stringify(text)).join(", ")})` });
    picker.setWindow({ from, to });
    overview.load(buildOverviewRequest(previewEventCount), (/** @type {Overview} */ response) => response.partial ? drawPreview(response) : drawOverview(response), { dependsOn: ["labels"], onError(error) {
      sidebar.hidden = error.status === 404;
      return sidebar.hidden && h("div", "card", renderEmptyState(`There is no such ${type}`, "It has sent no events, or it has been erased. ", h("a", { href: buildHref([], { q: id }) }, "Search every type for this id"), "."));
    } });
    sidebar.hidden = false;
    loadTimeline();
  }

  const name = h("h1", "mono", id);
  setChildren(sidebar, map, traits, renderCard({ title: "Timeline", name: "timeline", note: filter, request: () => timeline.request,
    tools: renderSelect("Order", [["", "Newest first"], ["asc", "Oldest first"]], query.get("order") ?? "", (order) => setTimeline({ order })) }, timeline.element));
  load();
  document.title = `${type} ${id} · spoor`;
  return [
    h("div", "heading-row", h("div", "identity", h("span", "badge", type), name, renderIconButton("copy", "Copy the id", () => copyText(name))),
      h("div", "row", !isPrimary && audienceLink, h("a", { class: "button", href: buildHref(["rules"], { type: !isPrimary && type, id }) }, "Try a rule"))),
    h("div", "heading-row", h("div", "properties", networkNames, properties), picker.element),
    h("div", "columns entity", overview.element, sidebar),
  ];
}
