// All page state is in the URL fragment, so any view can be shared.

import { selectHistoryEntry } from "./history_entry.js";

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */
/** @typedef {{schema: Schema, path: string[], query: URLSearchParams, signal: AbortSignal, isRevisit: boolean}} PageContext The input of a page renderer. isRevisit is set after Back, Forward or a reload. */

/** Joins a path and the parameters that are not empty. @param {string[]} path @param {Query} query */
export function buildPath(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value).map(([name, value]) => `${encodeURIComponent(name)}=${encodeURIComponent(String(value).toWellFormed())}`);
  return path.map((part) => encodeURIComponent(part.toWellFormed()).replaceAll("%3A", ":")).join("/") + (pairs.length ? `?${pairs.join("&")}` : "");
}

/** Every link starts with #/, so none can execute a script or navigate off the console. @param {string[]} path @param {Query} [query] */
export const buildHref = (path, query) => `#/${buildPath(path, query)}`;

/** @param {string} type @param {string} id @param {Query} [query] */
export const buildEntityHref = (type, id, query) => buildHref(["entities", type, id], query);

/** Throws a URIError if the fragment has invalid percent-encoding. */
export function parseLocation() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").filter(Boolean).map(decodeURIComponent), query: new URLSearchParams(query.join("?")) };
}

/**
 * Applies changes to the URL's parameters without re-rendering the page.
 * @param {PageContext} context @param {Record<string, string>} changes @param {"pushState" | "replaceState"} historyMethod
 */
export function updateUrlParams(context, changes, historyMethod = "replaceState") {
  if (context.signal.aborted) return;
  for (const [name, value] of Object.entries(changes)) context.query.set(name, value);
  const next = buildHref(context.path, Object.fromEntries(context.query));
  if (next === (location.hash || buildHref([]))) return;
  history[historyMethod](historyMethod === "replaceState" ? history.state : null, "", next);
  selectHistoryEntry();
}

/** Throws a URIError unless the parameter is absent or valid. @template T @param {URLSearchParams} query @param {string} name @param {T} fallback @param {(value: any) => boolean} isValid @returns {T} */
export function readJsonParam(query, name, fallback, isValid) {
  try {
    const text = query.get(name), value = text ? JSON.parse(text) : fallback;
    if (isValid(value)) return value;
  } catch {
    // Invalid JSON gets the same error.
  }
  throw new URIError(`the parameter ${name} is invalid`);
}
