// The menus of dimensions and values. Their suggestions are optional, so a failed request leaves only the typed text.

import { fetchJson } from "./api.js";
import { formatCount, formatValue } from "./format.js";
import { filterItems } from "./picker.js";

/** @typedef {import("./picker.js").Menu} Menu */
/** @typedef {import("./picker.js").MenuItem} MenuItem */
/** @typedef {{name: string, kind: string}} Dimension */

export const geofenceDimension = "position.geofence";

/** Returns the non-composite indexed dimensions, which a condition or a breakdown can use. @param {Schema} schema */
export const listSingleDimensions = (schema) => schema.indexed.filter((name) => !name.includes("+"));

/** Returns the name in trait(NAME), or undefined for another dimension. @param {string} dimension */
export const parseTraitName = (dimension) => /^trait\((.*)\)$/s.exec(dimension)?.[1];

/** @type {Promise<Dimension[]> | undefined} */
let sampledDimensions;

/** The schema lists only indexed and linked dimensions, so the others come from the profiles of example entities. @param {Schema} schema */
async function fetchSampledDimensions(schema) {
  /** @type {{examples: Example[]}} */
  const { examples } = await fetchJson({ path: ["examples"] });
  /** @type {{entities: Record<string, Profile | null>}} */
  const { entities } = await fetchJson({ path: ["entities", schema.entity, "batch"], query: { limit: 1 }, json: { ids: examples.filter(({ type }) => type === schema.entity).map(({ id }) => id) } });
  return Object.values(entities).flatMap((profile) => Object.entries(profile?.dimensions ?? {}))
    .map(([name, { latest }]) => ({ name, kind: typeof latest[0] === "number" ? "number" : "field" })).sort((a, b) => a.name < b.name ? -1 : 1);
}

/** @returns {Promise<Dimension[]>} */
const fetchTraitDimensions = async () => (await fetchJson({ path: ["traits"], query: { limit: "0" } })).traits.map((/** @type {Trait} */ { name }) => ({ name: `trait(${name})`, kind: "trait" }));

/** Adds an item for text, unless one has that label. @param {MenuItem[]} items @param {string} text @param {(text: string) => Menu | void} select @returns {MenuItem[]} */
function addTypedItem(items, text, select) {
  const exactItem = items.find(({ label }) => label === text);
  if (exactItem) return [exactItem, ...items.filter((item) => item !== exactItem)];
  return text ? [...items, { label: text, note: "as typed", select: () => select(text) }] : items;
}

/** @param {Schema} schema @param {"filter" | "group" | "number"} purpose @param {(dimension: string) => Menu | void} select @returns {Menu} */
export function createDimensionMenu(schema, purpose, select) {
  /** @type {Promise<Dimension[]> | undefined} */
  let traitDimensions;
  return { placeholder: purpose === "number" ? "Search numeric fields" : "Search dimensions", async listItems(text) {
    const [sampled, traits] = await Promise.all([sampledDimensions ??= fetchSampledDimensions(schema).catch(() => []), purpose === "group" ? traitDimensions ??= fetchTraitDimensions().catch(() => []) : []]);
    const declared = [...listSingleDimensions(schema).map((name) => ({ name, kind: "indexed" })), ...[...schema.entities, schema.entity].map((name) => ({ name, kind: "entity" })),
      ...schema.entities.includes("place") ? [{ name: geofenceDimension, kind: "geofence" }] : []];
    const dimensions = purpose === "number" ? sampled.filter(({ kind }) => kind === "number") : [...declared, ...traits, ...sampled];
    const items = [...Map.groupBy(dimensions, ({ name }) => name)].map(([name, [{ kind }]]) => ({ label: name, note: kind, select: () => select(name) }));
    return addTypedItem(filterItems(items, text), text, select);
  } };
}

/** @param {Schema} schema @param {string} dimension @param {string} text @returns {Promise<{value: Value, count?: number}[]>} */
async function fetchValues(schema, dimension, text) {
  if (dimension === geofenceDimension) return (await fetchJson({ path: ["geofences"] })).geofences.map((/** @type {Geofence} */ { name }) => ({ value: name }));
  return schema.indexed.includes(dimension) ? (await fetchJson({ path: ["dimensions", dimension], query: { contains: text, limit: 50 } })).values : [];
}

/** @param {Schema} schema @param {string} dimension @param {(value: string) => void} select @returns {Menu} */
export const createValueMenu = (schema, dimension, select) => ({
  placeholder: schema.indexed.includes(dimension) || dimension === geofenceDimension ? `Search values of ${dimension}` : `Type a value of ${dimension}`,
  async listItems(text) {
    const values = await fetchValues(schema, dimension, text).catch(() => []);
    const items = values.map(({ value, count }) => ({ label: formatValue(value), note: count ? formatCount(count) : "", select: () => select(formatValue(value)) }));
    return addTypedItem(filterItems(items, text).slice(0, 50), text, select);
  },
});
