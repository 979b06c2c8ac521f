// An expression editor that autocompletes functions, dimensions, values, labels and times.

import { fetchJson } from "./api.js";
import { setChildren, h } from "./dom.js";
import { formatCount, formatValue } from "./format.js";

/** @typedef {{insert: string, label: string, note: string}} Completion */

/** Each function's parameters. */
const functions = Object.entries({
  "dimension, value, from, to": ["seen", "days", "count", "first_seen", "last_seen", "visitors"],
  "dimension, from, to": ["distinct", "top", "values", "latest", "sum", "min", "max", "mean", "others"],
  "lat, lon, metres, from, to": ["near"],
  "steps, within, from, to": ["funnel"],
  "timeout, from, to": ["sessions"],
  "from, to": ["speed"],
  name: ["label"],
  trait: ["trait"],
}).flatMap(([parameters, names]) => names.map((name) => [name, parameters]));

/** Splits CEL into strings (the last may be unterminated), words, && and ||, and single characters. @param {string} source */
export const tokenize = (source) => [...source.matchAll(/"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|\/\/[^\n]*|[\w.]+|&&|\|\||\S/gsu)];

/** Returns the partial token at the end of before, and the function parameter that it is an argument for. @param {string} before */
function parseCursorContext(before) {
  const tokenList = tokenize(before), last = tokenList.at(-1);
  const partialToken = last && last.index + last[0].length === before.length && /^(\w+|"([^"\\]|\\.)*)$/s.test(last[0]) ? /** @type {RegExpExecArray} */ (tokenList.pop())[0] : "";
  /** @type {{name: string, bracket: string, commas: number, dimension: string, keyed: boolean}[]} */
  const stack = [];
  tokenList.forEach(([token], i) => {
    const inner = stack.at(-1), previous = tokenList[i - 1]?.[0] ?? "";
    if ("([{".includes(token)) stack.push({ name: previous, bracket: token, commas: 0, dimension: token === "[" && inner?.dimension || "", keyed: false });
    else if (")]}".includes(token)) stack.pop();
    else if (inner && token === ":") Object.assign(inner, { dimension: previous.slice(1, -1), keyed: true });
    else if (inner && token === ",") {
      if (inner.bracket === "(" && !inner.commas) Object.assign(inner, previous === "}" ? { commas: 1 } : { dimension: previous.slice(1, -1) });
      Object.assign(inner, { commas: inner.commas + 1, keyed: false });
    }
  });
  const inner = stack.at(-1);
  const parameter = inner?.bracket === "{" ? inner.keyed ? "value" : "dimension" : inner?.bracket === "[" ? inner.dimension && "value" :
    functions.find(([name]) => name === inner?.name)?.[1].split(", ")[inner?.commas ?? 0];
  return { partialToken, parameter, dimension: inner?.dimension ?? "", atArgumentStart: partialToken !== "" || /[(,:[{]\s*$/.test(before) };
}

/** @param {string} value @param {string} note @returns {Completion} */
const makeLiteralCompletion = (value, note) => ({ insert: JSON.stringify(value), label: value, note });

/** @param {Schema} schema @param {ReturnType<typeof parseCursorContext>} cursorContext @returns {Promise<Completion[]>} */
async function fetchCompletions(schema, { partialToken, parameter, dimension, atArgumentStart }) {
  const prefix = partialToken.replace(/^"/, "");
  if (parameter && atArgumentStart) {
    if (parameter === "dimension") return [...schema.indexed, ...schema.entities].filter((name) => !name.includes("+")).map((name) => makeLiteralCompletion(name, "dimension"));
    if (parameter === "from" || parameter === "to") return ["-1d", "-7d", "-30d", "-90d", "now"].map((time) => makeLiteralCompletion(time, parameter));
    if (parameter === "name") return (await fetchJson({ path: ["labels"] })).labels.map((/** @type {Label} */ label) => makeLiteralCompletion(label.name, formatCount(label.count)));
    if (parameter === "trait") return (await fetchJson({ path: ["traits"], query: { limit: "0" } })).traits.map((/** @type {Trait} */ trait) => makeLiteralCompletion(trait.name, trait.kind));
    if (parameter !== "value" || !schema.indexed.includes(dimension)) return [];
    return (await fetchJson({ path: ["dimensions", dimension], query: { contains: prefix } })).values.map((/** @type {ValueCount} */ valueCount) => makeLiteralCompletion(formatValue(valueCount.value), formatCount(valueCount.count)));
  }
  return /^[a-z]/.test(partialToken) ? functions.filter(([name]) => name.startsWith(partialToken)).map(([name, parameters]) => ({ insert: `${name}(`, label: name, note: parameters })) : [];
}

/**
 * @param {Schema} schema
 * @param {{placeholder: string, change: () => unknown, submit: () => unknown}} options submit is for Ctrl+Enter.
 */
export function createExpressionEditor(schema, { placeholder, change, submit }) {
  const list = h("div", { class: "completions", id: "completions", role: "listbox", "aria-label": "Completions", hidden: true });
  /** @type {Completion[]} */
  let completions = [];
  let [selectedIndex, start, latestRequestId] = [0, 0, 0];

  /** @param {Completion[]} items */
  function showCompletions(items, index = 0) {
    [completions, selectedIndex, list.hidden] = [items, index, items.length === 0];
    setChildren(list, completions.map((completion, i) => h("div", { id: `completion-${i}`, role: "option", "aria-selected": String(i === selectedIndex), on: { mousedown(event) {
      event.preventDefault();
      accept(completion);
    } } }, h("span", "mono clip", completion.label), h("span", "muted", completion.note))));
    if (completions.length) input.setAttribute("aria-activedescendant", `completion-${selectedIndex}`);
    else input.removeAttribute("aria-activedescendant");
  }

  function dismiss() {
    latestRequestId++;
    showCompletions([]);
  }

  async function complete() {
    dismiss(); // prevents accepting a stale completion while the request is pending
    const requestId = latestRequestId, cursor = parseCursorContext(input.value.slice(0, input.selectionStart)), prefix = cursor.partialToken.replace(/^"/, "").toLowerCase();
    const candidates = await fetchCompletions(schema, cursor).catch(() => []); // completions are optional
    if (requestId !== latestRequestId) return;
    start = input.selectionStart - cursor.partialToken.length;
    showCompletions(candidates.filter((completion) => completion.label.toLowerCase().includes(prefix)).slice(0, 10));
  }

  /** @param {Completion} completion */
  function accept(completion) {
    const closed = input.value[start] === '"' && start < input.selectionStart && /^[\w.:-]*"/.exec(input.value.slice(input.selectionStart));
    input.setRangeText(completion.insert, start, input.selectionStart + (closed ? closed[0].length : 0), "end");
    change();
    complete();
  }

  /** @type {HTMLTextAreaElement} */
  const input = h("textarea", { class: "mono", name: "expression", placeholder, rows: 2, spellcheck: "false", autocapitalize: "off",
    "aria-label": "Expression", "aria-autocomplete": "list", "aria-controls": "completions", on: {
      input() {
        change();
        complete();
      },
      blur: dismiss,
      click: dismiss,
      keydown(event) {
        const step = { ArrowDown: 1, ArrowUp: completions.length - 1 }[event.key];
        if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit();
        else if (completions.length && step !== undefined) showCompletions(completions, (selectedIndex + step) % completions.length);
        else if (completions.length && (event.key === "Enter" || event.key === "Tab" && !event.shiftKey)) accept(completions[selectedIndex]);
        else return dismiss();
        event.preventDefault();
      },
    } });
  return { input, element: h("div", "editor", input, list) };
}
