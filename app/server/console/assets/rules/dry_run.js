// Dry-runs a draft on one entity, and shows the value of each call.

import { fetchJson } from "../api.js";
import { renderField, renderForm } from "../dialog.js";
import { h } from "../dom.js";
import { formatShortTime } from "../format.js";
import { Region } from "../region.js";
import { buildEntityHref, updateUrlParams } from "../route.js";
import { renderCard, renderEmptyState, renderTable } from "../ui.js";
import { parseJsonField } from "./draft.js";

/** @param {RuleResult} response @param {string} type @param {string} id */
function renderResult({ result, at, explain = [], message, warnings = [] }, type, id) {
  const isScalar = typeof result !== "object" || result === null;
  return [
    ...warnings.map((warning) => h("p", "notice", warning)),
    h("div", "card-body stack",
      h("div", "row", isScalar && h("output", result === true ? "result true" : "result", JSON.stringify(result)),
        h("span", "muted wrap", "for ", h("a", { class: "mono", href: buildEntityHref(type, id) }, id), ` at ${formatShortTime(at)}`)),
      !isScalar && h("output", {}, h("pre", {}, JSON.stringify(result, null, 2))),
      message && h("p", "wrap", h("span", "muted", "An alert would say: "), message)),
    explain.length > 0 && renderTable(["Call", "Value"], explain.map(({ call, value }) => [h("span", "mono wrap", call), h("strong", "mono wrap", JSON.stringify(value))])),
  ];
}

/** @param {import("../route.js").PageContext} context @param {() => Definition} getDefinition @param {(expression: string) => unknown} applySuggestion */
export function createDryRunCard(context, getDefinition, applySuggestion) {
  const { schema, query, signal } = context, region = new Region(signal);
  const [id, at, args] = [["id", "Paste an id"], ["at", "now"], ["args", '{"limit": 5}']].map(([name, placeholder]) =>
    h("input", { name, placeholder, value: query.get(name), autocomplete: "off", spellcheck: "false" }));

  /** If id is blank, uses an example entity from the store. */
  async function run() {
    region.markStale();
    try {
      const draft = getDefinition(), type = draft.entity ?? schema.entity;
      if (!id.value.trim()) {
        /** @type {{examples: Example[]}} */
        const { examples } = await fetchJson({ path: ["examples"] }, signal);
        id.value ||= examples.find((example) => example.type === type)?.id ?? "";
      }
      const entityId = id.value.trim();
      if (!entityId) return region.show(renderEmptyState(`There is no ${type} to suggest`, "Paste an id, and press Try."));
      updateUrlParams(context, { id: entityId, at: at.value, args: args.value, version: "" });
      const json = { ...draft, id: entityId, at: at.value.trim() || undefined, args: parseJsonField("arguments", args.value), explain: true };
      await region.load({ path: ["rules", "try"], json }, (response) => renderResult(response, type, entityId), { dependsOn: ["labels"], applySuggestion });
    } catch (error) {
      if (!signal.aborted) region.showError(error);
    }
  }

  /** An alert's link names the version that raised it, which is evaluated instead of the draft. */
  function runFromUrl() {
    const version = query.get("version"), entityId = id.value;
    if (!version || !entityId || !context.path[1]) return run();
    return region.load({ path: ["rules", context.path[1], "results", entityId], query: { version, at: at.value, explain: true } }, (response) => [
      h("p", "notice", `This is version ${version}, which raised the alert, on the events that are stored now. Try runs the expression above.`), ...renderResult(response, schema.entity, entityId)]);
  }

  return {
    run,
    runFromUrl,
    /** Dims the result of an earlier draft. */
    markStale: () => region.markStale(),
    element: renderCard({ title: "Try", name: "dry-run", note: "nothing is published · Ctrl+Enter in the expression", request: () => region.request },
      renderForm("card-body fields dry-run", run, renderField("Entity", id), renderField("As of", at), renderField("Arguments", args), h("button", {}, "Try")), region.element),
  };
}
