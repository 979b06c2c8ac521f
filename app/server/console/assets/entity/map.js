// The map of an entity's positions.

import { setChildren, h, svg } from "../dom.js";
import { formatCount, formatDistance, formatPercent, formatQuantity, formatShortTime, formatSource } from "../format.js";
import { createMap, getParallelLength, getTileCredit, latToY, lonToX, toScreenX, toScreenY } from "../map/canvas.js";

/** @param {PositionCluster[]} clusters Sorted by count, descending. @param {((place: string) => string) | undefined} placeHref */
export function renderPositionMap(clusters, placeHref) {
  const points = clusters.map((cluster) => ({ ...cluster, x: lonToX(cluster.lon, clusters[0].lon / 360), y: latToY(cluster.lat) }));
  const hidden = new Set(), maxCount = clusters[0].count, map = createMap({ label: "Map of positions", height: 340, renderLayers, getExtent }), { view } = map;
  const getDotRadius = (/** @type {PositionCluster} */ cluster) => 2.5 + 4.5 * Math.sqrt(cluster.count / Math.max(maxCount, 12));
  const getRingRadius = (/** @type {(typeof points)[number]} */ p) => p.radius / getParallelLength(p.y) * view.scale;

  /** @param {(typeof points)[number]} p */
  function renderDot(p) {
    const describe = () => setChildren(circle, svg("title", {},
      `${formatQuantity(p.count, "event")} by ${formatSource(p.source)}${p.radius ? `, within ${formatDistance(p.radius)}` : ""}\n${p.lat.toFixed(5)}, ${p.lon.toFixed(5)}\n`,
      `${formatShortTime(p.first)} to ${formatShortTime(p.last)}`, p.place && placeHref && `\nClick to see who else was at ${p.place}`));
    /** @type {SVGCircleElement} */
    const circle = svg("circle", { class: `cluster ${p.source}`, cx: toScreenX(view, p.x), cy: toScreenY(view, p.y), r: getDotRadius(p), on: { pointerenter: describe } });
    // The list of places has the same links, for the keyboard.
    return p.place && placeHref ? svg("a", { href: placeHref(p.place), tabindex: -1 }, circle) : circle;
  }

  /** Labels up to 4 of the most frequent places, skipping overlaps. @param {typeof points} visible */
  function renderPlaceLabels(visible) {
    /** @type {typeof points} */
    const labelled = [];
    for (const p of visible) {
      const overlaps = (/** @type {typeof p} */ q) => q.place === p.place || Math.abs(p.x - q.x) * view.scale < 75 && Math.abs(p.y - q.y) * view.scale < 22;
      if (p.place && labelled.length < 4 && p.count > maxCount / 8 && !labelled.some(overlaps)) labelled.push(p);
    }
    return labelled.map((p) => {
      const x = toScreenX(view, p.x), flipped = x > view.width - 110;
      return svg("text", { class: "name", x: x + (flipped ? -12 : 12), y: toScreenY(view, p.y) + 4, "text-anchor": flipped ? "end" : null }, p.place);
    });
  }

  /** @returns {import("../dom.js").Child[]} */
  function renderLayers() {
    const visible = points.filter((p) => !hidden.has(p.source));
    return [
      // Opacity is set per source group, so overlapping circles do not accumulate. A circle smaller than its dot is omitted.
      [...Map.groupBy(visible.filter((p) => getRingRadius(p) > getDotRadius(p)), (p) => p.source)].flatMap(([source, group]) => ["area", "radius"].map((kind) => svg("g", { class: `${kind} ${source}` },
        group.map((p) => svg("circle", { cx: toScreenX(view, p.x), cy: toScreenY(view, p.y), r: getRingRadius(p) }))))),
      // Dots that link to a place are drawn last, so that no other covers them.
      visible.toReversed().sort((a, b) => Number(Boolean(a.place)) - Number(Boolean(b.place))).map(renderDot), renderPlaceLabels(visible)];
  }

  function getExtent() {
    /** @param {"x" | "y"} axis */
    const getRange = (axis) => [-1, 1].map((side) => side * Math.max(...points.map((p) => side * p[axis] + p.radius / getParallelLength(p.y))));
    const [[west, east], [north, south]] = [getRange("x"), getRange("y")];
    return { west, east, north, south };
  }

  const sumCounts = (/** @type {PositionCluster[]} */ items) => items.reduce((sum, cluster) => sum + cluster.count, 0);
  const legend = [...Map.groupBy(clusters, (cluster) => cluster.source)].map(([source, group]) => {
    /** @type {HTMLButtonElement} */
    const toggle = h("button", { type: "button", class: "plain", "aria-pressed": "true", title: `${formatCount(sumCounts(group))} positions. Click to hide or show them.`, on: { click() {
      if (!hidden.delete(source)) hidden.add(source);
      toggle.ariaPressed = String(!hidden.has(source));
      map.draw();
    } } }, h("i", `swatch ${source}`), formatSource(source), h("span", "muted", formatPercent(sumCounts(group), sumCounts(clusters))));
    return toggle;
  });
  map.element.append(h("div", "legend", legend, h("span", "muted", getTileCredit() || "Rings show accuracy")));
  return map.element;
}
