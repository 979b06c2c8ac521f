// Saves a label or a geofence under a name, with a conditional write.

import { openActionDialog } from "./actions.js";
import { fetchJson, transferTimeoutMs } from "./api.js";
import { renderField } from "./dialog.js";
import { h, setChildren } from "./dom.js";
import { invalidate } from "./invalidation.js";

/**
 * @template Listing
 * @typedef {object} SaveOptions
 * @property {string} title
 * @property {"label" | "geofence"} kind
 * @property {Listing} listing The collection as it is on screen. It is not polled, so that a save replaces only what the dialog shows.
 * @property {(listing: Listing, name: string) => {etag: string | undefined, warning: string} | undefined} findExisting
 * @property {() => Partial<import("./api.js").Request>} getBody
 * @property {(response: any) => unknown} onSuccess
 * @property {() => unknown} [onError]
 * @property {string} [name] The initial name.
 */

/** @template Listing @param {SaveOptions<Listing>} options @param {import("./dom.js").Child[]} controls */
export function openSaveDialog({ title, kind, listing, findExisting, getBody, onSuccess, onError, name }, ...controls) {
  const collection = /** @type {const} */ (`${kind}s`), warning = h("div", "slot"), getName = () => nameInput.value.trim();
  /** @type {HTMLInputElement} */
  const nameInput = h("input", { name: kind, value: name, required: true, autocomplete: "off", pattern: ".*[^\\s.].*", title: "A name needs more than spaces and dots.", on: { input: drawWarning } });
  function drawWarning() {
    const existing = findExisting(listing, getName());
    setChildren(warning, existing && h("p", "notice", existing.warning));
  }
  drawWarning();
  openActionDialog({
    title, submitLabel: "Save", onSuccess,
    getRequest() {
      const existing = findExisting(listing, getName());
      return { method: "PUT", path: [collection, getName() || "NAME"], etag: existing ? existing.etag : null, invalidates: collection, timeoutMs: transferTimeoutMs, ...getBody() };
    },
    async onError(error) {
      onError?.();
      if (error.status !== 412) return null;
      invalidate(collection);
      listing = await fetchJson({ path: [collection] }).catch(() => listing); // the next attempt then gets 412 again
      drawWarning();
      return h("p", { class: "notice error", role: "alert" }, `Someone else has just changed this ${kind}, so yours was not saved. Save again to overwrite their change, or choose another name.`);
    },
  }, renderField("Name", nameInput), warning, ...controls);
}
