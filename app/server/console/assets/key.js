// The API key is in sessionStorage: it never appears in a URL, and is deleted when the tab closes.

import { renderField, renderForm, openDialog } from "./dialog.js";
import { h } from "./dom.js";

export const getApiKey = () => sessionStorage.getItem("key") ?? "";

/** The open prompt, shared by all requests that are waiting for a key. @type {Promise<boolean> | undefined} */
let pendingPrompt;

/** Resolves to true if the user entered a key. @param {string} errorMessage */
export function promptForKey(errorMessage = "") {
  return pendingPrompt ??= new Promise((resolve) => {
    const input = h("input", { type: "password", name: "key", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*", title: "A key has no spaces or accents." });
    const clearKey = () => {
      sessionStorage.removeItem("key");
      location.reload();
    };
    const dialog = openDialog("API key", renderForm("stack", () => {
      sessionStorage.setItem("key", input.value.trim());
      dialog.close("submitted");
    },
    h("p", "muted", "This server requires an API key. An operator creates one with ", h("code", {}, "spoor key create"), ". It is kept until this tab closes."),
    errorMessage && h("p", { class: "notice error", role: "alert" }, errorMessage),
    renderField("Key", input),
    h("div", "row end", getApiKey() && h("button", { type: "button", on: { click: clearKey } }, "Forget my key"), h("button", "primary", "Use this key"))));
    dialog.addEventListener("close", () => {
      pendingPrompt = undefined;
      resolve(dialog.returnValue === "submitted");
    });
  });
}

export async function changeKey() {
  if (await promptForKey()) location.reload();
}
