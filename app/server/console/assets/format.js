// Formats values, numbers and times. Times use the schema's time zone, which defines day boundaries.
// Intl takes about 20 ms to load its tables, so it is used only for a zone other than UTC.

/** @type {Intl.DateTimeFormat | undefined} */
let zoneFormatter;

/** @param {string} timeZone */
export function setTimeZone(timeZone) {
  if (timeZone === "UTC") return;
  zoneFormatter ??= new Intl.DateTimeFormat("en-US", {
    timeZone, hourCycle: "h23", year: "numeric", month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3,
  });
}

/** Returns a time as 2026-03-01 00:00:04.175. @param {string | number} time */
export function formatExactTime(time) {
  if (!zoneFormatter) return new Date(time).toISOString().slice(0, -1).replace("T", " ");
  const p = Object.fromEntries(zoneFormatter.formatToParts(new Date(time)).map((part) => [part.type, part.value]));
  return `${p.year}-${p.month}-${p.day} ${p.hour}:${p.minute}:${p.second}.${p.fractionalSecond}`;
}

/** Returns a time as 2026-03-01T08:00:04.175+08:00, which the API accepts. The offset disambiguates a repeated hour. @param {number} time */
export function formatZonedTime(time) {
  const local = formatExactTime(time).replace(" ", "T"), offsetMs = Date.parse(`${local}Z`) - Math.trunc(time);
  return local.replace(/\.000$/, "") + (offsetMs ? (offsetMs < 0 ? "-" : "+") + new Date(Math.abs(offsetMs)).toISOString().slice(11, 16) : "Z");
}

/** Returns 2026-03-01 as Mar 1. @param {string} date */
export const formatShortDate = (date) => `${"JanFebMarAprMayJunJulAugSepOctNovDec".slice(3 * +date.slice(5, 7) - 3, 3 * +date.slice(5, 7))} ${+date.slice(8, 10)}`;

/** Returns a time to the minute. @param {string | number} time */
export function formatShortTime(time) {
  const exact = formatExactTime(time);
  return `${formatShortDate(exact)}, ${exact.slice(0, 4)} ${exact.slice(11, 16)}`;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [0.001, "ms"];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
}

/** @param {string} time */
export function formatRelativeTime(time) {
  const seconds = Math.round((Date.now() - Date.parse(time)) / 1000);
  const span = formatDuration(Math.abs(seconds)).replace(/[\d.]+/, (n) => `${Math.round(Number(n))}`);
  return Math.abs(seconds) < 2 ? "just now" : seconds < 0 ? `in ${span}` : `${span} ago`;
}

/** Returns 1234567 as 1,234,567. @param {number | string} n */
export const formatCount = (n) => String(n).replace(/\d+/, (digits) => digits.replace(/\B(?=(\d{3})+$)/g, ","));

/** Returns 1234567 as 1.23M. @param {number} n */
export function formatCompact(n) {
  const rounded = Number(n.toPrecision(3)), thousands = [1e3, 1e6, 1e9, 1e12].filter((size) => Math.abs(rounded) >= size).length;
  return formatCount(Number((rounded / 1000 ** thousands).toPrecision(3))) + ["", "K", "M", "B", "T"][thousands];
}

/** Formats a number with every digit but floating-point noise. An integer above 2^53 is exact. @param {Value} n */
export const formatNumber = (n) => formatCount(typeof n !== "number" ? formatValue(n) : Number.isInteger(n) ? n : Number(n.toPrecision(14)));

/** @param {Value} value */
export const toNumber = (value) => Number(formatValue(value));

/** Rounds mean to the fewest digits, at least four, that keep it within 1% of the range and strictly inside it. @param {number} mean @param {Value} min @param {Value} max */
export function formatMean(mean, min, max) {
  const [low, high] = [toNumber(min), toNumber(max)];
  for (let digits = Math.max(4, Math.ceil(Math.log10(Math.abs(mean)))); digits <= 14; digits++) {
    const rounded = Number(mean.toPrecision(digits));
    if (rounded > low && rounded < high && Math.abs(rounded - mean) <= (high - low) / 100) return formatNumber(rounded);
  }
  return formatNumber(mean <= low ? min : mean >= high ? max : mean);
}

/** Returns 0% only for none and 100% only for all. A noisy part can exceed its total, and is then all. @param {number} part @param {number} total */
export function formatPercent(part, total) {
  if (!total) return "–";
  const percent = 100 * Math.min(part / total, 1);
  if (percent > 0 && percent < 0.1) return "<0.1%";
  if (percent > 99.9 && percent < 100) return ">99.9%";
  return `${Number(percent.toFixed(percent < 10 || percent > 99 ? 1 : 0))}%`;
}

/** @param {number} n @param {string} noun */
export const formatQuantity = (n, noun) => `${formatCount(n)} ${n === 1 ? noun : pluralize(noun)}`;
/** @param {string} noun */
export const pluralize = (noun) => noun.endsWith("s") ? noun : noun.replace(/([^aeiou])y$/, "$1ie") + "s";
/** @param {number} metres */
export const formatDistance = (metres) => metres < 1000 ? `${Math.round(metres)} m` : `${Number((metres / 1000).toFixed(1))} km`;

/** @param {string} source */
export const formatSource = (source) => ({ gps: "GPS", wifi: "WiFi", cell: "Cell", track: "Track", none: "Not located" })[source] ?? source;

/** Formats value as a URL parameter. @param {unknown} value */
export const formatValue = (value) => typeof value === "string" ? value : JSON.stringify(value);

/** Returns the smallest number >= n that is 1, 2 or 5 times a power of ten. @param {number} n */
export function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 2, 5].find((m) => m * power >= n) ?? 10);
}
