// A map in Web Mercator that pans and zooms. A graticule and a scale make it readable with no tiles.

import { observeWidth } from "../chart.js";
import { setChildren, h, svg } from "../dom.js";
import { formatDistance, roundUp } from "../format.js";
import { renderIconButton } from "../ui.js";

const equator = 40_075_017, minDragPixels = 5;

// Coordinates are in a unit square: x increases east from Greenwich, and y increases south.
export const latToY = (/** @type {number} */ lat) => 0.5 - Math.atanh(Math.sin(Math.max(Math.min(lat, 85), -85) * Math.PI / 180)) / (2 * Math.PI);
export const yToLat = (/** @type {number} */ y) => Math.asin(Math.tanh((0.5 - y) * 2 * Math.PI)) * 180 / Math.PI;
/** Returns the copy of lon that is nearest to referenceX, so that a shape across the antimeridian stays contiguous. @param {number} lon @param {number} referenceX */
export const lonToX = (lon, referenceX) => lon / 360 - Math.round(lon / 360 - referenceX);
export const getParallelLength = (/** @type {number} */ y) => equator * Math.cos(yToLat(y) * Math.PI / 180);
const readMetaTag = (/** @type {string} */ name) => document.querySelector(`meta[name="${name}"]`)?.getAttribute("content") ?? "";
export const getTileCredit = () => readMetaTag("map-tiles") && readMetaTag("map-credit");

/** @typedef {{x: number, y: number, scale: number, width: number, height: number}} View x and y are the centre; scale is the world's width in pixels. */
/** @typedef {{west: number, east: number, north: number, south: number}} Extent In the unit square. */
/** @typedef {{x: number, y: number}} MapPoint In the unit square. */

/** @param {View} view @param {number} x */
export const toScreenX = (view, x) => view.width / 2 + (x - view.x) * view.scale;
/** @param {View} view @param {number} y */
export const toScreenY = (view, y) => view.height / 2 + (y - view.y) * view.scale;

/** Tile x indexes start at the antimeridian. @param {View} view @param {string} template */
function renderTiles(view, template) {
  const z = Math.min(Math.max(Math.round(Math.log2(view.scale / 256)), 0), 18), n = 2 ** z, size = view.scale / n + 0.5, images = [];
  for (let x = Math.floor((view.x + 0.5 - view.width / 2 / view.scale) * n); toScreenX(view, x / n - 0.5) < view.width; x++) {
    for (let y = Math.max(Math.floor((view.y - view.height / 2 / view.scale) * n), 0); y < n && toScreenY(view, y / n) < view.height; y++) {
      const href = template.replace("{z}", `${z}`).replace("{x}", `${(x % n + n) % n}`).replace("{y}", `${y}`);
      images.push(svg("image", { href, x: toScreenX(view, x / n - 0.5), y: toScreenY(view, y / n), width: size, height: size }));
    }
  }
  return images;
}

/** @param {View} view */
function renderGraticule(view) {
  const step = Math.min(roundUp(360 * 75 / view.scale), 45), digits = Math.max(-Math.floor(Math.log10(step)), 0), elements = [];
  const label = (/** @type {number} */ degrees, /** @type {string} */ sides) => `${Math.abs(degrees).toFixed(digits)}°${sides[degrees < 0 ? 1 : 0]}`;
  for (let lon = Math.ceil((view.x - view.width / 2 / view.scale) * 360 / step) * step, x; (x = toScreenX(view, lon / 360)) < view.width; lon += step) {
    elements.push(svg("path", { class: "gridline", d: `M${x} 0V${view.height}` }), x > 50 && svg("text", { x: x + 4, y: 13 }, label(lon - 360 * Math.round(lon / 360), "EW")));
  }
  for (let lat = Math.floor(Math.min(yToLat(view.y - view.height / 2 / view.scale), 85) / step) * step, y; lat > -85 && (y = toScreenY(view, latToY(lat))) < view.height; lat -= step) {
    elements.push(svg("path", { class: "gridline", d: `M0 ${y}H${view.width}` }), y > 28 && y < view.height - 30 && svg("text", { x: 6, y: y - 4 }, label(lat, "NS")));
  }
  return elements;
}

/** @param {View} view */
function renderScaleBar(view) {
  const perPixel = getParallelLength(view.y) / view.scale, metres = roundUp(45 * perPixel);
  return [svg("path", { class: "scale", d: `M10 ${view.height - 15}v5h${metres / perPixel}v-5` }), svg("text", { class: "name", x: 16 + metres / perPixel, y: view.height - 9 }, formatDistance(metres))];
}

/**
 * @typedef {object} MapOptions
 * @property {string} label
 * @property {number} height
 * @property {(view: View) => import("../dom.js").Child[]} renderLayers
 * @property {() => Extent} getExtent The extent of all the content.
 * @property {(point: MapPoint) => unknown} [onClick]
 */

/** @param {MapOptions} options */
export function createMap({ label, height, renderLayers, getExtent, onClick }) {
  const template = readMetaTag("map-tiles"), view = { x: 0, y: 0.5, scale: 256, width: 0, height }, svgElement = svg("svg", { height });
  /** The extent to show when the width changes. @type {Extent | undefined} */
  let fittedExtent;

  function draw() {
    if (view.width) setChildren(svgElement, template ? renderTiles(view, template) : renderGraticule(view), ...renderLayers(view), renderScaleBar(view));
  }

  /** @param {Extent} extent */
  function fitView(extent) {
    const { west, east, north, south } = fittedExtent = extent;
    Object.assign(view, { x: (west + east) / 2, y: (north + south) / 2, scale: Math.min(Math.max(view.width - 90, 1) / (east - west), (height - 70) / (south - north), 2 ** 26) });
    moveView(0, 0, 1);
  }

  /** Pans by dx and dy pixels, and zooms by factor about origin, an offset from the centre. @param {number} dx @param {number} dy @param {number} factor */
  function moveView(dx, dy, factor, origin = [0, 0]) {
    const scale = Math.min(Math.max(view.scale * factor, 256), 2 ** 28), shift = 1 / view.scale - 1 / scale;
    Object.assign(view, { x: view.x + dx / scale + origin[0] * shift, y: Math.min(Math.max(view.y + dy / scale + origin[1] * shift, 0), 1), scale });
    draw();
  }

  /** @param {MouseEvent} event */
  function getPointerOffset(event) {
    const box = svgElement.getBoundingClientRect();
    return [event.clientX - box.left - view.width / 2, event.clientY - box.top - view.height / 2];
  }

  /** @param {MouseEvent} event @returns {MapPoint} */
  function toMapPoint(event) {
    const [dx, dy] = getPointerOffset(event);
    return { x: view.x + dx / view.scale, y: view.y + dy / view.scale };
  }

  /** @type {PointerEvent | undefined} */
  let dragOrigin;
  let isDragging = false;
  /** @type {HTMLDivElement} */
  const canvas = h("div", { class: "canvas", style: { height: `${height}px` }, tabindex: 0, role: "group", "aria-label": `${label}. Arrow keys pan it, and + and - zoom.`, on: {
    pointerdown: (event) => [dragOrigin, isDragging] = [event, false],
    pointerup: (event) => dragOrigin && !isDragging && !event.button && onClick?.(toMapPoint(event)),
    pointermove(event) {
      if (event.buttons !== 1 || !dragOrigin) return;
      const [dx, dy] = [dragOrigin.clientX - event.clientX, dragOrigin.clientY - event.clientY];
      if (!canvas.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < minDragPixels) return;
      canvas.setPointerCapture(event.pointerId);
      [dragOrigin, isDragging] = [event, true];
      moveView(dx, dy, 1);
    },
    dragstart: (event) => event.preventDefault(), // a drag that starts on a link pans too
    dblclick: (event) => canvas.classList.contains("drawing") || moveView(0, 0, 2, getPointerOffset(event)),
    wheel(event) {
      if (!event.ctrlKey && document.activeElement !== canvas) return; // an unfocused map does not capture scrolling
      event.preventDefault();
      moveView(0, 0, 2 ** (-Math.sign(event.deltaY) / 3), getPointerOffset(event));
    },
    keydown(event) {
      const change = { ArrowLeft: [-60, 0, 1], ArrowRight: [60, 0, 1], ArrowUp: [0, -60, 1], ArrowDown: [0, 60, 1], "+": [0, 0, 2], "=": [0, 0, 2], "-": [0, 0, 0.5] }[event.key];
      if (!change || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      moveView(change[0], change[1], change[2]);
    },
  } }, svgElement);
  observeWidth(canvas, (width) => {
    view.width = width;
    fitView(fittedExtent ?? getExtent());
  });
  const controls = h("div", "controls", renderIconButton("plus", "Zoom in", () => moveView(0, 0, 2)), renderIconButton("minus", "Zoom out", () => moveView(0, 0, 0.5)),
    renderIconButton("fit", "Show all", () => fitView(getExtent())));
  return { element: h("div", "map", canvas, controls), canvas, view, draw, fitView, toMapPoint };
}
