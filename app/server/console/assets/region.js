// The one way to load data into a page.

import { ApiError, buildUrl, fetchJson, fetchText, parseJson } from "./api.js";
import { h, setChildren, setChildrenKeepingFocus } from "./dom.js";
import { renderError } from "./errors.js";
import { getHistoryEntry } from "./history_entry.js";
import { subscribe } from "./invalidation.js";
import { renderButton } from "./ui.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./api.js").Request} Request */
/**
 * @typedef {"loading" | "stale" | "ready" | "empty" | "refused" | "failed"} State
 * loading has no content yet, and stale has that of an earlier request, dimmed. refused is a 4xx response; failed may succeed on a retry.
 */
/**
 * @typedef {object} LoadOptions
 * @property {import("./invalidation.js").Topic[]} [dependsOn] The topics that reload the request.
 * @property {(error: ApiError) => Child} [onError] May return content to show instead of the default error notice.
 * @property {(expression: string) => unknown} [applySuggestion] Applies the correction of an expression error.
 * @property {boolean} [keepsContent] The current content stays valid until the response arrives, so it is not dimmed.
 */

const backgroundStaleMs = 1000;

/** A part of a page that shows the response to its latest request. Its element's data-state is a State. */
export class Region {
  element = h("div", "region");
  /** @type {Request | undefined} */
  request;
  /** @type {{render: (response: any, isBackground: boolean) => Child, options: LoadOptions} | undefined} */
  #view;
  /** @type {{element: HTMLElement, errorText: string}[]} */
  #slots = [];
  #controller = new AbortController();
  #responseText = "";
  #signal;

  /** @param {AbortSignal} signal Aborted on navigation. */
  constructor(signal) {
    this.#signal = signal;
    subscribe("retry", signal, () => this.state === "failed" && this.reload());
  }

  get state() {
    return /** @type {State} */ (this.element.dataset.state);
  }

  /** Returns an element for content that render derives from the response. It is dimmed and cleared with the region. @param {string} className @param {string} errorText */
  createSlot(className, errorText = "") {
    const element = h("div", className);
    this.#slots.push({ element, errorText });
    return element;
  }

  /** @param {Request} request @param {(response: any, isBackground: boolean) => Child} render @param {LoadOptions} options */
  load(request, render, options = {}) {
    [this.request, this.#view] = [request, { render, options }];
    return this.#fetch(false, options.keepsContent);
  }

  /** Repeats the request, since its response is known to be outdated. */
  reload() {
    return this.#fetch(false);
  }

  /** Repeats the request unless one is pending. The content is dimmed only if the response is slow, and replaced only if it differs. */
  revalidate() {
    if (!this.element.ariaBusy && this.state !== "stale") this.#fetch(true, true);
  }

  /** Revalidates while the tab is visible, unless the request was refused. @param {number} seconds */
  poll(seconds) {
    const timer = setInterval(() => document.hidden || this.state === "refused" || this.revalidate(), 1000 * seconds);
    this.#signal.addEventListener("abort", () => clearInterval(timer));
  }

  /** Dims the content and aborts any pending request, since the user has changed its input. */
  markStale() {
    this.#abort();
    this.#setState(this.element.firstChild && this.state !== "loading" ? "stale" : "loading", false);
  }

  /** Shows content that needs no request. @param {Child} content */
  show(content) {
    this.#abort();
    this.#view = undefined;
    this.#setContent(content);
  }

  /** Shows an error that occurred before a request could be sent. @param {unknown} error */
  showError(error) {
    this.show(renderError(error));
    this.#setState("refused", false);
  }

  #abort() {
    this.#controller.abort();
    this.#controller = new AbortController();
  }

  /** @param {State} state @param {boolean} isBusy */
  #setState(state, isBusy) {
    for (const { element } of [this, ...this.#slots]) element.dataset.state = state;
    this.element.ariaBusy = isBusy ? "true" : null;
  }

  /** @param {Child} content */
  #setContent(content) {
    setChildrenKeepingFocus(this.element, content);
    this.#setState(this.element.querySelector(":scope > .empty, :scope > .card > .empty") ? "empty" : "ready", false);
  }

  /** @param {boolean} isBackground @param {boolean} [keepsContent] */
  async #fetch(isBackground, keepsContent) {
    if (!this.request || !this.#view || this.#signal.aborted) return;
    const { render, options } = this.#view, previousState = this.state;
    if (keepsContent) this.#abort();
    else this.markStale();
    this.element.ariaBusy = "true";
    if (!this.element.firstChild) setChildren(this.element, h("div", { class: "skeleton", role: "status" }, "Loading…"));
    const signal = AbortSignal.any([this.#signal, this.#controller.signal]);
    for (const topic of options.dependsOn ?? []) subscribe(topic, signal, () => topic === "focus" ? this.revalidate() : this.reload());
    const staleTimer = isBackground ? setTimeout(() => signal.aborted || this.#setState("stale", true), backgroundStaleMs) : 0;
    try {
      const text = await fetchText(this.request, signal);
      if (signal.aborted) return;
      if (isBackground && text === this.#responseText) return this.#setState(previousState, false);
      this.#responseText = text;
      const content = render(parseJson(text), isBackground);
      if (!signal.aborted) this.#setContent(content);
    } catch (error) {
      if (signal.aborted) return;
      this.#responseText = "";
      for (const { element, errorText } of this.#slots) setChildren(element, errorText && h("p", "card-body muted", errorText));
      setChildrenKeepingFocus(this.element, error instanceof ApiError && options.onError?.(error) || renderError(error, { canRetry: true, applySuggestion: options.applySuggestion }));
      this.#setState(error instanceof ApiError && !error.isTransient ? "refused" : "failed", false);
    } finally {
      clearTimeout(staleTimer);
    }
  }
}

/**
 * Renders a button that appends the next page of a list, and is hidden after the last page.
 * It reloads as many pages as the list had when this history entry was last shown.
 * @template {{next?: string}} Page
 * @param {string} label @param {Request} request @param {string | undefined} cursor @param {(page: Page) => unknown} appendPage
 */
export function renderMoreButton(label, request, cursor, appendPage) {
  const { pageCounts } = getHistoryEntry(), key = buildUrl(request), errorSlot = h("div");
  let pageCount = 0;
  async function loadPage() {
    if (footer.ariaBusy) return;
    footer.ariaBusy = "true";
    try {
      do {
        /** @type {Page} */
        const page = await fetchJson({ ...request, query: { ...request.query, cursor } });
        setChildren(errorSlot);
        appendPage(page);
        cursor = page.next;
        pageCounts.set(key, Math.max(++pageCount, pageCounts.get(key) ?? 0));
      } while (cursor && footer.isConnected && pageCount < (pageCounts.get(key) ?? 0));
      if (!cursor && footer.contains(document.activeElement) && footer.parentElement) Object.assign(footer.parentElement, { tabIndex: -1 }).focus({ preventScroll: true });
      footer.hidden = !cursor;
    } catch (error) {
      setChildren(errorSlot, renderError(error));
    }
    footer.ariaBusy = null;
  }
  const footer = h("div", "more", errorSlot, renderButton(label, loadPage, "plain"));
  if (pageCounts.has(key)) loadPage();
  return footer;
}
