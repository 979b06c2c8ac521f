// The form for a rule's definition, and its unpublished values.

import { parseJson, ApiError } from "../api.js";
import { renderField } from "../dialog.js";
import { h } from "../dom.js";
import { createExpressionEditor } from "../editor.js";
import { renderSelect } from "../ui.js";

/** @typedef {Record<keyof Definition, string>} FormValues */
/** @typedef {{values: FormValues, base?: Rule}} Draft base is the version that the values were edited from. */

/** Parses source as JSON. Returns undefined if it is blank. @param {string} fieldName @param {string} source */
export function parseJsonField(fieldName, source) {
  try {
    return source.trim() ? parseJson(source) : undefined;
  } catch (error) {
    throw new ApiError(400, `The ${fieldName} are not valid JSON: ${/** @type {Error} */ (error).message}`);
  }
}

/** A draft is in sessionStorage, so it survives navigation and reloads in its tab. @param {string} ruleName @returns {Draft | null} */
export const readDraft = (ruleName) => parseJson(sessionStorage.getItem(`draft ${ruleName}`) ?? "null");

/** Deletes the stored draft if draft is undefined. @param {string} ruleName @param {Draft} [draft] */
export const writeDraft = (ruleName, draft) => draft ? sessionStorage.setItem(`draft ${ruleName}`, JSON.stringify(draft)) : sessionStorage.removeItem(`draft ${ruleName}`);

/** @param {Schema} schema @param {Definition} definition @returns {FormValues} */
export const toFormValues = (schema, { expr, entity = schema.entity, params, description = "", notify = "", cooldown = "", message = "" }) =>
  ({ expr, entity, params: params ? JSON.stringify(params) : "", description, notify, cooldown, message });

/** @param {Schema} schema @param {{change: () => unknown, submit: () => unknown}} handlers */
export function createDraftForm(schema, { change, submit }) {
  const editor = createExpressionEditor(schema, { placeholder: 'count("event", "purchase", "-7d", "now") >= 3', change, submit });
  /** @param {"input" | "textarea"} tag @param {string} name @param {string} placeholder */
  const renderInput = (tag, name, placeholder) => h(tag, { name, placeholder, rows: tag === "textarea" && 1, autocomplete: "off", on: { input: change } });
  const inputs = {
    expr: editor.input,
    entity: renderSelect("Entity type", [schema.entity, ...schema.entities].map((type) => [type, type]), schema.entity, change),
    params: Object.assign(renderInput("textarea", "params", '{"limit": {"type": "int", "default": 3}}'), { className: "mono", spellcheck: false }),
    description: renderInput("textarea", "description", "What the rule computes"),
    notify: renderInput("input", "notify", "A destination's name"),
    cooldown: renderInput("input", "cooldown", "10m"),
    message: renderInput("textarea", "message", "Text, with expressions in {{ }}"),
  };
  const names = /** @type {(keyof Definition)[]} */ (Object.keys(inputs));
  const advancedSection = h("details", "disclosure", h("summary", {}, "Parameters and alerts"), h("div", "card-body stack",
    renderField("Parameters, which the expression reads as params.NAME", inputs.params),
    h("div", "fields", renderField("When it turns true, notify", inputs.notify), renderField("At most once every", inputs.cooldown)), renderField("Message", inputs.message)));
  const getValues = () => /** @type {FormValues} */ (Object.fromEntries(names.map((name) => [name, inputs[name].value])));
  return {
    element: [h("div", "card-body stack", h("div", "fields wide", renderField("Description", inputs.description), renderField("About a", inputs.entity)), editor.element), advancedSection],
    getValues,

    /** @param {FormValues} values */
    setValues(values) {
      for (const name of names) inputs[name].value = values[name];
      advancedSection.open ||= Boolean(values.params || values.notify || values.cooldown || values.message);
    },

    /** A textarea converts line endings, so they are not compared. @param {FormValues} values */
    hasValues: (values) => names.every((name) => inputs[name].value === values[name].replace(/\r\n?/g, "\n")),

    /** Throws an ApiError if params is invalid JSON. @returns {Definition} */
    getDefinition() {
      const { expr, entity, params, ...texts } = getValues();
      return { expr, entity: entity === schema.entity ? undefined : entity, params: parseJsonField("parameters", params), ...Object.fromEntries(Object.entries(texts).filter(([, text]) => text)) };
    },
  };
}
