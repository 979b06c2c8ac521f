// Sends requests to the public API, and formats them as curl commands.

import { formatDuration } from "./format.js";
import { invalidateAllTabs } from "./invalidation.js";
import { promptForKey, getApiKey } from "./key.js";
import { buildPath } from "./route.js";

/**
 * @typedef {object} Request
 * @property {string[]} path Path segments after /v1/.
 * @property {import("./route.js").Query} [query]
 * @property {string} [method] By default POST if there is a body, and else GET.
 * @property {unknown} [json]
 * @property {File} [file]
 * @property {string} [fileType] The media type of file.
 * @property {string} [accept]
 * @property {string | null} [etag] The ETag that the resource must have, or null if it must not exist.
 * @property {import("./invalidation.js").Topic} [invalidates] What the request changes.
 * @property {number} [timeoutMs] By default, slightly more than the server's query timeout.
 */

/** A non-2xx response. status is 0 for a network error or a timeout. */
export class ApiError extends Error {
  /** @param {number} status @param {string} detail @param {Diagnostic} [diagnostic] */
  constructor(status, detail, diagnostic) {
    super(detail);
    this.status = status;
    this.diagnostic = diagnostic;
    this.isTransient = status === 0 || status === 408 || status === 429 || status >= 500;
  }
}

/** The timeout of uploads, downloads and replays, which the server does not limit. */
export const transferTimeoutMs = 30 * 60_000;
let defaultTimeoutMs = 25_000;

/** The margin lets the server's own, more specific error arrive first. @param {number} seconds */
export const setQueryTimeout = (seconds) => defaultTimeoutMs = 1000 * (seconds + 5);

/**
 * The URL is relative to the page, so the console works under a proxy's path prefix.
 * A browser would resolve the ids . and .. as directories, so they get a leading space, which the server trims from ids.
 * @param {Request} request
 */
export const buildUrl = ({ path, query }) => new URL(`v1/${buildPath(path.map((part) => part.replace(/^\.\.?$/, " $&")), query)}`, location.href).href;

/** @param {Request} request */
function buildFetchOptions({ method, json, file, fileType, accept, etag }) {
  const body = file ?? (json === undefined ? undefined : JSON.stringify(json));
  /** @type {Record<string, string>} */
  const headers = {};
  if (body) headers["Content-Type"] = fileType ?? "application/json";
  if (accept) headers.Accept = accept;
  if (etag !== undefined) headers[etag ? "If-Match" : "If-None-Match"] = etag ?? "*";
  return { method: method ?? (body ? "POST" : "GET"), headers, body };
}

/** Explains why fetch, or the read of its body, failed. @param {Request} request @param {number} expiredTimeoutMs 0 unless the request timed out. */
async function describeNetworkError({ file, invalidates }, expiredTimeoutMs) {
  if (file && !await file.slice(0, 1).arrayBuffer().catch(() => null)) return `${file.name} has changed since it was chosen. Choose it again.`;
  return [expiredTimeoutMs ? `The server did not respond within ${formatDuration(expiredTimeoutMs / 1000)}.` : "The server cannot be reached, or the connection was lost.",
    ...invalidates ? ["The change may still have been applied."] : []].join(" ");
}

/**
 * Sends request, and reads its body within the timeout. On status 401, prompts for an API key and retries.
 * @template Body
 * @param {Request} request @param {(response: Response) => Promise<Body>} readBody @param {AbortSignal} [signal]
 */
export async function sendRequest(request, readBody, signal) {
  for (;;) {
    const key = getApiKey(), options = buildFetchOptions(request), timeoutMs = request.timeoutMs ?? defaultTimeoutMs, timeout = AbortSignal.timeout(timeoutMs);
    if (key) options.headers.Authorization = `Bearer ${key}`;
    let response;
    try {
      // no-store keeps personal data out of the browser's disk cache.
      response = await fetch(buildUrl(request), { ...options, cache: "no-store", signal: AbortSignal.any(signal ? [signal, timeout] : [timeout]) });
      if (response.ok) return { headers: response.headers, body: await readBody(response) };
    } catch (error) {
      throw signal?.aborted ? error : new ApiError(0, await describeNetworkError(request, timeout.aborted ? timeoutMs : 0));
    } finally {
      // A change with no response, or one that failed on the server, may have been applied.
      if (request.invalidates && (!response || response.ok || response.status >= 500)) invalidateAllTabs(request.invalidates);
    }
    const problem = await response.json().catch(() => ({}));
    if (response.status !== 401 || key === getApiKey() && !await promptForKey(key ? "The server rejected the API key: it is unknown or revoked." : "")) {
      throw new ApiError(response.status, problem.detail ?? `The server returned status ${response.status}.`, problem.diagnostic);
    }
  }
}

/** Parses json, preserving integers that a double would round. @param {string} json @returns {any} */
export function parseJson(json) {
  /** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
  const reviver = (_, value, context) => typeof value === "number" && Math.abs(value) >= 2 ** 53 && context?.source && JSON.rawJSON?.(context.source) || value;
  return JSON.parse(json, /(?<![.\d])\d{16}/.test(json) ? reviver : undefined);
}

/** @param {Request} request @param {AbortSignal} [signal] */
export const fetchText = async (request, signal) => (await sendRequest(request, (response) => response.text(), signal)).body;

/** @param {Request} request @param {AbortSignal} [signal] @returns {Promise<any>} */
export const fetchJson = async (request, signal) => parseJson(await fetchText(request, signal));

/** In single quotes, a POSIX shell interprets only the closing quote. @param {string} word */
const quoteShellWord = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** Returns the curl command for request. It references $SPOOR_API_KEY and never contains the key. @param {Request} request */
export function buildCurlCommand(request) {
  const { method, headers, body } = buildFetchOptions(request);
  return [
    `curl ${method === (body ? "POST" : "GET") ? "" : `-X ${method} `}${quoteShellWord(buildUrl(request))}`,
    ...getApiKey() ? ['-H "Authorization: Bearer $SPOOR_API_KEY"'] : [],
    ...Object.entries(headers).map(([name, value]) => `-H ${quoteShellWord(`${name}: ${value}`)}`),
    ...body ? [typeof body === "string" ? `-d ${quoteShellWord(body)}` : `--data-binary ${quoteShellWord(`@./${body.name}`)}`] : [],
  ].join(" \\\n  ");
}
