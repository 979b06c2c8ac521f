// Labels: saving an audience as one, uploading a list of ids, and downloading members.

import { downloadResponse, openActionDialog, runWithErrorDialog } from "../actions.js";
import { openDialog, renderField } from "../dialog.js";
import { h, setChildren } from "../dom.js";
import { formatCount, formatQuantity } from "../format.js";
import { invalidate } from "../invalidation.js";
import { Region } from "../region.js";
import { openSaveDialog } from "../save_dialog.js";
import { renderCard, renderEmptyState, renderIconButton, renderSelect, showToast } from "../ui.js";
import { createRefreshControls, openLiveLabelDialog } from "./live_label.js";

/** @typedef {import("../api.js").Request} Request */

const pollSeconds = 10;

/** @param {string} name */
const downloadLabel = (name) => runWithErrorDialog(async () => {
  const unknownCount = Number((await downloadResponse({ path: ["labels", name], accept: "text/csv" }, `${name}.csv`)).get("Spoor-Unknown-Ids"));
  if (!unknownCount) return;
  openDialog("The file is not the whole list", h("p", "notice",
    `It omits ${formatQuantity(unknownCount, "uploaded id")} not seen yet, of which the store keeps only a hash. Uploading this file would drop them from ${name}.`));
});

/** @param {Schema} schema @param {SavedLabel} saved */
const describeSavedLabel = (schema, { count, column, unknown, ignored }) => [
  `Saved ${formatQuantity(count, schema.entity)}${column ? ` from the column ${column}` : ""}.`,
  unknown && `${formatQuantity(unknown, "unknown id")} will join when first seen.`, ignored && `Ignored ${formatQuantity(ignored, "row")} with a placeholder id.`,
].filter(Boolean).join(" ");

/** Creates the controls of an upload. */
function createUploadForm() {
  let file = new File([], "ids.csv");
  const selectedName = h("span", "muted");
  /** @type {HTMLInputElement} */
  const fileInput = h("input", { type: "file", name: "ids", required: true, accept: ".csv,.txt,text/csv,text/plain", on: { change() {
    file = fileInput.files?.[0] ?? file;
    setChildren(selectedName);
  } } });
  const column = h("input", { name: "column", autocomplete: "off" }), allowEmpty = h("input", { type: "checkbox", name: "allow_empty" });
  const quotes = renderSelect("Quotes", [["", "Standard CSV"], ["backslash", "Escaped with a backslash"], ["none", "Ordinary text"]], "", () => {});
  return {
    controls: [renderField("A text or CSV file, with one id a line", fileInput, selectedName),
      h("div", "fields", renderField("Id column, if the file has several", column), renderField("Quotes", quotes)), h("label", "row", allowEmpty, "Allow an empty list")],
    getBody: () => ({ file, fileType: "text/csv", query: { column: column.value.trim(), allow_empty: allowEmpty.checked, escape: quotes.value === "backslash" && "\\", quote: quotes.value === "none" && "none" } }),
    /** A browser ignores the selection of the file that an input already has, even if it has been edited since. */
    clearFileInput() {
      Object.assign(fileInput, { value: "", required: false });
      setChildren(selectedName, `${file.name} is still selected. If you edit it, choose it again.`);
    },
  };
}

/** @param {import("../route.js").PageContext} context @param {(name: string) => unknown} onSelect */
export function createLabelPanel(context, onSelect) {
  const { schema, signal } = context, list = new Region(signal);
  /** @type {Labels} */
  let listed = { labels: [] };

  /** @param {string} name @param {string | undefined} etag */
  const openDeleteDialog = (name, etag) => openActionDialog({
    title: "Delete this label?", submitLabel: "Delete", onSuccess: () => showToast(`Deleted ${name}.`), onError: () => invalidate("labels"),
    getRequest: () => ({ method: "DELETE", path: ["labels", name], etag, invalidates: "labels" }),
  }, h("p", {}, "Audiences and rules that reference ", h("strong", {}, name), " will be rejected until it is saved again."));

  /** @param {Label} label */
  const renderRow = ({ name, count, live }) => h("div", "bar-row",
    h("button", { type: "button", class: "value-button", title: `Add ${name} to the conditions`, on: { click: () => onSelect(name) } }, h("span", "clip", name)),
    live && h("button", { type: "button", class: live.error ? "badge left" : "badge", title: `Show who entered and left ${name}`, on: { click: () => openLiveLabelDialog(context, name, live) } }, live.error ? "failing" : "live"),
    h("span", "number", formatCount(count)),
    renderIconButton("down", `Download ${name}`, () => downloadLabel(name)), renderIconButton("close", `Delete ${name}`, () => openDeleteDialog(name, listed.etags?.[name])));

  /** @param {string} title @param {{controls: import("../dom.js").Child, getBody: () => Partial<Request>, clearFileInput?: () => unknown}} form */
  const openLabelDialog = (title, { controls, getBody, clearFileInput }) => openSaveDialog({
    title, kind: "label", listing: listed, getBody, onError: clearFileInput, onSuccess: (saved) => showToast(describeSavedLabel(schema, saved)),
    findExisting({ labels, etags }, name) {
      const label = labels.find((label) => label.name === name);
      return label && { etag: etags?.[name], warning: `A label has this name. Its ${formatQuantity(label.count, schema.entity)}, and ${label.live ? "its live conditions" : "any ids not seen yet"}, will be replaced.` };
    },
  }, controls);

  /** @param {string} where */
  function saveAudience(where) {
    const refresh = createRefreshControls();
    openLabelDialog("Save as a label", { getBody: () => ({ json: { where, ...refresh.getDefinition() } }),
      controls: [h("pre", {}, where), refresh.element, h("p", "muted", "A label that refreshes is live: it follows these conditions, and records who enters and leaves.")] });
  }

  list.load({ path: ["labels"] }, (/** @type {Labels} */ response, isBackground) => {
    listed = response;
    if (isBackground) queueMicrotask(() => invalidate("labels")); // another client has changed a label
    return listed.labels.length ? h("div", "card-body", listed.labels.map(renderRow)) : renderEmptyState("No labels yet", "Save an audience, or upload a list of ids.");
  }, { dependsOn: ["labels", "focus"] });
  list.poll(pollSeconds);
  return {
    element: renderCard({ title: "Labels", name: "labels", request: () => list.request,
      tools: renderIconButton("up", "Upload a list of ids", () => openLabelDialog("Upload a list of ids", createUploadForm())) }, list.element),
    save: saveAudience,
  };
}
