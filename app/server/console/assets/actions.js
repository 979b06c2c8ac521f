// Requests that the user starts: changes and downloads. Their errors are shown even after their dialog has closed.

import { ApiError, fetchJson, sendRequest, transferTimeoutMs } from "./api.js";
import { openDialog, renderForm } from "./dialog.js";
import { h, setChildren } from "./dom.js";
import { renderError } from "./errors.js";
import { renderCurlButton } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Request} Request */

/** Runs action, and shows any error in a dialog. @param {() => Promise<unknown>} action */
export const runWithErrorDialog = (action) => action().catch((error) => openDialog("The action failed", renderError(error)));

/**
 * @typedef {object} Action
 * @property {string} title
 * @property {string} submitLabel
 * @property {() => Request} getRequest
 * @property {(response: any) => unknown} onSuccess
 * @property {(error: ApiError) => Child | Promise<Child>} [onError] May return content to show instead of the default error notice.
 */

/** Opens a dialog whose form sends a request, and closes it on success. @param {Action} action @param {Child[]} children */
export function openActionDialog({ title, submitLabel, getRequest, onSuccess, onError }, ...children) {
  const errorSlot = h("div", "slot"), submitButton = h("button", "primary", submitLabel);
  // The button stays enabled, since a disabled one would lose the keyboard focus.
  const dialog = openDialog(title, renderForm("stack", async () => {
    if (submitButton.ariaDisabled) return;
    submitButton.ariaDisabled = "true";
    try {
      const response = await fetchJson(getRequest());
      dialog.close();
      onSuccess(response);
    } catch (error) {
      const content = error instanceof ApiError && await onError?.(error);
      if (dialog.open) setChildren(errorSlot, content || renderError(error));
      else openDialog(`${title}: failed`, renderError(error));
    }
    submitButton.ariaDisabled = null;
  }, ...children, errorSlot, h("div", "row between", renderCurlButton(getRequest), submitButton)));
  return dialog;
}

/**
 * Saves a response as a file, and returns its headers. It is buffered in memory, since a plain link cannot send the API key.
 * @param {Request} request @param {string} fileName
 */
export async function downloadResponse(request, fileName) {
  const { headers, body } = await sendRequest({ timeoutMs: transferTimeoutMs, ...request }, (response) => response.blob()), url = URL.createObjectURL(body);
  h("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
  return headers;
}
