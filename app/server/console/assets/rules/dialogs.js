// The dialogs that publish, roll back and delete a rule. Each applies only to the version that it shows.

import { openActionDialog } from "../actions.js";
import { fetchJson } from "../api.js";
import { renderField } from "../dialog.js";
import { h, setChildren } from "../dom.js";
import { invalidate } from "../invalidation.js";
import { showToast } from "../ui.js";
import { renderPendingChange } from "./diff.js";

/** @param {Rule | undefined} rule */
const getETag = (rule) => rule ? `"${rule.version}"` : null;

/** @param {string} verb @param {Rule} rule */
const showLiveVersion = (verb, rule) => showToast([`${verb} ${rule.name}: version ${rule.version} is live.`, ...(rule.warnings ?? []).map((warning) => `Warning: ${warning}.`)].join(" "));

/** Reloads the page behind the dialog after a conflict. @param {import("../api.js").ApiError} error */
function renderConflict(error) {
  if (error.status !== 412) return null;
  invalidate("rules");
  return h("p", { class: "notice error", role: "alert" }, "Someone else has changed this rule, so nothing was done. Close this dialog, and review its history.");
}

/**
 * @param {Definition} definition @param {Rule | undefined} base The version that definition was edited from.
 * @param {Rule[]} rules The live rules. @param {(rule: Rule) => unknown} onPublished
 */
export function openPublishDialog(definition, base, rules, onPublished) {
  const expectedRules = new Map([...rules, ...base ? [base] : []].map((rule) => [rule.name, rule])), preview = h("div", "stack");
  const nameInput = h("input", { name: "rule", value: base?.name, required: true, autocomplete: "off", pattern: "\\s*[A-Za-z0-9][\\w.\\-]{0,63}\\s*",
    title: "Up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit.", on: { input: drawPreview } });
  const getName = () => nameInput.value.trim();

  function drawPreview() {
    const replaced = expectedRules.get(getName());
    setChildren(preview, replaced && h("p", replaced.name === base?.name ? "muted" : "notice", `This replaces version ${replaced.version} of ${replaced.name}:`), renderPendingChange(replaced, definition));
  }

  drawPreview();
  openActionDialog({
    title: "Publish this rule", submitLabel: "Publish",
    getRequest: () => ({ method: "PUT", path: ["rules", getName() || "NAME"], json: definition, etag: getETag(expectedRules.get(getName())), invalidates: "rules" }),
    onSuccess(rule) {
      showLiveVersion("Published", rule);
      onPublished(rule);
    },
    async onError(error) {
      if (error.status !== 412) return null;
      invalidate("rules");
      /** @type {{rules: Rule[]} | undefined} */
      const current = await fetchJson({ path: ["rules"] }).catch(() => undefined); // the default notice then reports the conflict
      if (!current) return null;
      const live = current.rules.find((rule) => rule.name === getName());
      if (live) expectedRules.set(live.name, live);
      else expectedRules.delete(getName());
      drawPreview();
      return h("p", { class: "notice error", role: "alert" }, live ?
        `Someone else has made version ${live.version} live, so yours was not published. Review the changes above, and publish again to replace it.` :
        "Someone else has deleted this rule, so yours was not published. Publish again to recreate it.");
    },
  }, renderField("Name", nameInput), preview, h("p", "muted", "Every server uses it within 2 seconds. Earlier versions are kept, to roll back to."));
}

/** @param {Rule} live @param {Rule} target */
export const openRollbackDialog = (live, target) => openActionDialog({
  title: `Make version ${target.version} live?`, submitLabel: "Roll back", onSuccess: (rule) => showLiveVersion("Rolled back", rule), onError: renderConflict,
  getRequest: () => ({ path: ["rules", live.name, "rollback"], json: { version: target.version }, etag: getETag(live), invalidates: "rules" }),
}, h("p", "muted", `This replaces version ${live.version}:`), renderPendingChange(live, target));

/** @param {Rule} live @param {() => unknown} onDeleted */
export const openDeleteDialog = (live, onDeleted) => openActionDialog({
  title: "Delete this rule?", submitLabel: "Delete", onSuccess: onDeleted, onError: renderConflict,
  getRequest: () => ({ method: "DELETE", path: ["rules", live.name], etag: getETag(live), invalidates: "rules" }),
}, h("p", {}, "Programs that call ", h("strong", {}, live.name), " will get an error", live.notify && `, and its alerts to ${live.notify} will stop`, "."));
