// The rules page: edit, dry run, publish and roll back.

import { runWithErrorDialog } from "../actions.js";
import { setChildren, setChildrenKeepingFocus, h, renderIcon } from "../dom.js";
import { Region } from "../region.js";
import { buildHref, updateUrlParams } from "../route.js";
import { renderButton, renderCard, renderEmptyState, renderTable, showToast, renderTime, debounce } from "../ui.js";
import { renderAlertsCard } from "./alerts.js";
import { openDeleteDialog, openPublishDialog, openRollbackDialog } from "./dialogs.js";
import { renderRuleDiff } from "./diff.js";
import { createDraftForm, readDraft, toFormValues, writeDraft } from "./draft.js";
import { createDryRunCard } from "./dry_run.js";

const maxListedVersions = 100;

/** Returns a default expression that is valid for schema. @param {Schema} schema @param {string} type */
const getDefaultExpression = (schema, type) => type === schema.entity && schema.entities.includes("wifi") ? 'others("wifi", "-7d", "now") >= 3' : "count() >= 10";

/** @param {RuleRecord} record */
function renderHistory(record) {
  const versions = new Map(record.history.map((rule) => [rule.version, rule]));
  return [renderTable(["Version", "Published", "Changes", "#"], record.history.toSorted((a, b) => b.version - a.version).map((rule) => {
    const replaced = versions.get(rule.replaces ?? 0);
    return [rule.version, renderTime(rule.published), [replaced && replaced.version !== rule.version - 1 && h("span", "muted", `From version ${replaced.version}:`), renderRuleDiff(replaced, rule)],
      rule.version === record.version ? h("span", "badge", "live") : renderButton("Make live", () => openRollbackDialog(record, rule), "plain")];
  })), record.history.length === maxListedVersions && h("p", "card-body muted", `Only the latest ${maxListedVersions} versions are listed.`)];
}

/** @param {import("../route.js").PageContext} context */
export function renderRulesPage(context) {
  const { schema, query, signal } = context, name = context.path[1] ?? "", type = query.get("type") || schema.entity;
  const [list, history] = [new Region(signal), new Region(signal)];
  const [editorColumn, state, discard, conflict, tools] = [h("div", "column"), h("span"), h("span", "slot"), history.createSlot("slot"), history.createSlot("slot")];
  const syncUrlDebounced = debounce(syncUrl), form = createDraftForm(schema, { submit: () => void dryRun.run(), change: handleEdit });
  const dryRun = createDryRunCard(context, form.getDefinition, (expr) => {
    form.setValues({ ...form.getValues(), expr });
    handleEdit();
    dryRun.run();
  });
  /** The version that the form was edited from. @type {Rule | undefined} */
  let base;
  /** @type {Rule | undefined} */
  let live;
  /** @type {Rule[]} */
  let rules = [];

  const getBaseValues = () => toFormValues(schema, base ?? { expr: getDefaultExpression(schema, type), entity: type });
  const isEdited = () => !form.hasValues(getBaseValues());

  /** A draft's expression is in the URL too, so that it can be shared. */
  function syncUrl() {
    const { expr, entity } = form.getValues();
    updateUrlParams(context, { expr: expr === getBaseValues().expr ? "" : expr, type: entity === schema.entity ? "" : entity });
  }

  function saveDraft() {
    writeDraft(name, isEdited() ? { values: form.getValues(), base } : undefined);
    setChildren(state, live ? `version ${live.version} is live${isEdited() ? " · this draft is not published" : ""}` : "not published");
    setChildrenKeepingFocus(discard, isEdited() && renderButton("Discard draft", () => resetForm(live), "plain"));
    setChildren(conflict, live && base && live.version !== base.version && h("div", { class: "notice stack", role: "status" },
      `Your draft is from version ${base.version}, and version ${live.version} has since been made live, with these changes:`, renderRuleDiff(base, live)));
  }

  function handleEdit() {
    dryRun.markStale();
    saveDraft();
    syncUrlDebounced();
  }

  /** @param {Rule | undefined} rule */
  function resetForm(rule) {
    base = rule;
    form.setValues(getBaseValues());
    saveDraft();
    syncUrl();
    dryRun.run();
  }

  /** Fills the form from the tab's draft, a shared link and the live version. */
  function initializeForm() {
    const draft = readDraft(name);
    base = draft?.base ?? live;
    const values = draft?.values ?? getBaseValues();
    // After Back or a reload, the URL can be older than the draft.
    form.setValues(draft && context.isRevisit ? values : { ...values, expr: query.get("expr") || values.expr, entity: name ? values.entity : type });
    editorColumn.hidden = false;
    saveDraft();
    dryRun.runFromUrl();
  }

  const publish = () => runWithErrorDialog(async () => openPublishDialog(form.getDefinition(), base, rules, (rule) => {
    writeDraft(name);
    if (signal.aborted) return;
    if (rule.name === name) return resetForm(live = rule);
    updateUrlParams(context, { expr: "" });
    location.hash = buildHref(["rules", rule.name], { id: query.get("id") });
  }));

  function handleDeleted() {
    writeDraft(name);
    showToast(`Deleted ${name}.`);
    if (!signal.aborted) location.hash = buildHref(["rules"]);
  }

  /** @param {RuleRecord} record */
  function drawRule(record) {
    const { history: versions, ...rule } = record, previous = versions.find(({ version }) => version === rule.replaces);
    live = rule;
    if (editorColumn.hidden) initializeForm();
    else if (!isEdited() && base?.version !== live.version) resetForm(live);
    else saveDraft();
    setChildrenKeepingFocus(tools, renderButton("Delete", () => openDeleteDialog(rule, handleDeleted), "plain"),
      previous && renderButton(`Roll back to version ${previous.version}`, () => openRollbackDialog(rule, previous)));
    return renderHistory(record);
  }

  /** Keeps a draft editable after its rule has been deleted. */
  function drawMissingRule() {
    live = undefined;
    if (!readDraft(name)) editorColumn.hidden = true;
    else if (editorColumn.hidden) initializeForm();
    else saveDraft();
    return renderEmptyState("There is no such rule", "Pick one from the list, or start a new one.");
  }

  /** @param {Rule} rule */
  const renderListItem = (rule) => h("a", { class: "item rule-item", "aria-current": rule.name === name && "page",
    href: buildHref(["rules", rule.name], (rule.entity ?? schema.entity) === type ? { id: query.get("id") } : {}) },
  h("span", "row tight between", h("strong", "clip", rule.name), h("span", "muted", rule.notify && "alerts · ", `v${rule.version}`)), h("span", "muted clamp", rule.description || rule.expr));

  setChildren(editorColumn, renderCard({ title: name || "New rule", name: "rule", note: state, tools: [discard, tools, renderButton("Publish", publish, "primary")] }, conflict, form.element), dryRun.element);
  editorColumn.hidden = true;
  list.load({ path: ["rules"] }, (response) => {
    rules = response.rules;
    return rules.length ? rules.map(renderListItem) : renderEmptyState("No rules yet", "Write one, try it, and publish it.");
  }, { dependsOn: ["rules", "focus"] });
  if (name) history.load({ path: ["rules", name] }, drawRule, { dependsOn: ["rules", "focus"], onError: (error) => error.status === 404 && drawMissingRule() });
  else initializeForm();
  return h("div", "columns aside",
    h("div", "column", editorColumn, name && renderCard({ title: "History", name: "history", request: () => history.request }, history.element), renderAlertsCard(context, name)),
    renderCard({ title: "Rules", name: "rules", tools: h("a", { class: "button", href: buildHref(["rules"]) }, renderIcon("plus"), "New"), request: () => list.request }, list.element));
}
