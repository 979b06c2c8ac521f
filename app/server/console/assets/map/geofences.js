// Geofences: their list, their shapes on the map, and saving, uploading and deleting them.

import { openActionDialog, runWithErrorDialog } from "../actions.js";
import { ApiError, transferTimeoutMs } from "../api.js";
import { h, renderIcon, setChildrenKeepingFocus, svg } from "../dom.js";
import { formatCount, formatQuantity } from "../format.js";
import { invalidate } from "../invalidation.js";
import { Region } from "../region.js";
import { openSaveDialog } from "../save_dialog.js";
import { renderButton, renderCard, renderEmptyState, renderIconButton, showToast } from "../ui.js";
import { latToY, lonToX, toScreenX, toScreenY } from "./canvas.js";

/** @typedef {import("./canvas.js").View} View */

const maxListedGeofences = 50, maxFileBytes = 32 << 20, geoJsonType = "application/geo+json";

/** Returns the extent of a geofence, with a margin. @param {Geofence} geofence @param {number} referenceX @returns {import("./canvas.js").Extent} */
export function getGeofenceExtent({ bbox: [west, south, east, north] }, referenceX) {
  const [x, y, width, height] = [lonToX(west, referenceX), latToY(north), (east - west) / 360, latToY(south) - latToY(north)];
  return { west: x - width / 2, east: x + 1.5 * width, north: y - height / 2, south: y + 1.5 * height };
}

/** @param {View} view @param {Geometry} geometry */
export function renderGeofenceShape(view, geometry) {
  const rings = geometry.type === "Polygon" ? geometry.coordinates : geometry.coordinates.flat();
  return svg("path", { class: "geofence", d: rings.map((ring) => {
    let x = view.x;
    return `M${ring.map(([lon, lat]) => `${toScreenX(view, x = lonToX(lon, x)).toFixed(1)} ${toScreenY(view, latToY(lat)).toFixed(1)}`).join("L")}z`;
  }).join("") });
}

/** Names the geofences that are in view, skipping overlaps. @param {View} view @param {Geofence[]} geofences */
export function renderGeofenceNames(view, geofences) {
  /** @type {{name: string, x: number, y: number}[]} */
  const labels = [];
  for (const { name, bbox: [west, south, east, north] } of geofences) {
    const [x, y] = [toScreenX(view, lonToX((west + east) / 2, view.x)), toScreenY(view, latToY((south + north) / 2))];
    if (x > 0 && x < view.width && y > 0 && y < view.height && !labels.some((label) => Math.abs(label.x - x) < 110 && Math.abs(label.y - y) < 22)) labels.push({ name, x, y });
  }
  return labels.flatMap(({ name, x, y }) => [svg("circle", { class: "vertex", cx: x, cy: y, r: 3.5 }), svg("text", { class: "name", x: x + 8, y: y + 4 }, name)]);
}

/** @param {File} file @returns {Promise<any>} */
async function readGeoJson(file) {
  if (file.size > maxFileBytes) throw new ApiError(413, `${file.name} is larger than ${maxFileBytes >> 20} MB. Load it with spoor geofence load.`);
  return new Response(file).json().catch((error) => Promise.reject(new ApiError(400, `${file.name} is not GeoJSON: ${error.message}`)));
}

/** @param {File} file @param {number} featureCount */
function openBulkUploadDialog(file, featureCount) {
  const nameProperty = h("input", { name: "name_property", value: "name", required: true, "aria-label": "Name property" }), allowReplace = h("input", { type: "checkbox", name: "replace" });
  openActionDialog({
    title: `Upload ${formatQuantity(featureCount, "geofence")}`, submitLabel: "Save", onSuccess: (/** @type {Geofences} */ { geofences }) => showToast(`Saved ${formatQuantity(geofences.length, "geofence")}.`),
    getRequest: () => ({ path: ["geofences"], query: { name_property: nameProperty.value.trim() }, file, fileType: geoJsonType, etag: allowReplace.checked ? undefined : null, invalidates: "geofences", timeoutMs: transferTimeoutMs }),
  }, h("label", "row", "Each is named by its property", nameProperty), h("label", "row", allowReplace, "Replace geofences that have the same names"));
}

/** @param {Geofence} geofence */
const openDeleteDialog = ({ name, etag }) => openActionDialog({
  title: "Delete this geofence?", submitLabel: "Delete", onSuccess: () => showToast(`Deleted ${name}.`), onError: () => invalidate("geofences"),
  getRequest: () => ({ method: "DELETE", path: ["geofences", name], etag, invalidates: "geofences" }),
}, h("p", {}, "No event will be in ", h("strong", {}, name), " any more, in any audience or rule."));

/**
 * @param {import("../route.js").PageContext} context
 * @param {{onSelect: (name: string) => unknown, onSave: (name: string) => unknown, onLoad: () => unknown, startDrawing: () => unknown}} handlers
 */
export function createGeofencePanel({ query, signal }, { onSelect, onSave, onLoad, startDrawing }) {
  const list = new Region(signal), rows = h("div"), filter = h("input", { type: "search", placeholder: "Filter geofences", "aria-label": "Filter geofences", on: { input: drawRows } });
  /** @type {Geofences} */
  let listing = { geofences: [] };

  function drawRows() {
    const matches = listing.geofences.filter(({ name }) => name.toLowerCase().includes(filter.value.toLowerCase())), selectedName = query.get("geofence");
    filter.hidden = !filter.value && listing.geofences.length < 10;
    setChildrenKeepingFocus(rows, matches.slice(0, maxListedGeofences).map((geofence) => h("div", { class: "bar-row", style: { "--fraction": geofence.name === selectedName ? "100%" : "0%" } },
      h("button", { type: "button", class: "value-button", "aria-pressed": String(geofence.name === selectedName), on: { click: () => onSelect(geofence.name === selectedName ? "" : geofence.name) } }, h("span", "clip", geofence.name)),
      renderIconButton("close", `Delete ${geofence.name}`, () => openDeleteDialog(geofence)))),
    matches.length > maxListedGeofences && h("p", "muted", `${formatCount(matches.length - maxListedGeofences)} more. Type to find them.`));
  }

  /** @param {string} title @param {Partial<import("../api.js").Request>} body @param {string} [name] */
  const openGeofenceDialog = (title, body, name) => openSaveDialog({
    title, kind: "geofence", name, listing, getBody: () => body, onSuccess: (/** @type {Geofence} */ saved) => onSave(saved.name),
    findExisting({ geofences }, name) {
      const existing = geofences.find((geofence) => geofence.name === name);
      return existing && { etag: existing.etag, warning: "A geofence has this name. Its shape will be replaced, over all history." };
    },
  });

  /** @param {File} file */
  async function uploadFile(file) {
    const geoJson = await readGeoJson(file), featureCount = geoJson?.features?.length ?? 1, name = (geoJson?.features?.[0] ?? geoJson)?.properties?.name;
    if (featureCount > 1) openBulkUploadDialog(file, featureCount);
    else openGeofenceDialog("Upload a geofence", { file, fileType: geoJsonType }, name ?? file.name.replace(/\.\w+$/, ""));
  }

  /** @type {HTMLInputElement} */
  const fileInput = h("input", { type: "file", name: "geojson", hidden: true, accept: ".geojson,.json", on: { change() {
    const [file] = fileInput.files ?? [];
    fileInput.value = ""; // a browser ignores the selection of the file that an input already has
    if (file) runWithErrorDialog(() => uploadFile(file));
  } } });
  list.load({ path: ["geofences"] }, (/** @type {Geofences} */ response, isBackground) => {
    listing = response;
    if (isBackground) queueMicrotask(() => invalidate("geofences")); // another client has changed a geofence
    drawRows();
    onLoad();
    return listing.geofences.length ? h("div", "card-body geofence-list", filter, rows) : renderEmptyState("No geofences yet", "Draw or upload one to see its footfall.");
  }, { dependsOn: ["geofences", "focus"] });
  return {
    element: renderCard({ title: "Geofences", name: "geofences", request: () => list.request }, list.element,
      h("div", "card-body row", renderButton([renderIcon("polygon"), "Draw"], startDrawing, "grow"), renderButton([renderIcon("up"), "Upload GeoJSON"], () => fileInput.click(), "grow"), fileInput)),
    drawRows,
    listGeofences: () => listing.geofences,
    savePolygon: (/** @type {Geometry} */ json) => openGeofenceDialog("Save the geofence", { json }),
  };
}
