// Renders errors and expression diagnostics, in the terms of the page.

import { ApiError } from "./api.js";
import { h } from "./dom.js";
import { invalidate } from "./invalidation.js";
import { changeKey } from "./key.js";
import { renderButton } from "./ui.js";

/** Replaces the flags and API fields that the server's messages name by the page's controls. @type {[RegExp, string][]} */
const controlNames = [
  [/^precondition failed: (.*?)(: its ETag is now|, with the ETag) .*/s, "The $1."],
  [/^precondition failed: /, "The "],
  [/add --allow-empty|set allow_empty=true, or --allow-empty,/, "select “Allow an empty list”"],
  [/set column to/, "set “Id column” to"],
  [/set --escape '\\'/, "set “Quotes” to “Escaped with a backslash”"],
  [/(set )?--quote none/, "set “Quotes” to “Ordinary text”"],
  [/load a table of several labels with .*/s, "upload one file for each label"],
  [/^(where|expr) (is|has|must|exceeds) /, "The expression $2 "],
  [/and expr can/, "and the expression can"],
  [/^cooldown requires notify/, "“At most once every” needs a destination to notify"],
  [/^cooldown: /, "At most once every: "],
  [/^notify is the name of a destination.*/s, "The destination is a name that an operator has registered, and never a URL"],
  [/^notify requires entity/, "A rule that notifies must be about a"],
  [/^a rule with notify/, "A rule that notifies"],
  [/start a server with --notify .*/s, "check its spelling, or ask an operator to add it"],
  [/^at: /, "As of: "],
  [/,? or run it in the background: .*/s, ""],
  [/,? or use `spoor aggregate`/, ""],
  [/ \(--max-[^)]*\)/, ""],
];

/** @param {string} message */
const rewriteMessage = (message) => controlNames.reduce((text, [pattern, replacement]) => text.replace(pattern, replacement), message);

/** @param {Diagnostic} diagnostic @param {(expression: string) => unknown} [applySuggestion] Replaces the expression that is being edited. */
export function renderDiagnostic({ field, message, line, before, token, after, suggestion }, applySuggestion) {
  const isInEditor = field === "where" || field === "expr";
  return h("div", "diagnostic",
    h("span", {}, !isInEditor ? "In the message: " : line > 1 && `Line ${line}: `, rewriteMessage(message)),
    h("pre", {}, before, h("mark", {}, token || " "), after),
    suggestion && h("div", "row", h("code", "clamp", suggestion), isInEditor && applySuggestion && renderButton("Use this", () => applySuggestion(suggestion))));
}

/**
 * Renders error, with a button to change the key or retry where that applies.
 * @param {unknown} error @param {{canRetry?: boolean, applySuggestion?: (expression: string) => unknown}} options
 */
export function renderError(error, { canRetry, applySuggestion } = {}) {
  if (!(error instanceof ApiError)) reportError(error);
  const { status, message, diagnostic, isTransient } = error instanceof ApiError ? error : new ApiError(500, String(error));
  return h("div", { class: "notice error", role: "alert" },
    diagnostic ? renderDiagnostic(diagnostic, applySuggestion) : h("span", "detail", rewriteMessage(message)),
    (status === 401 || status === 403) && renderButton(status === 401 ? "Enter a key" : "Use another key", changeKey),
    isTransient && canRetry && renderButton("Try again", () => invalidate("retry")));
}
