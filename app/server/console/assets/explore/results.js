// What the results of aggregates and funnels share.

import { downloadResponse, runWithErrorDialog } from "../actions.js";
import { h, renderIcon } from "../dom.js";
import { formatNumber, formatValue, pluralize } from "../format.js";
import { renderButton } from "../ui.js";

/** @param {Value | null} value */
export const formatGroupValue = (value) => value === null ? "(none)" : formatValue(value) || "(empty)";

/** @param {Value | null} value */
export const renderGroupValue = (value) => h("span", { class: `group-value clip${value === null ? " muted" : ""}`, title: formatGroupValue(value) }, formatGroupValue(value));

/** @param {Schema} schema @param {string} metric */
export const formatMetricName = (schema, metric) => metric === "entities" ? pluralize(schema.entity) : metric;

/** @param {{warnings?: string[]}} response */
export const renderWarnings = ({ warnings = [] }) => warnings.map((warning) => h("p", "notice", warning));

/** @param {import("../api.js").Request | undefined} request @param {string} fileName @param {object} overrides Replaces options of a direct query, such as its limit. */
export const renderCsvButton = (request, fileName, overrides) => request && renderButton([renderIcon("down"), "CSV"],
  () => runWithErrorDialog(() => downloadResponse({ ...request, accept: "text/csv", json: request.json ? { ...request.json, ...overrides } : undefined }, fileName)), "plain csv");

/** @param {string} href */
export const renderAudienceLink = (href) => h("a", { class: "audience-link", href, title: "Open as an audience", "aria-label": "Open as an audience" }, renderIcon("people"));

/** A sum or a mean is rounded to 2 decimal places or 4 significant digits, whichever is finer. @param {string} metric @param {Value | null} value */
export function formatMetricValue(metric, value) {
  if (value === null) return "–";
  return formatNumber(typeof value !== "number" || !/^(sum|mean)\(/.test(metric) ? value : Number(Math.abs(value) < 10 ? value.toPrecision(4) : value.toFixed(2)));
}
