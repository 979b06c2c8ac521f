// The explore page: a query builder beside the results of an aggregate or a funnel.

import { h, setChildrenKeepingFocus } from "../dom.js";
import { Region } from "../region.js";
import { buildHref, updateUrlParams } from "../route.js";
import { loadAggregate } from "./aggregate.js";
import { createCohortControls } from "./cohort.js";
import { loadFunnel } from "./funnel.js";

/**
 * @typedef {object} ExploreView
 * @property {import("../route.js").PageContext} context
 * @property {ReturnType<typeof createCohortControls>} cohort
 * @property {Region} results
 * @property {(changes: Record<string, string>) => void} setParams Changes the URL's parameters, and reloads the results.
 */

/** @param {import("../route.js").PageContext} context */
export function renderExplorePage(context) {
  const isFunnel = context.path[1] === "funnel", results = new Region(context.signal);
  const [sections, toolbar] = [h("div"), h("span", "slot")], tabs = h("div", { class: "segmented", role: "group", "aria-label": "Kind of query" });
  const cohort = createCohortControls(context, load, () => results.markStale());

  /** @param {Record<string, string>} changes */
  function setParams(changes) {
    updateUrlParams(context, changes, "pushState");
    load();
  }

  function load() {
    const controls = (isFunnel ? loadFunnel : loadAggregate)({ context, cohort, results, setParams }), params = Object.fromEntries(context.query);
    setChildrenKeepingFocus(sections, controls.sections);
    setChildrenKeepingFocus(toolbar, controls.toolbar);
    // The two views have distinct parameters, so a switch loses neither query.
    setChildrenKeepingFocus(tabs, h("a", { href: buildHref(["explore"], params), "aria-current": !isFunnel && "page" }, "Aggregate"),
      h("a", { href: buildHref(["explore", "funnel"], params), "aria-current": isFunnel && "page" }, "Funnel"));
  }

  load();
  results.element.classList.add("column", "results");
  return [h("div", "heading-row", h("div", "row page-title", h("h1", {}, "Explore"), tabs), h("div", "window", cohort.dateRange, toolbar)),
    h("div", "columns builder", h("section", { class: "card", "data-card": "builder", "aria-label": "Query" }, sections, cohort.audienceSection), results.element)];
}
