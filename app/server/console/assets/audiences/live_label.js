// A live label's definition, and the entities that entered and left it.

import { openDialog, renderField } from "../dialog.js";
import { h } from "../dom.js";
import { formatShortTime } from "../format.js";
import { Region, renderMoreButton } from "../region.js";
import { buildEntityHref, buildHref } from "../route.js";
import { appendTableRows, renderCurlButton, renderEmptyState, renderSelect, renderTable, renderTime } from "../ui.js";

/** Creates the controls that make a saved audience live. */
export function createRefreshControls() {
  const notify = h("input", { name: "notify", autocomplete: "off", placeholder: "No destination", disabled: true });
  const refresh = renderSelect("Refresh", [["", "Never: keep today's members"], ["1m", "Every minute"], ["5m", "Every 5 minutes"], ["1h", "Every hour"], ["24h", "Every day"]], "", (interval) => notify.disabled = !interval);
  return {
    element: h("div", "fields", renderField("Refresh", refresh), renderField("Post who enters and leaves to", notify)),
    getDefinition: () => refresh.value ? { refresh: refresh.value, notify: notify.value.trim() || undefined } : {},
  };
}

/** @param {import("../route.js").PageContext} context @param {string} name @param {LiveStatus} live */
export function openLiveLabelDialog({ schema, signal }, name, { where, refresh, notify, refreshed, error }) {
  const dialogController = new AbortController(), changes = new Region(AbortSignal.any([signal, dialogController.signal]));
  const request = { path: ["labels", name, "changes"], query: { limit: 50 } };
  const toRows = (/** @type {LabelChanges} */ page) => page.changes.map(({ entity, change, time }) =>
    [h("a", { class: "mono wrap", href: buildEntityHref(schema.entity, entity) }, entity), h("span", `badge ${change}`, change), h("time", {}, formatShortTime(time))]);
  changes.load(request, (/** @type {LabelChanges} */ page) => {
    if (!page.changes.length && !page.next) return renderEmptyState("Nobody has entered or left", "Changes are kept for 30 days.");
    const table = renderTable([`${schema.entity} `, "change", "found at#"], toRows(page));
    return [table, page.next && renderMoreButton("Show more", request, page.next, (/** @type {LabelChanges} */ next) => appendTableRows(table, toRows(next)))];
  }, { dependsOn: ["labels"] });
  openDialog(`Live label ${name}`, h("div", "stack live-label", h("pre", {}, where),
    h("p", "muted", `Refreshes every ${refresh}`, refreshed && [", last ", renderTime(refreshed)], ".", notify && ` Changes are posted to ${notify}.`),
    error && h("p", { class: "notice error", role: "alert" }, `The last refresh failed, so the label has its earlier members: ${error}`), changes.element,
    h("div", "row between", renderCurlButton(() => request), h("a", { class: "button", href: buildHref(["audiences"], { where }) }, "Open its conditions")),
  )).addEventListener("close", () => dialogController.abort());
}
