// The health page: server status and rejected records.

import { runWithErrorDialog } from "../actions.js";
import { fetchJson, transferTimeoutMs } from "../api.js";
import { renderBarRow } from "../chart.js";
import { setChildren, setChildrenKeepingFocus, h } from "../dom.js";
import { formatRelativeTime, formatCompact, formatCount, formatDuration, formatPercent, formatQuantity, formatSource } from "../format.js";
import { invalidate } from "../invalidation.js";
import { Region, renderMoreButton } from "../region.js";
import { renderButton, renderCard, renderCurlButton, renderEmptyState, renderStat, renderTable, showToast, renderTime } from "../ui.js";

const refreshSeconds = 5, maxListedPartitions = 8;

/** @param {[name: import("../dom.js").Child, count: number][]} parts @param {string} emptyText Shown if all counts are 0. */
function renderDistribution(parts, emptyText) {
  const total = parts.reduce((sum, [, n]) => sum + n, 0);
  return h("div", "card-body", total ? parts.map(([name, n]) =>
    renderBarRow(n / total, h("span", "grow clip", name), h("span", "number", formatCount(n)), h("span", "number muted", formatPercent(n, total)))) : h("p", "muted", emptyText));
}

/** @param {Status} status */
function renderMaintenanceCard({ maintenance: { pass: runNumber, running, began, ended, report }, backlog_batches }) {
  const note = !runNumber ? "no run yet" : running ? `run ${runNumber} is in progress, started ${formatRelativeTime(began)}` : `run ${runNumber} ended ${formatRelativeTime(ended)}`;
  const names = { folded: "Events compacted", located: "Events located", learned: "Stations learned", expired: "Events expired", purged: "Events purged" };
  return renderCard({ title: "Maintenance", note }, h("div", "card-body",
    h("div", "bar-row", h("span", "grow", "Batches pending"), h("span", "number", formatCount(backlog_batches))),
    runNumber ? Object.entries(names).map(([key, name]) => h("div", "bar-row", h("span", "grow", name), h("span", "number", formatCount(Number(report[key]))))) :
    h("p", "muted", "A server runs maintenance every 10 minutes by default. To run it now, use ", h("code", {}, "spoor maintain"), ".")));
}

/** @param {Status} status */
function drawStatus(status) {
  const { events, per_second: rates, consumer_lag: lag, visibility } = status, emptyText = "This server has stored nothing since it started.";
  const bounds = status.lateness.map(({ up_to_seconds: bound }) => bound && formatDuration(bound));
  const lateness = status.lateness.map(({ events }, i) =>
    /** @type {[string, number]} */ ([!i ? `up to ${bounds[0]}` : bounds[i] ? `${bounds[i - 1]} to ${bounds[i]}` : `over ${bounds[i - 1]}`, events]));
  const operations = Object.entries(status.store_latency).filter(([, latency]) => latency.count);
  return h("div", "column",
    Object.entries({ store: status.store_error, library: status.library_error }).map(([part, error]) =>
      error && h("p", { class: "notice error", role: "alert" }, `The ${part} is unavailable, so some metrics are missing. Run spoor doctor. ${error}`)),
    h("div", "card stats tiles",
      renderStat("Stored", `${formatCompact(rates.stored)}/s`, `${formatCount(events.stored)} in total`),
      renderStat("Rejected", `${formatCompact(rates.rejected)}/s`, `${formatCount(events.rejected)} in total`),
      lag.some((partition) => partition.unknown) ? renderStat("Consumer lag", "unknown", "a broker is unreachable, or the group is rebalancing") :
      renderStat("Consumer lag", lag.length ? formatCount(lag.reduce((sum, partition) => sum + partition.records, 0)) : "–", lag.length ? `records, in ${formatQuantity(lag.length, "partition")}` : "no consumer here"),
      renderStat("Visible within", visibility.count ? formatDuration(visibility.p99_seconds) : "–", visibility.count ? `p99; the median is ${formatDuration(visibility.p50_seconds)}` : "nothing stored yet"),
      renderStat("Located", events.stored ? formatPercent(status.located_share, 1) : "–", "of events, on arrival"),
      renderStat("Library", formatCompact(status.library_stations), "WiFi and cells")),
    h("div", "grid",
      renderCard({ title: "Positions", note: "by source" }, renderDistribution(Object.entries(status.located_by_source).filter(([, n]) => n).sort((a, b) => b[1] - a[1])
        .map(([source, n]) => [[h("i", `swatch ${source}`), formatSource(source)], n]), emptyText)),
      renderCard({ title: "Lateness", note: "from an event to its arrival" }, renderDistribution(lateness, emptyText)),
      renderMaintenanceCard(status),
      renderCard({ title: "Rejections", note: "by reason" }, renderDistribution(Object.entries(status.rejected_by_reason).filter(([, n]) => n).sort((a, b) => b[1] - a[1]), "None since this server started.")),
      renderCard({ title: "Store", note: "latency" }, renderTable(["Operation", "Calls#", "Median#", "p99#"],
        operations.map(([name, latency]) => [name, formatCount(latency.count), formatDuration(latency.p50_seconds), formatDuration(latency.p99_seconds)]))),
      renderCard({ title: "Lag", note: lag.length > maxListedPartitions ? `the ${maxListedPartitions} furthest behind, of ${formatQuantity(lag.length, "partition")}` : "by partition" }, lag.length ? renderTable(["Topic", "Partition#", "Records#"],
        lag.toSorted((a, b) => b.records - a.records).slice(0, maxListedPartitions).map((p) => [p.topic, p.partition, p.unknown ? "unknown" : formatCount(p.records)])) :
        h("div", "card-body", h("p", "muted", "This server consumes no topic. Give ", h("code", {}, "spoor serve"), " a source to see its lag.")))));
}

/** @param {AbortSignal} signal */
function createRejectsCard(signal) {
  const region = new Region(signal), request = { path: ["rejects"], query: { limit: 20 } };
  const tools = region.createSlot("slot"), replay = renderButton("Replay all", () => replay.ariaDisabled || runWithErrorDialog(async () => {
    replay.ariaDisabled = "true";
    const replayed = await fetchJson({ method: "POST", path: ["rejects", "replay"], invalidates: "rejects", timeoutMs: transferTimeoutMs }).finally(() => replay.ariaDisabled = null);
    showToast(`${formatQuantity(replayed.accepted_records, "record")} accepted, and ${formatCount(replayed.rejected)} still rejected.`);
  }));
  /** @param {Rejects} page */
  const renderRows = (page) => page.rejects.map((reject) => h("details", "event",
    h("summary", {}, h("span", "clip grow", reject.reason), h("span", "muted clip", `${reject.source}, line ${reject.line}`), h("span", "muted", renderTime(reject.time))),
    h("div", "details", h("p", {}, reject.reason), h("pre", { tabindex: 0 }, reject.record))));
  region.load(request, (/** @type {Rejects} */ page) => {
    const list = h("div", {}, renderRows(page));
    setChildrenKeepingFocus(tools, page.rejects.length > 0 && replay);
    return !page.rejects.length ? renderEmptyState("No rejected records", "Records that cannot be stored are kept here, to replay once the schema or a mapping is fixed.") :
      [list, page.next && renderMoreButton("Show more", request, page.next, (/** @type {Rejects} */ next) => list.append(...renderRows(next)))];
  }, { dependsOn: ["rejects", "focus"] });
  return { region, element: renderCard({ title: "Rejected records", name: "rejects", note: "newest first", tools, request: () => request }, region.element) };
}

/** @param {import("../route.js").PageContext} context */
export function renderHealthPage({ signal }) {
  const status = new Region(signal), uptime = status.createSlot("muted"), rejects = createRejectsCard(signal);
  let rejectedCount = 0;
  status.load({ path: ["status"], timeoutMs: 2000 * refreshSeconds }, (/** @type {Status} */ response, isBackground) => {
    if (status.state === "failed") queueMicrotask(() => invalidate("retry")); // the server is back
    // The list is not polled, since each read of it is audited.
    if (isBackground && response.events.rejected !== rejectedCount && rejects.region.state !== "refused") rejects.region.reload();
    rejectedCount = response.events.rejected;
    setChildren(uptime, `This server has been up for ${formatDuration(response.uptime_seconds)}. Rates are over the last minute, and refresh every ${refreshSeconds} s.`);
    return drawStatus(response);
  }, { dependsOn: ["rejects", "focus"] });
  status.poll(refreshSeconds);
  return h("div", "column", h("div", "row between", h("div", "row", h("h1", {}, "Health"), uptime), renderCurlButton(() => status.request)), status.element, rejects.element);
}
