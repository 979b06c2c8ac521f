// Shows every difference between two definitions of a rule.

import { h } from "../dom.js";
import { formatValue } from "../format.js";

/** @type {[keyof Definition, string][]} */
const fields = [["expr", "Expression"], ["entity", "About a"], ["params", "Parameters"], ["notify", "Notify"], ["cooldown", "At most once every"], ["message", "Message"], ["description", "Description"]];

/** Marks what lies between the common first and last words of two texts. @param {string} before @param {string} after */
function renderTextDiff(before, after) {
  const [oldWords, newWords] = [before, after].map((text) => text.match(/\w+|[^]/gu) ?? []), maxCommon = Math.min(oldWords.length, newWords.length);
  let [prefixLength, suffixLength] = [0, 0];
  while (prefixLength < maxCommon && oldWords[prefixLength] === newWords[prefixLength]) prefixLength++;
  while (prefixLength + suffixLength < maxCommon && oldWords.at(-1 - suffixLength) === newWords.at(-1 - suffixLength)) suffixLength++;
  const [removed, added] = [oldWords, newWords].map((words) => words.slice(prefixLength, words.length - suffixLength).join(""));
  return [oldWords.slice(0, prefixLength).join(""), removed && h("del", {}, removed), added && h("ins", {}, added), oldWords.slice(oldWords.length - suffixLength).join("")];
}

/** @param {Definition | undefined} before Undefined for a new rule. @param {Definition} after */
export function renderRuleDiff(before, after) {
  const rows = fields.flatMap(([name, label]) => {
    const [oldText, newText] = [before, after].map((definition) => formatValue(definition?.[name] ?? ""));
    return oldText === newText ? [] : [h("dt", {}, label), h("dd", "mono", before ? renderTextDiff(oldText, newText) : newText)];
  });
  return rows.length ? h("dl", "diff", rows) : h("p", "muted", "No difference.");
}

/** Renders the diff of a pending change, with a warning if it turns alerts off. @param {Definition | undefined} live @param {Definition} next */
export const renderPendingChange = (live, next) => [
  renderRuleDiff(live, next), live?.notify && !next.notify && h("p", "notice", `This turns off the rule's alerts to ${live.notify}.`),
];
