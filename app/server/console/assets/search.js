// The search page: looks up an id, or lists example entities from the store.

import { renderForm } from "./dialog.js";
import { h, renderIcon } from "./dom.js";
import { formatDistance, formatQuantity, formatValue } from "./format.js";
import { Region } from "./region.js";
import { buildEntityHref, buildHref, updateUrlParams } from "./route.js";
import { renderCard, renderEmptyState, renderTime, debounce } from "./ui.js";

/** @param {Match} match @param {import("./dom.js").Child[]} notes */
const renderEntityRow = ({ type, id }, ...notes) => h("a", { class: "item", href: buildEntityHref(type, id) }, h("span", "mono clip", id), ...notes);

/** @param {Schema} schema */
function renderGettingStarted(schema) {
  const event = JSON.stringify({ [schema.entity]: "first", [schema.time]: new Date().toISOString() });
  return h("div", "card", renderEmptyState("This store has no events yet", "Load a file with ", h("code", {}, "spoor ingest FILE"), ", explore synthetic data with ", h("code", {}, "spoor demo"),
    ", or post ", h("code", {}, event), " to ", h("code", {}, "/v1/events"), "."));
}

/** @param {Schema} schema @param {Example[]} examples @param {Region} region */
function renderExamples(schema, examples, region) {
  if (!examples.length) return renderGettingStarted(schema);
  return h("div", "examples", [...Map.groupBy(examples, (example) => example.type)].map(([type, group]) =>
    renderCard({ title: type, name: type === schema.entity ? "primary" : "linked", note: type === schema.entity ? "examples from this store" : "", request: () => region.request },
      group.map((example) => renderEntityRow(example, example.values && [
        h("span", "muted clip grow", Object.entries(example.values).map(([name, value]) => h("span", "attribute", name, " ", h("span", {}, formatValue(value))))),
        h("span", "muted", renderTime(example.last)),
      ])))));
}

/**
 * A geohash too short for a place identifies a district, which is not an entity, so this links to its audience if that has members.
 * @param {import("./route.js").PageContext} context @param {string} text @param {import("./dom.js").Child} fallback
 */
function renderDistrictLink({ schema, signal }, text, fallback) {
  if (!schema.indexed.includes("district") || !/^[0-9b-hjkmnp-z]{5,6}$/i.test(text)) return fallback;
  const region = new Region(signal), district = text.slice(0, 5).toLowerCase(), where = `seen("district", "${district}")`;
  region.load({ path: ["segments", "query"], json: { where } }, (/** @type {Segment} */ { count }) => !count ? fallback :
    h("a", { class: "item", href: buildHref(["audiences"], { where }) }, h("span", {}, `${formatQuantity(count, schema.entity)} seen in `, h("span", "mono", district)), h("span", "badge", "district")),
  { onError: (error) => error.status === 403 && h("div", {}, fallback) });
  return region.element;
}

/** @param {NearbyPlace[] | undefined} nearby Defined if the text is a point. */
function renderNoMatch(nearby) {
  if (!nearby) return renderEmptyState("No entity has that id", "Search matches complete ids only. To find entities by what they did, ", h("a", { href: buildHref(["audiences"]) }, "build an audience"), ".");
  if (!nearby.length) return renderEmptyState("Nothing was seen at or near that point", "Write the latitude first, in WGS 84 degrees, as in 39.9, 116.4.");
  return [h("p", "card-body muted", "Nothing was seen at that point. These places are nearest:"), ...nearby.map((place) => renderEntityRow(place, h("span", "muted", `${formatDistance(place.metres)} away`)))];
}

/** @param {import("./route.js").PageContext} context */
export function renderSearchPage(context) {
  const { schema } = context, results = new Region(context.signal);
  const kinds = [`a ${schema.entity} id`, ...schema.entities.filter((type) => type !== "wifi_connected").map((type) => ({ wifi: "a MAC", place: "a geohash" })[type] ?? `a ${type}`)];
  /** @type {HTMLInputElement} */
  const input = h("input", { type: "search", name: "q", value: context.query.get("q"), "aria-label": "Search", autocomplete: "off", spellcheck: "false",
    placeholder: `Paste ${kinds.join(", ").replace(/, (?!.*, )/, " or ")}`, on: { input: debounce(() => search(false)) } });

  // A debounced search can supersede the one started by Enter, and must then open the match itself.
  let submittedQuery = "";

  /** @param {boolean} openSingleMatch Whether to navigate to the match if there is exactly one. */
  function search(openSingleMatch) {
    const q = input.value.trim();
    submittedQuery = openSingleMatch || q === submittedQuery ? q : "";
    updateUrlParams(context, { q });
    if (!q) return results.load({ path: ["examples"] }, (response) => renderExamples(schema, response.examples, results));
    return results.load({ path: ["search"], query: { q } }, (/** @type {{matches: Match[], nearby?: NearbyPlace[]}} */ { matches, nearby }) => {
      if (q === submittedQuery && matches.length === 1) location.hash = buildEntityHref(matches[0].type, matches[0].id);
      return renderCard({ title: "Matches", name: "matches", request: () => results.request },
        matches.map((match) => renderEntityRow(match, h("span", "badge", match.type))),
        renderDistrictLink(context, q, !matches.length && h("div", {}, renderNoMatch(nearby))));
    });
  }

  // A search from the top bar redirects to its match. The go parameter is deleted so that Back does not redirect again.
  const redirect = context.query.has("go");
  context.query.delete("go");
  search(redirect);
  return h("div", "search", h("h1", {}, "Who, where and when"),
    h("p", "muted", "Look up any entity in this store, and browse its linked entities."),
    renderForm("search-form large", () => search(true), renderIcon("search"), input), results.element);
}
