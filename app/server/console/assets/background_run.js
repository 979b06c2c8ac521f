// Offers a background run for a query that outlasts the server's timeout, and shows its progress and result.

import { runWithErrorDialog } from "./actions.js";
import { fetchJson, transferTimeoutMs } from "./api.js";
import { h } from "./dom.js";
import { formatCount, formatShortTime } from "./format.js";
import { renderButton, renderEmptyState } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"segment" | "aggregate" | "funnel"} QueryKind */

const pollIntervalMs = 500;

/** @param {QueryKind} kind @param {object} json @returns {import("./api.js").Request} */
export const buildQueryRequest = (kind, json) => ({ path: [`${kind}s`, "query"], json });

/** Renders a button that ignores clicks while action is pending. @param {string} label @param {() => Promise<unknown>} action @param {string} [className] */
function renderActionButton(label, action, className) {
  const button = renderButton(label, async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    await runWithErrorDialog(action);
    button.ariaDisabled = null;
  }, className);
  return button;
}

/**
 * Loads a query into region, like Region.load. The tab remembers the query's run, so that a return to the page resumes it.
 * @param {import("./region.js").Region} region @param {QueryKind} kind @param {object} json
 * @param {(response: any, isFromRun: boolean) => Child} render @param {import("./region.js").LoadOptions} options
 */
export function loadQuery(region, kind, json, render, options = {}) {
  const storageKey = `run ${kind} ${JSON.stringify(json)}`, directRequest = buildQueryRequest(kind, json);

  function loadDirectly() {
    sessionStorage.removeItem(storageKey);
    // A 422 for a memory limit does not name /v1/runs, since a run has the same limit.
    region.load(directRequest, (response) => render(response, false), { ...options, onError: (error) => options.onError?.(error) ||
      error.status === 422 && error.message.includes("/v1/runs") && renderOffer("This query needs more time", "It reads too many events to finish within the server's timeout.") });
  }

  /** @param {string} title @param {string} [reason] */
  function renderOffer(title, reason) {
    const offeredRequest = region.request;
    sessionStorage.removeItem(storageKey);
    return renderEmptyState(title, h("div", "stack", reason, h("div", {}, renderActionButton("Run in the background", async () => {
      const { id } = await fetchJson({ path: ["runs"], json: { [kind]: json } });
      sessionStorage.setItem(storageKey, id);
      if (region.request === offeredRequest) followRun(id);
    }, "primary"))));
  }

  /** Handles a run that has expired, or that belongs to another key. @param {import("./api.js").ApiError} error */
  const onRunError = (error) => !error.isTransient && renderOffer("The background run is not available", error.message);

  /** @param {Run} run */
  const loadResult = (run) => region.load({ path: ["runs", run.id, "result"], timeoutMs: transferTimeoutMs }, (response) => [render(response, true),
    h("div", "row run-note", `Computed in the background at ${formatShortTime(run.at)}.`, renderButton("Refresh", loadDirectly, "plain"))], { onError: onRunError });

  /** @param {string} id */
  function followRun(id) {
    const statusRequest = { path: ["runs", id] };
    const timer = setInterval(() => {
      if (region.request !== statusRequest || !region.element.isConnected || !sessionStorage.getItem(storageKey)) clearInterval(timer);
      else region.revalidate();
    }, pollIntervalMs);
    const cancelButton = renderActionButton("Cancel", async () => {
      await fetchJson({ method: "DELETE", ...statusRequest });
      const offer = renderOffer("The run was cancelled");
      if (region.request?.path[1] === id) region.show(offer);
    });
    region.load(statusRequest, (/** @type {Run} */ run) => {
      if (run.state === "cancelled" || run.state === "failed") return renderOffer(run.state === "failed" ? "The run failed" : "The run was cancelled", run.error);
      if (run.state === "done") queueMicrotask(() => loadResult(run));
      return h("div", "run-progress", h("div", "row between", h("strong", {}, "Running in the background"), cancelButton),
        h("progress", { max: run.shards, value: run.shards_done, "aria-label": "Progress of the run" }),
        h("span", "muted", `${formatCount(run.shards_done)} of ${formatCount(run.shards)} shards are done. It continues if you leave this page.`));
    }, { onError: onRunError });
  }

  const runId = sessionStorage.getItem(storageKey);
  if (runId) followRun(runId);
  else loadDirectly();
}
