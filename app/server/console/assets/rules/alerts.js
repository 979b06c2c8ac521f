// Recent alerts and their delivery status.

import { h } from "../dom.js";
import { formatQuantity } from "../format.js";
import { Region, renderMoreButton } from "../region.js";
import { buildHref } from "../route.js";
import { appendTableRows, renderButton, renderCard, renderEmptyState, renderTable, renderTime } from "../ui.js";

/** @param {Alert} alert */
const renderDeliveryStatus = ({ delivered, destination, attempts, error }) => delivered ? h("span", "muted", `sent to ${destination}`) :
  h("span", { class: "warn", title: error }, `waiting for ${destination}`, attempts > 0 && `, after ${formatQuantity(attempts, "attempt")}`);

/** @param {Alerts} page */
const renderRows = (page) => page.alerts.map((alert) => [renderTime(alert.time), h("span", "clip id", alert.rule),
  h("a", { class: "mono clip id", title: `Explain this alert about ${alert.entity}`, href: buildHref(["rules", alert.rule], { id: alert.entity, at: alert.time, version: alert.version }) }, alert.entity),
  h("span", { class: "clamp", title: alert.message }, alert.message), renderDeliveryStatus(alert)]);

/** @param {import("../route.js").PageContext} context @param {string} rule Empty for every rule. */
export function renderAlertsCard({ signal }, rule) {
  const region = new Region(signal), request = { path: ["alerts"], query: { rule, limit: 20 } };
  region.load(request, (/** @type {Alerts} */ page) => {
    const table = renderTable(["When", "Rule", "Entity", "Message", "Delivery"], renderRows(page));
    return [page.warnings?.map((warning) => h("p", "notice", warning)),
      page.alerts.length || page.next ? table : renderEmptyState("No alerts yet", "Publish a rule that notifies a destination, which an operator registers. It alerts when new events turn it true."),
      page.next && renderMoreButton("Show older alerts", request, page.next, (/** @type {Alerts} */ next) => appendTableRows(table, renderRows(next)))];
  });
  return renderCard({ title: "Recent alerts", name: "alerts", note: rule ? "of this rule" : "of every rule", tools: renderButton("Refresh", () => region.reload(), "plain"), request: () => request }, region.element);
}
