// Tells regions that their data has changed.

/** @typedef {"labels" | "geofences" | "rules" | "rejects" | "retry" | "focus"} Topic retry reloads failed regions, and focus is the user's return to the tab. */

const topics = new EventTarget(), otherTabs = new BroadcastChannel(`spoor ${location.pathname}`);

/** Notifies the subscribers in this tab. @param {Topic} topic */
export const invalidate = (topic) => void topics.dispatchEvent(new Event(topic));

/** Notifies the subscribers in every tab of this console. @param {Topic} topic */
export function invalidateAllTabs(topic) {
  otherTabs.postMessage(topic);
  invalidate(topic);
}

/** @param {Topic} topic @param {AbortSignal} signal Ends the subscription. @param {() => unknown} listener */
export const subscribe = (topic, signal, listener) => topics.addEventListener(topic, listener, { signal });

otherTabs.addEventListener("message", ({ data }) => invalidate(data));
addEventListener("focus", () => invalidate("focus"));
