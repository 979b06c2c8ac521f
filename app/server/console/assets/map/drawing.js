// Draws a polygon on the map, with the pointer or the keyboard.

import { h, setChildren, svg } from "../dom.js";
import { formatQuantity } from "../format.js";
import { renderButton } from "../ui.js";
import { toScreenX, toScreenY, yToLat } from "./canvas.js";

/** @typedef {import("./canvas.js").MapPoint} MapPoint */

const minVertexCount = 3, snapPixels = 8;

/** @param {ReturnType<typeof import("./canvas.js").createMap>} map @param {(polygon: Geometry) => unknown} onFinish The drawing stays until stop is called. */
export function createDrawingTool(map, onFinish) {
  /** @type {MapPoint[] | undefined} */
  let vertices;
  const { view } = map, hint = h("span", "grow"), finishButton = renderButton("Finish", finish, "primary");
  const toolbar = h("div", { class: "map-overlay row", hidden: true }, hint, renderButton("Undo", undo), renderButton("Cancel", () => setVertices(undefined)), finishButton);

  /** @param {MapPoint[] | undefined} points undefined ends the drawing. */
  function setVertices(points) {
    vertices = points;
    toolbar.hidden = !map.canvas.classList.toggle("drawing", Boolean(points));
    finishButton.ariaDisabled = points && points.length >= minVertexCount ? null : "true";
    setChildren(hint, points?.length ? formatQuantity(points.length, "corner") : "Click each corner, or press Space for the centre");
    map.draw();
  }

  function undo() {
    setVertices(vertices?.slice(0, -1));
  }

  function finish() {
    if (!vertices || vertices.length < minVertexCount) return;
    const ring = [...vertices, vertices[0]].map(({ x, y }) => [360 * (x - Math.round(x)), yToLat(y)].map((degrees) => Number(degrees.toFixed(7))));
    onFinish({ type: "Polygon", coordinates: [ring] });
  }

  /** A point on the first or the last vertex finishes the polygon, so a double click does too. @param {MapPoint} point */
  function addVertex(point) {
    if (!vertices) return;
    if ([vertices[0], vertices.at(-1)].some((vertex) => vertex && Math.hypot(vertex.x - point.x, vertex.y - point.y) * view.scale < snapPixels)) finish();
    else setVertices([...vertices, point]);
  }

  map.element.append(toolbar);
  map.canvas.addEventListener("keydown", (event) => {
    const action = { " ": () => addVertex({ x: view.x, y: view.y }), Enter: finish, Backspace: undo, Escape: () => setVertices(undefined) }[event.key];
    if (!vertices || !action) return;
    event.preventDefault();
    action();
  });
  return {
    addVertex,
    isActive: () => Boolean(vertices),
    stop: () => setVertices(undefined),
    start() {
      setVertices([]);
      map.canvas.focus();
    },
    renderLayer() {
      const points = vertices?.map(({ x, y }) => [toScreenX(view, x), toScreenY(view, y)]);
      return points && [svg("path", { class: "scale", d: `M${view.width / 2 - 6} ${view.height / 2}h12m-6 -6v12` }),
        svg("polygon", { class: "geofence draft", points: points.join(" ") }), ...points.map(([cx, cy]) => svg("circle", { class: "vertex", cx, cy, r: 4 }))];
    },
  };
}
