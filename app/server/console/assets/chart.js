// Time series charts. The pointer or the arrow keys select a period; a drag or Enter zooms.

import { setChildren, h, svg } from "./dom.js";
import { formatCompact, formatExactTime, formatNumber, roundUp, formatShortDate } from "./format.js";

/**
 * @typedef {object} ChartOptions
 * @property {string} name
 * @property {number[]} bounds The start of each period, followed by the end of the last.
 * @property {number} height
 * @property {(period: number) => import("./dom.js").Child} describe
 * @property {(from: number, to: number) => unknown} [zoom]
 * @property {number[]} [snapPeriods] The periods that attract a pointer within 12 pixels.
 * @property {string[]} [days] The periods' dates, if they are calendar days without a time zone.
 */
/** @typedef {(x: (time: number) => number, y: (value: number) => number) => SVGElement[]} MarkRenderer */

const [top, bottom, right] = [8, 22, 6];

/** Calls draw whenever an element's width changes. @param {HTMLElement} element @param {(width: number) => unknown} draw */
export function observeWidth(element, draw) {
  let lastWidth = 0;
  // Reading the element's width would force a reflow after each draw.
  new ResizeObserver(([{ contentRect }]) => {
    const width = Math.round(contentRect.width);
    if (width && width !== lastWidth) draw(lastWidth = width);
  }).observe(element);
}

/** Returns at most maxTicks labelled bounds, at round times. @param {number[]} bounds @param {number} maxTicks @param {string[]} [days] @returns {[number, string][]} */
export function computeTimeTicks(bounds, maxTicks, days) {
  const timestamps = days?.map((day) => `${day} 00:00:00.000`) ?? bounds.slice(0, -1).map(formatExactTime);
  const gap = Math.ceil(timestamps.length / Math.max(maxTicks, 1)), span = bounds[gap] - bounds[0] || 0;
  const getTimeOfDay = (/** @type {string} */ timestamp) => Date.parse(`1970-01-01T${timestamp.slice(11)}Z`);
  const unit = [1, 2, 5, 10, 20, 50, 100, 200, 500, ...[1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200].map((s) => s * 1000)]
    .find((unit) => unit >= span && unit % (bounds[1] - bounds[0]) === 0) ?? 864e5;
  /** @type {[number, string][]} */
  const ticks = [];
  for (let i = 0; i < timestamps.length; i++) {
    const timestamp = timestamps[i];
    if (getTimeOfDay(timestamp) % unit) continue;
    ticks.push([bounds[i], span > 40 * 864e5 ? `${formatShortDate(timestamp).slice(0, 3)} ${timestamp.slice(0, 4)}` : !getTimeOfDay(timestamp) ? formatShortDate(timestamp) :
      timestamp.slice(11, unit < 1000 ? 23 : unit < 6e4 ? 19 : 16)]);
    i += gap - 1;
  }
  return ticks;
}

/** @param {ChartOptions} options @param {number} minValue @param {number} maxValue @param {number} minStep @param {MarkRenderer} renderMarks */
function renderChart(options, minValue, maxValue, minStep, renderMarks) {
  const { bounds, height } = options, periods = bounds.length - 1;
  const step = Math.max(roundUp((maxValue - minValue || Math.abs(maxValue) || 1) / 3), minStep);
  const low = Math.floor(minValue / step) * step, levels = Math.max(Math.ceil((maxValue - low) / step), 1);
  const values = Array.from({ length: levels + 1 }, (_, i) => low + i * step);
  const labels = values.map(new Set(values.map(formatCompact)).size > levels && step >= 1 ? formatCompact : formatNumber);
  const left = Math.max(34, 10 + 6.5 * Math.max(...labels.map((label) => label.length)));
  const svgElement = svg("svg", { height, "aria-hidden": "true" }), band = h("div", { class: "band", hidden: true }), tooltip = h("div", { class: "tooltip", hidden: true, role: "status" });
  const element = h("div", { class: "chart", tabindex: 0, role: "group", "data-focus": `chart ${options.name}`, style: { height: `${height}px` },
    "aria-label": `${options.name}. Arrow keys read it${options.zoom ? ", Shift selects and Enter zooms" : ""}.` }, svgElement, band, tooltip);
  let width = 0;
  const x = (/** @type {number} */ time) => left + (time - bounds[0]) / (bounds[periods] - bounds[0]) * (width - left - right);
  const y = (/** @type {number} */ value) => top + (1 - (value - low) / (levels * step)) * (height - top - bottom);
  observeWidth(element, (newWidth) => {
    width = newWidth;
    setChildren(svgElement,
      values.map((value, i) => [svg("path", { class: "gridline", d: `M${left} ${Math.round(y(value)) + 0.5}H${width - right}` }),
        svg("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, labels[i])]),
      computeTimeTicks(bounds, (width - left) / 95, options.days).map(([time, label]) => {
        const position = x(options.days ? time + 432e5 : time);
        return position < width - 3 * label.length && svg("text", { x: position, y: height - 5, "text-anchor": "middle" }, label);
      }), renderMarks(x, y));
  });
  bindChartInput(element, options, x, (first, last) => {
    band.hidden = tooltip.hidden = first < 0;
    if (first < 0) return;
    const [from, to] = [x(bounds[first]), x(bounds[last + 1])];
    Object.assign(band.style, { left: `${from}px`, width: `${Math.max(to - from, 1)}px` });
    const start = (/** @type {number} */ period) => options.days?.[period] ?? formatExactTime(bounds[period]).replace(/(( 00:00)?:00)?\.000$/, "");
    setChildren(tooltip, h("span", "muted", start(first), first < last && ` to ${start(last + 1)}`), h("strong", {}, first < last ? "Zoom in" : options.describe(first)));
    tooltip.style.left = `${Math.max(to + tooltip.offsetWidth + 8 < width ? to + 8 : from - tooltip.offsetWidth - 8, 0)}px`;
  });
  return element;
}

/** @param {HTMLElement} element @param {ChartOptions} options @param {(time: number) => number} x @param {(first: number, last: number) => void} highlight */
function bindChartInput(element, { bounds, zoom, snapPeriods = [] }, x, highlight) {
  const last = bounds.length - 2;
  let [position, anchor] = [-1, -1];
  const getRange = () => [Math.min(position, anchor < 0 ? position : anchor), Math.max(position, anchor)];
  const move = (/** @type {number} */ period) => {
    position = Math.min(Math.max(period, 0), last);
    highlight(getRange()[0], getRange()[1]);
  };
  const clear = () => highlight(position = anchor = -1, -1);
  const commit = () => {
    if (position >= 0) zoom?.(bounds[getRange()[0]], bounds[getRange()[1] + 1]);
    clear();
  };
  const trackPointer = (/** @type {PointerEvent} */ event) => {
    const pointerX = event.clientX - element.getBoundingClientRect().left, getDistance = (/** @type {number} */ period) => Math.abs(x((bounds[period] + bounds[period + 1]) / 2) - pointerX);
    const [nearest] = snapPeriods.filter((period) => getDistance(period) <= 12).sort((a, b) => getDistance(a) - getDistance(b));
    move(nearest ?? bounds.findLastIndex((bound) => x(bound) <= pointerX));
  };
  element.classList.toggle("zoomable", Boolean(zoom));
  element.addEventListener("pointermove", trackPointer);
  element.addEventListener("pointerdown", (event) => {
    trackPointer(event);
    if (!zoom || event.button) return;
    anchor = position;
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointerup", () => anchor >= 0 && anchor !== position ? commit() : anchor = -1);
  element.addEventListener("dblclick", commit);
  for (const name of ["pointerleave", "pointercancel", "blur"]) element.addEventListener(name, clear);
  element.addEventListener("keydown", (event) => {
    const target = { ArrowLeft: (position < 0 ? last + 1 : position) - 1, ArrowRight: position + 1, Home: 0, End: last }[event.key];
    if (event.key === "Enter") commit();
    if (event.key === "Escape") clear();
    if (target === undefined) return;
    event.preventDefault();
    anchor = !event.shiftKey || !zoom ? -1 : anchor < 0 ? position : anchor;
    move(target);
  });
}

/** @param {ChartOptions} options @param {number[]} counts One for each period. @param {number[]} [subsetCounts] A subset of each count, drawn darker. */
export function renderBarChart(options, counts, subsetCounts) {
  return renderChart(options, 0, Math.max(...counts), 1, (x, y) => [counts, subsetCounts ?? []].map((layer, n) => svg("path", {
    class: subsetCounts && n === 0 ? "bars faded" : "bars",
    d: layer.map((count, i) => {
      const slotWidth = x(options.bounds[i + 1]) - x(options.bounds[i]), gap = slotWidth > 2.5 ? Math.max(slotWidth * 0.16, 1) : 0;
      return count ? `M${x(options.bounds[i]) + gap / 2} ${y(0)}V${Math.min(y(count), y(0) - 1)}h${slotWidth - gap}V${y(0)}z` : "";
    }).join(""),
  })));
}

/** Draws the means as a line, over the range of each period. @param {ChartOptions} options @param {({min: number, max: number, mean: number} | undefined)[]} points */
export function renderLineChart(options, points) {
  const definedPoints = points.flatMap((point, i) => point ? [{ ...point, time: (options.bounds[i] + options.bounds[i + 1]) / 2, i }] : []);
  // A gap over 5 times medianGap is an outage, so the line is split there.
  const medianGap = definedPoints.slice(1).map((p, n) => p.i - definedPoints[n].i).sort((a, b) => a - b)[definedPoints.length >> 1] ?? 1;
  /** @type {(typeof definedPoints)[]} */
  const runs = [];
  definedPoints.forEach((p, n) => n && p.i - definedPoints[n - 1].i <= 5 * medianGap ? runs[runs.length - 1].push(p) : runs.push([p]));
  return renderChart({ ...options, snapPeriods: definedPoints.map((p) => p.i) }, Math.min(...definedPoints.map((p) => p.min)), Math.max(...definedPoints.map((p) => p.max)), 0, (x, y) => {
    const buildPolyline = (/** @type {typeof definedPoints} */ run, /** @type {"min" | "max" | "mean"} */ part) => run.map((p) => `${x(p.time)} ${y(p[part])}`).join("L");
    return [
      svg("path", { class: "range", d: runs.map((run) => `M${buildPolyline(run, "max")}L${buildPolyline(run.toReversed(), "min")}z`).join("") }),
      svg("path", { class: "line", d: runs.map((run) => `M${buildPolyline(run, "mean")}`).join("") }),
      svg("path", { class: "dots", d: runs.flatMap((run) => definedPoints.length < 70 || run.length === 1 ? run : []).map((p) => `M${x(p.time)} ${y(p.mean)}h0`).join("") }),
    ];
  });
}

/** Draws a line for each series, which is broken at a null. @param {ChartOptions} options @param {(number | null)[][]} series Each has a value for each period. */
export function renderSeriesChart(options, series) {
  const { bounds } = options, numbers = series.flat().filter((value) => value !== null);
  return renderChart(options, numbers.reduce((a, b) => Math.min(a, b), 0), numbers.reduce((a, b) => Math.max(a, b), 0), numbers.every(Number.isInteger) ? 1 : 0, (x, y) => series.map((values, n) => {
    const points = values.map((value, i) => value === null ? "" : `${x((bounds[i] + bounds[i + 1]) / 2).toFixed(1)} ${y(value).toFixed(1)}`);
    return svg("g", { class: `series series-${n}` }, svg("path", { class: "line", d: points.map((point, i) => point && (points[i - 1] ? "L" : "M") + point).join("") }),
      svg("path", { class: "dots", d: points.map((point, i) => point && (points.length < 45 || !points[i - 1] && !points[i + 1]) ? `M${point}h0` : "").join("") }));
  }).toReversed());
}

/** Renders a heat strip of a value's buckets, darker for higher counts. @param {number[]} bounds @param {BucketCount[]} buckets */
export function renderStrip(bounds, buckets) {
  const span = bounds[bounds.length - 1] - bounds[0], maxValue = Math.max(...buckets.map((bucket) => bucket.count));
  const shades = ["", "", ""];
  for (const { time, count } of buckets) {
    const start = Date.parse(time), end = bounds[bounds.indexOf(start) + 1] ?? start;
    shades[Math.ceil(3 * Math.sqrt(count / maxValue)) - 1] += `M${1000 * (start - bounds[0]) / span} 0h${1000 * (end - start) / span}v1h${1000 * (start - end) / span}z`;
  }
  return svg("svg", { class: "strip", viewBox: "0 0 1000 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    shades.map((d, i) => d && svg("path", { d, opacity: [0.4, 0.68, 1][i] })));
}

/** Renders a list row with a background bar of width fraction. @param {number} fraction From 0 to 1. @param {import("./dom.js").Child[]} children */
export const renderBarRow = (fraction, ...children) => h("div", { class: "bar-row", style: { "--fraction": `${100 * fraction}%` } }, ...children);
