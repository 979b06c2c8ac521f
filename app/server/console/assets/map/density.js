// The density layer: geohash cells, coloured by their count of entities.

import { h, svg } from "../dom.js";
import { formatCount } from "../format.js";
import { latToY, lonToX, toScreenX, toScreenY } from "./canvas.js";

/** @typedef {import("./canvas.js").View} View */
/** @typedef {import("./canvas.js").Extent & {geohash: string, count: number, minPixels: number}} Cell */

const maxLevels = 6, minCellPixels = 3, hitPixels = 6;

/** Returns the south-west corner and the size of a geohash, in degrees. @param {string} geohash */
function decodeGeohash(geohash) {
  const corner = [-180, -90], size = [360, 180];
  for (let bit = 0; bit < 5 * geohash.length; bit++) {
    size[bit % 2] /= 2;
    if ("0123456789bcdefghjkmnpqrstuvwxyz".indexOf(geohash[Math.floor(bit / 5)]) >> 4 - bit % 5 & 1) corner[bit % 2] += size[bit % 2];
  }
  return { lon: corner[0], lat: corner[1], width: size[0], height: size[1] };
}

/** Returns a cell's rectangle on screen, enlarged so that a busy cell stands out. @param {View} view @param {Cell} cell */
function formatCellPath(view, { west, east, north, south, minPixels }) {
  const [width, height] = [east - west, south - north].map((size) => Math.max(size * view.scale - (size * view.scale > 12 ? 1 : 0), minPixels));
  const [x, y] = [toScreenX(view, (west + east) / 2) - width / 2, toScreenY(view, (north + south) / 2) - height / 2];
  return x > view.width || y > view.height || x + width < 0 || y + height < 0 ? "" : `M${x.toFixed(1)} ${y.toFixed(1)}h${width.toFixed(1)}v${height.toFixed(1)}h-${width.toFixed(1)}z`;
}

/** @param {[geohash: string, count: number][]} rows Sorted by count, descending. */
export function createDensityLayer(rows) {
  const referenceX = rows.length ? decodeGeohash(rows[0][0]).lon / 360 : 0, maxCount = rows[0]?.[1] ?? 1;
  /** @type {Cell[]} */
  const cells = rows.map(([geohash, count]) => {
    const { lon, lat, width, height } = decodeGeohash(geohash), west = lonToX(lon, referenceX);
    return { geohash, count, minPixels: minCellPixels * (1 + 2.5 * Math.sqrt(count / maxCount)), west, east: west + width / 360, north: latToY(lat + height), south: latToY(lat) };
  });
  // The levels are geometric, since a few places have far more visitors than the rest.
  const minCount = rows.at(-1)?.[1] ?? 1, thresholds = [...new Set(Array.from({ length: maxLevels }, (_, i) => Math.round(minCount * (maxCount / minCount) ** (i / maxLevels))))];
  const getLevelClass = (/** @type {number} */ index) => `level-${thresholds.length > 1 ? Math.round(index * (maxLevels - 1) / (thresholds.length - 1)) : 3}`;
  const levels = [...Map.groupBy(cells.toReversed(), (cell) => thresholds.findLastIndex((threshold) => cell.count >= threshold))];
  return {
    cells,

    /** @param {number} outlierShare The share of the cells to leave out on each side. @returns {import("./canvas.js").Extent} */
    getExtent(outlierShare) {
      const getEdge = (/** @type {"west" | "east" | "north" | "south"} */ side, /** @type {number} */ sign) => cells.map((cell) => cell[side]).sort((a, b) => sign * (a - b))[Math.floor(outlierShare * cells.length)];
      return cells.length ? { west: getEdge("west", 1), east: getEdge("east", -1), north: getEdge("north", 1), south: getEdge("south", -1) } : { west: -0.5, east: 0.5, north: 0.2, south: 0.7 };
    },

    /** Returns the cell at point, or else the busiest one near it. @param {View} view @param {import("./canvas.js").MapPoint} point */
    findCell(view, { x, y }) {
      const findWithin = (/** @type {number} */ margin) => cells.find((cell) => x > cell.west - margin && x < cell.east + margin && y > cell.north - margin && y < cell.south + margin);
      return findWithin(0) ?? findWithin(hitPixels / view.scale);
    },

    /** Each level is one path, so that thousands of cells pan smoothly. @param {View} view @param {Cell} [selectedCell] */
    renderCells: (view, selectedCell) => [...levels.map(([index, group]) => svg("path", { class: `density ${getLevelClass(index)}`, d: group.map((cell) => formatCellPath(view, cell)).join("") })),
      selectedCell && svg("path", { class: "selected-cell", d: formatCellPath(view, selectedCell) })],

    renderLegend: () => thresholds.map((threshold, i) => {
      const limit = (thresholds[i + 1] ?? maxCount + 1) - 1;
      return h("span", {}, h("i", `swatch ${getLevelClass(i)}`), formatCount(threshold), limit > threshold && `–${formatCount(limit)}`);
    }),
  };
}
