// The map page: an audience's density, and geofences with their footfall.

import { loadQuery } from "../background_run.js";
import { renderBarRow } from "../chart.js";
import { h, setChildren } from "../dom.js";
import { buildAudienceHref, createCohortControls } from "../explore/cohort.js";
import { formatSeenCondition } from "../explore/match.js";
import { renderAudienceLink, renderCsvButton, renderWarnings } from "../explore/results.js";
import { formatCount, formatQuantity, pluralize } from "../format.js";
import { subscribe } from "../invalidation.js";
import { Region } from "../region.js";
import { buildEntityHref, updateUrlParams } from "../route.js";
import { renderCard, renderEmptyState, renderIconButton, renderSelect } from "../ui.js";
import { createMap, getTileCredit, toScreenX, toScreenY } from "./canvas.js";
import { createDensityLayer } from "./density.js";
import { createDrawingTool } from "./drawing.js";
import { createFootfallPanel } from "./footfall.js";
import { createGeofencePanel, getGeofenceExtent, renderGeofenceNames, renderGeofenceShape } from "./geofences.js";

/** @typedef {import("./density.js").Cell} Cell */

const maxCells = 10_000, listedCellCount = 8, outlierShare = 0.01;

/** @param {import("../route.js").PageContext} context */
export function renderMapPage(context) {
  const { schema, query, signal } = context, [density, shape] = [new Region(signal), new Region(signal)];
  const [busiestCells, csvSlot] = [h("div", "card-body"), h("span", "slot")];
  const tooltip = h("div", { class: "tooltip", hidden: true }), cellDetails = h("div", { class: "map-overlay row", hidden: true });
  const busiestCard = renderCard({ title: "Busiest", name: "busiest", note: pluralize(schema.entity) }, busiestCells);
  let layer = createDensityLayer([]), isFitted = false;
  /** @type {Cell | undefined} */
  let selectedCell;
  /** @type {GeofenceFeature | undefined} The selected geofence. */
  let feature;
  const getDimension = () => query.get("by") === "district" ? "district" : "place";
  const cohort = createCohortControls(context, load, () => {
    clearDensity();
    density.markStale();
    footfall.markStale();
  });
  const map = createMap({ label: "Map of density", height: Math.max(Math.min(innerHeight - 330, innerWidth, 620), 320), renderLayers, getExtent: () => layer.getExtent(0), onClick: handleClick });
  const drawing = createDrawingTool(map, (polygon) => geofences.savePolygon(polygon)), footfall = createFootfallPanel(context, cohort);
  const geofences = createGeofencePanel(context, { onSelect: selectGeofence, onLoad: handleGeofenceList, onSave: selectGeofence, startDrawing() {
    selectCell(undefined);
    drawing.start();
  } });

  /** @param {import("./canvas.js").View} view @returns {import("../dom.js").Child[]} */
  function renderLayers(view) {
    return [layer.renderCells(view, selectedCell), feature && renderGeofenceShape(view, feature.geometry), renderGeofenceNames(view, geofences.listGeofences()), drawing.renderLayer()];
  }

  /** @param {import("./canvas.js").MapPoint} point */
  function handleClick(point) {
    if (drawing.isActive()) drawing.addVertex(point);
    else selectCell(layer.findCell(map.view, point));
  }

  /** @param {PointerEvent} event */
  function drawTooltip(event) {
    const cell = !event.buttons && !drawing.isActive() && layer.findCell(map.view, map.toMapPoint(event));
    tooltip.hidden = !cell;
    if (!cell) return;
    setChildren(tooltip, h("span", "muted mono", cell.geohash), h("strong", {}, formatQuantity(cell.count, schema.entity)));
    Object.assign(tooltip.style, { left: `${Math.min(toScreenX(map.view, cell.east) + 12, map.view.width - tooltip.offsetWidth - 4)}px`, top: `${Math.max(toScreenY(map.view, cell.north) - 52, 4)}px` });
  }

  /** @param {Cell} cell */
  function renderCellSummary({ geohash, count }) {
    const filter = cohort.getCohort(), dimension = getDimension();
    return [dimension === "place" ? h("a", { class: "mono grow", href: buildEntityHref("place", geohash, { from: filter.from, to: filter.to }) }, geohash) : h("span", "mono grow", geohash),
      h("span", "number", formatCount(count)), renderAudienceLink(buildAudienceHref(filter, formatSeenCondition({ [dimension]: [geohash] }, filter)))];
  }

  /** @param {Cell | undefined} cell */
  function selectCell(cell) {
    [selectedCell, cellDetails.hidden] = [cell, !cell];
    setChildren(cellDetails, cell && [...renderCellSummary(cell), renderIconButton("close", "Close", () => selectCell(undefined))]);
    map.draw();
  }

  /** The map cannot dim only its cells, so those of an earlier request are removed. */
  function clearDensity() {
    [layer, busiestCard.hidden] = [createDensityLayer([]), true];
    setChildren(csvSlot);
    selectCell(undefined);
  }

  /** @param {Aggregate} aggregate */
  function drawDensity(aggregate) {
    layer = createDensityLayer(aggregate.rows.flatMap(([geohash, count]) => geohash === null ? [] : [[String(geohash), Number(count)]]));
    const { cells } = layer, dimension = getDimension();
    if (!cells.length) return [renderWarnings(aggregate), renderEmptyState(`No event has a ${dimension}`, "Choose more days, or a wider audience.")];
    if (isFitted) map.draw();
    else map.fitView(layer.getExtent(outlierShare));
    [isFitted, busiestCard.hidden] = [true, false];
    setChildren(busiestCells, cells.slice(0, listedCellCount).map((cell) => renderBarRow(cell.count / cells[0].count, renderCellSummary(cell))));
    setChildren(csvSlot, renderCsvButton(density.request, "density.csv", { limit: undefined }));
    return [h("div", "legend levels", layer.renderLegend(),
      h("span", "cell-count", aggregate.next ? `Only the busiest ${formatQuantity(cells.length, dimension)}` : formatQuantity(cells.length, dimension)), getTileCredit()), renderWarnings(aggregate)];
  }

  function loadDensity() {
    clearDensity();
    loadQuery(density, "aggregate", { ...cohort.getCohort(), group_by: [getDimension()], metrics: ["entities"], order_by: "entities", limit: maxCells }, drawDensity,
      { applySuggestion: cohort.loadOptions.applySuggestion, onError: (error) => error.status === 400 && error.message.startsWith(`dimension "${getDimension()}"`) &&
        renderEmptyState("This store has no positions", "The map shows events that have a position, or a WiFi or cell that the library can locate.") });
  }

  function load() {
    loadDensity();
    footfall.load();
  }

  /** Follows a change to the selected geofence, or its deletion. */
  function handleGeofenceList() {
    const listed = geofences.listGeofences().find(({ name }) => name === query.get("geofence"));
    if (feature && !listed) selectGeofence("");
    else if (feature && feature.properties.etag !== listed?.etag) shape.reload();
    map.draw();
  }

  function loadShape() {
    const name = query.get("geofence");
    let shouldFit = true;
    feature = undefined;
    map.draw();
    if (!name) return shape.show(null);
    shape.load({ path: ["geofences", name] }, (/** @type {GeofenceFeature} */ response) => {
      feature = response;
      if (shouldFit) map.fitView(getGeofenceExtent(feature.properties, layer.cells[0]?.west ?? 0));
      else map.draw();
      [shouldFit, isFitted] = [false, true];
      return null;
    });
  }

  /** @param {string} geofence An empty name clears the selection. */
  function selectGeofence(geofence) {
    updateUrlParams(context, { geofence }, "pushState");
    drawing.stop();
    geofences.drawRows();
    loadShape();
    footfall.load();
  }

  for (const topic of /** @type {const} */ (["labels", "geofences"])) subscribe(topic, signal, () => cohort.getCohort().where && loadDensity());
  map.canvas.addEventListener("pointermove", drawTooltip);
  map.canvas.addEventListener("pointerleave", () => tooltip.hidden = true);
  map.element.append(tooltip, cellDetails);
  shape.element.classList.add("shape-status");
  load();
  loadShape();
  return [h("div", "heading-row", h("h1", {}, "Map"), cohort.dateRange), h("div", "columns builder map-layout",
    h("div", "column", h("section", { class: "card", "data-card": "builder", "aria-label": "Audience" }, cohort.audienceSection), geofences.element, busiestCard),
    h("div", "column", renderCard({ title: "Density", name: "density", note: `distinct ${pluralize(schema.entity)}`, request: () => density.request, tools: [
      renderSelect("Cell size", [["", "by place (150 m)"], ["district", "by district (5 km)"]], query.get("by") ?? "", (by) => {
        updateUrlParams(context, { by }, "pushState");
        loadDensity();
      }), csvSlot] }, map.element, density.element, shape.element), footfall.element))];
}
