// The expression is the only state. The builder parses it into clauses joined by &&, and serializes them back.

import { parseJson } from "../api.js";
import { tokenize } from "../editor.js";
import { formatValue } from "../format.js";

/** @typedef {{kind: "seen", negated: boolean, dimension: string, values: string[], from: string, days: number}} Seen days is the minimum number of matching days. */
/** @typedef {{kind: "measure", name: string, subject: unknown[], from: string, operator: string, threshold: number}} Measure subject is the call's arguments before its window. */
/** @typedef {{kind: "trait", name: string, operator: string, values: (Value | null)[]}} TraitClause Several values are alternatives, with the operator ==. */
/** @typedef {Seen | Measure | TraitClause | {kind: "label", negated: boolean, name: string} | {kind: "typed", source: string}} Clause */

/** @type {[string, string][]} */
export const operatorOptions = [["==", "is"], ["!=", "is not"], [">=", "≥"], [">", ">"], ["<=", "≤"], ["<", "<"]];
export const numericFunctions = ["sum", "mean", "min", "max"];

/** Returns the operands of the top-level &&, or source in parentheses if it has a lower-precedence operator. @param {string} source */
function splitConjuncts(source) {
  const parts = [];
  let [depth, start] = [0, 0];
  for (const { 0: token, index } of tokenize(source)) {
    depth += Number("([{".includes(token)) - Number(")]}".includes(token));
    if (token.startsWith("//")) return [`(${source}\n)`];
    if (depth === 0 && (token === "||" || token === "?")) return [`(${source.trim()})`];
    if (depth !== 0 || token !== "&&") continue;
    parts.push(source.slice(start, index).trim());
    start = index + 2;
  }
  return [...parts, source.slice(start).trim()].filter((part) => part && part !== "true");
}

/** @param {string} source @returns {unknown[]} Empty unless source contains only literals. */
function parseLiterals(source) {
  try {
    return parseJson(`[${source}]`);
  } catch {
    return [];
  }
}

/** Returns typed text as a number or a boolean, if that loses nothing. @param {string} text @returns {Value} */
export const parseTraitValue = (text) => text === "true" || text === "false" ? text === "true" : Math.abs(Number(text)) < 2 ** 53 && String(Number(text)) === text ? Number(text) : text;

/** @param {string} source @returns {Measure | TraitClause | undefined} */
function readComparison(source) {
  const [, name, inner = "", operator, operand = ""] = /^(count|sum|mean|min|max|trait)\((.*?)\)\s*(==|!=|>=|<=|>|<|in)\s*(.*)$/s.exec(source) ?? [];
  const args = parseLiterals(inner), operands = parseLiterals(operand), [right] = operands;
  if (!args.length || operands.length !== 1 || (operator === "in") !== Array.isArray(right)) return undefined;
  if (name === "trait") {
    const values = /** @type {(Value | null)[]} */ ([right].flat()), isValid = args.length === 1 && values.length > 0 && values.every((value) => !(value instanceof Object));
    return isValid && typeof args[0] === "string" ? { kind: "trait", name: args[0], operator: operator === "in" ? "==" : operator, values } : undefined;
  }
  const hasWindow = args.length > 2 && args.at(-1) === "now", subject = hasWindow ? args.slice(0, -2) : args, from = hasWindow ? args.at(-2) : "";
  const isDimension = typeof subject[0] === "string" && !/^([-+\d]|now|$)/.test(subject[0]);
  const isValid = name === "count" ? isDimension ? subject.length === 2 : JSON.stringify(subject) === "[{}]" : isDimension && subject.length === 1;
  return isValid && typeof right === "number" && typeof from === "string" && hasWindow === Boolean(from) ? { kind: "measure", name, subject, from, operator, threshold: right } : undefined;
}

/** @param {string} source @returns {Clause} */
function readClause(source) {
  const comparison = readComparison(source);
  if (comparison) return comparison;
  const [, not, name, inner = "", minDays] = /^(!?)(seen|days|label)\((.*)\)(?:\s*>=\s*([1-9]\d{0,3}))?$/s.exec(source) ?? [];
  const args = parseLiterals(inner), [dimension, valueArgument, from = "", to] = args, values = [valueArgument].flat();
  if (typeof dimension !== "string" || (name === "days") !== Boolean(minDays) || not && minDays) return { kind: "typed", source };
  if (name === "label" && args.length === 1) return { kind: "label", negated: Boolean(not), name: dimension };
  const hasLiteralValues = name !== "label" && values.length > 0 && values.every((value) => typeof value === "string" || typeof value === "number");
  if (!hasLiteralValues || typeof from !== "string" || args.length !== 2 && (args.length !== 4 || to !== "now" || !from)) return { kind: "typed", source };
  return { kind: "seen", negated: Boolean(not), dimension, values: values.map(formatValue), from, days: Number(minDays ?? 1) };
}

/** @param {string} source */
export const readClauses = (source) => splitConjuncts(source).map(readClause);

/** @param {Clause} clause */
function writeClause(clause) {
  if (clause.kind === "typed") return clause.source;
  const quote = (/** @type {unknown} */ value) => JSON.stringify(value);
  if (clause.kind === "measure") return `${clause.name}(${[...clause.subject, ...clause.from ? [clause.from, "now"] : []].map(quote).join(", ")}) ${clause.operator} ${clause.threshold}`;
  if (clause.kind === "trait") {
    // An integer above 2^53 is quoted, since it may not fit in a CEL literal.
    const literals = clause.values.map((value) => quote(value instanceof Object ? formatValue(value) : value));
    return `trait(${quote(clause.name)}) ${literals.length > 1 ? `in [${literals.join(", ")}]` : `${clause.operator} ${literals[0]}`}`;
  }
  const not = clause.negated ? "!" : "";
  if (clause.kind === "label") return `${not}label(${quote(clause.name)})`;
  const values = clause.values.map(quote).join(", ");
  const args = [quote(clause.dimension), clause.values.length > 1 ? `[${values}]` : values, ...clause.from ? [quote(clause.from), '"now"'] : []].join(", ");
  return clause.days > 1 ? `days(${args}) >= ${clause.days}` : `${not}seen(${args})`;
}

/** @param {Clause[]} clauses */
export const writeClauses = (clauses) => clauses.filter((clause) => clause.kind !== "seen" || clause.values.length).map(writeClause).join(" && ");

/** Adds value to the existing clause for dimension, or appends a new clause. @param {string} source @param {string} dimension @param {string} value */
export function addValue(source, dimension, value) {
  const clauses = readClauses(source), existing = clauses.findLast((clause) => clause.kind === "seen" && clause.dimension === dimension && !clause.negated);
  if (existing?.kind === "seen") existing.values = [...new Set([...existing.values, value])];
  else clauses.push({ kind: "seen", negated: false, dimension, values: [value], from: "", days: 1 });
  return writeClauses(clauses);
}

/** Like addValue, for a comparison of a trait. @param {string} source @param {string} name @param {string} operator @param {Value | null} value */
export function addTraitValue(source, name, operator, value) {
  const clauses = readClauses(source), existing = clauses.findLast((clause) => clause.kind === "trait" && clause.name === name && clause.operator === "==");
  if (existing?.kind === "trait" && operator === "==") existing.values = [...new Set([...existing.values, value])];
  else clauses.push({ kind: "trait", name, operator, values: [value] });
  return writeClauses(clauses);
}

/** @param {string} source @param {Clause} clause */
export const addClause = (source, clause) => writeClauses([...readClauses(source).filter((other) => writeClause(other) !== writeClause(clause)), clause]);
