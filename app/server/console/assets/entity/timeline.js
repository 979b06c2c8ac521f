// An entity's event list. Each row expands to show the stored event.

import { h } from "../dom.js";
import { formatDistance, formatExactTime, formatShortDate, formatSource, formatValue } from "../format.js";
import { renderMoreButton } from "../region.js";
import { renderLazyDetails } from "../ui.js";

/** @typedef {(type: string, id: string) => string} Link */

/** @param {Schema} schema @param {StoredEvent} event @param {Link} link */
function renderEventDetails(schema, event, link) {
  const formatRssi = (/** @type {number | undefined} */ rssi) => rssi ? `${rssi} dBm` : "";
  /** @type {[type: string, id: string, notes: (string | false | undefined)[]][]} */
  const linkedEntities = [];
  for (const ap of event.wifi ?? []) linkedEntities.push(["wifi", ap.bssid, [ap.ssid, formatRssi(ap.rssi), ap.connected && "connected"]]);
  for (const c of event.cell ?? []) linkedEntities.push(["cell", [c.radio, c.mcc, c.mnc, c.area, c.cell].join("-"), [formatRssi(c.rssi)]]);
  for (const type of schema.entities.filter((type) => type !== "wifi" && type !== "cell" && Object.hasOwn(event, type))) {
    for (const value of [event[type]].flat()) if (value != null) linkedEntities.push([type, formatValue(value), []]);
  }
  return h("div", "details",
    linkedEntities.filter(([type]) => schema.entities.includes(type)).map(([type, id, notes]) =>
      h("div", "linked-entity", h("span", "muted", type), h("a", { class: "mono", href: link(type, id) }, id), h("span", "muted", notes.filter(Boolean).join(" · ")))),
    h("pre", { tabindex: 0 }, JSON.stringify(event, null, 2)));
}

/** @param {Schema} schema @param {StoredEvent} event @param {boolean} isPrimary @param {Link} link */
function renderEventRow(schema, event, isPrimary, link) {
  const shownElsewhere = [schema.entity, schema.time, schema.id, "wifi", "cell", "position", "place", "district"];
  const getRank = (/** @type {string} */ name) => name === "event" ? 0 : name === "app" ? 1 : schema.indexed.includes(name) ? 2 : 3;
  const fields = Object.keys(event).filter((name) => !shownElsewhere.includes(name)).sort((a, b) => getRank(a) - getRank(b)).slice(0, "event" in event ? 2 : 6);
  const id = formatValue(event[schema.entity]), { position } = event;
  return renderLazyDetails({ class: "event" }, h("summary", {},
    h("time", "mono", formatExactTime(formatValue(event[schema.time])).slice(11)),
    h("span", "clip event-summary", !isPrimary && h("a", { class: "mono", href: link(schema.entity, id), title: id }, id.length > 12 ? `${id.slice(0, 8)}…` : id),
      fields.map((name) => name === "event" ? h("strong", {}, formatValue(event[name])) : h("span", {}, name !== "app" && h("span", "muted", `${name} `), formatValue(event[name])))),
    position && h("span", { class: "fix", title: `Located by ${formatSource(position.source)}` }, position.accuracy ? formatDistance(position.accuracy) : "", h("i", `swatch ${position.source}`))),
  () => renderEventDetails(schema, event, link));
}

/** @param {Schema} schema @param {import("../api.js").Request} request @param {Timeline} firstPage @param {boolean} isPrimary @param {Link} link */
export function renderEventList(schema, request, firstPage, isPrimary, link) {
  const list = h("div");
  let day = "";
  const appendPage = (/** @type {Timeline} */ page) => {
    for (const event of page.events) {
      const date = formatExactTime(formatValue(event[schema.time])).slice(0, 10);
      if (date !== day) list.append(h("h3", "day", `${formatShortDate(date)}, ${date.slice(0, 4)}`));
      day = date;
      list.append(renderEventRow(schema, event, isPrimary, link));
    }
  };
  appendPage(firstPage);
  return [list, firstPage.next && renderMoreButton("Show more events", request, firstPage.next, appendPage)];
}

/** Returns the positions of events. @param {Schema} schema @param {StoredEvent[]} events @returns {PositionCluster[]} */
export const extractPositions = (schema, events) => events.flatMap(({ position, place, [schema.time]: time }) =>
  position ? [{ ...position, radius: position.accuracy ?? 0, count: 1, first: formatValue(time), last: formatValue(time), place }] : []);

/** Returns the SSIDs that events give an access point. @param {string} bssid In any notation. @param {StoredEvent[]} events */
export function listNetworkNames(bssid, events) {
  const normalize = (/** @type {string} */ address) => address.toLowerCase().replace(/[^0-9a-f]/g, "");
  return [...new Set(events.flatMap((event) => event.wifi ?? []).flatMap((ap) => ap.ssid && normalize(ap.bssid) === normalize(bssid) ? [ap.ssid] : []))];
}
