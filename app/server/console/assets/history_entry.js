// Restores the scroll position and the length of each list when the user goes Back or Forward.

/** @typedef {{scrollY: number, pageCounts: Map<string, number>}} HistoryEntry pageCounts has the extra pages loaded, by request URL. */

/** @type {Map<number, HistoryEntry>} */
const entries = new Map();
/** @type {HistoryEntry} */
let currentEntry = { scrollY: 0, pageCounts: new Map() };
let isRestoring = false;

export const getHistoryEntry = () => currentEntry;

/** Makes the browser's history entry current. Returns whether it was visited before. */
export function selectHistoryEntry() {
  const isRevisit = Boolean(history.state);
  if (!isRevisit) history.replaceState({ id: Math.random() }, "");
  currentEntry = entries.get(history.state.id) ?? { scrollY, pageCounts: new Map() };
  entries.set(history.state.id, currentEntry);
  return isRevisit;
}

/** Scrolls to targetY as content loads, until it has loaded or the user acts. @param {HTMLElement} content @param {number} targetY @param {AbortSignal} signal */
export function restoreScroll(content, targetY, signal) {
  const update = () => {
    scrollTo(0, targetY);
    if (!targetY || !content.querySelector("[aria-busy]")) listeners.abort();
  };
  const observer = new MutationObserver(update), listeners = new AbortController();
  const done = AbortSignal.any([signal, listeners.signal]);
  done.addEventListener("abort", () => {
    observer.disconnect();
    isRestoring = false;
  });
  for (const name of ["wheel", "keydown", "pointerdown"]) addEventListener(name, () => listeners.abort(), { signal: done, passive: true });
  observer.observe(content, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });
  [isRestoring, currentEntry.scrollY] = [true, targetY];
  update();
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => isRestoring || (currentEntry.scrollY = scrollY));
