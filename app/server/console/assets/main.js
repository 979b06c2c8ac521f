// The page layout and the router.

import { fetchJson, setQueryTimeout } from "./api.js";
import { renderAudiencesPage } from "./audiences/page.js";
import { renderForm } from "./dialog.js";
import { setChildren, h, renderIcon } from "./dom.js";
import { renderEntityPage } from "./entity/page.js";
import { renderError } from "./errors.js";
import { renderExplorePage } from "./explore/page.js";
import { setTimeZone } from "./format.js";
import { renderHealthPage } from "./health/page.js";
import { getHistoryEntry, restoreScroll, selectHistoryEntry } from "./history_entry.js";
import { subscribe } from "./invalidation.js";
import { changeKey, getApiKey } from "./key.js";
import { renderMapPage } from "./map/page.js";
import { parseLocation, buildHref } from "./route.js";
import { renderRulesPage } from "./rules/page.js";
import { renderSearchPage } from "./search.js";
import { renderButton, renderEmptyState, renderIconButton } from "./ui.js";

const pages = [
  { name: "", title: "Search", render: renderSearchPage },
  { name: "explore", title: "Explore", render: renderExplorePage, defaults: { from: "-30d", step: "1d" } },
  { name: "audiences", title: "Audiences", render: renderAudiencesPage },
  { name: "map", title: "Map", render: renderMapPage, defaults: { from: "-7d" } },
  { name: "rules", title: "Rules", render: renderRulesPage },
  { name: "health", title: "Health", render: renderHealthPage },
];

const root = document.documentElement, main = h("main", { tabindex: -1 }), nav = h("nav", { "aria-label": "Pages" });
const searchInput = h("input", { type: "search", placeholder: "Find an entity", "aria-label": "Find an entity", autocomplete: "off", spellcheck: "false" });
const keyButton = renderIconButton("key", "Change or forget the key", changeKey);
/** @type {Schema | undefined} */
let schema;
let pageController = new AbortController();

/** The theme is persisted only while it differs from the system theme. */
function switchTheme() {
  if (root.dataset.theme) delete root.dataset.theme;
  else root.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme ?? "");
}

function submitSearch() {
  location.hash = buildHref([], { q: searchInput.value.trim(), go: 1 });
  searchInput.value = "";
}

const renderNotFound = () => h("div", "card", renderEmptyState("Page not found", "The link may be truncated. ", h("a", { href: buildHref([]) }, "Start from Search"), "."));

async function renderRoute() {
  pageController.abort();
  const { signal } = pageController = new AbortController();
  const isRevisit = selectHistoryEntry(), targetY = isRevisit ? getHistoryEntry().scrollY : 0;
  try {
    const { path, query } = parseLocation(), isEntity = path[0] === "entities" && path.length === 3;
    const page = pages.find(({ name }) => name === (isEntity ? "" : path[0] ?? ""));
    setChildren(nav, pages.map((navPage) => h("a", { href: buildHref([navPage.name], navPage.defaults), "aria-current": navPage === page && "page" }, navPage.title)));
    document.title = `${page?.title ?? "Not found"} · spoor`;
    document.body.dataset.page = isEntity ? "entity" : page?.title.toLowerCase();
    schema ??= /** @type {Schema} */ (await fetchJson({ path: ["schema"] }, signal));
    setTimeZone(schema.timezone);
    setQueryTimeout(schema.query_timeout_seconds);
    if (signal.aborted) return;
    const render = isEntity ? renderEntityPage : page?.render ?? renderNotFound;
    setChildren(main, render({ schema, path, query, signal, isRevisit }));
  } catch (error) {
    if (signal.aborted) return;
    setChildren(main, error instanceof URIError ? renderNotFound() : renderError(error, { canRetry: true }));
    subscribe("retry", signal, renderRoute);
  }
  keyButton.hidden = !getApiKey();
  restoreScroll(main, targetY, signal);
  /** @type {HTMLElement} */ (main.querySelector("input[name=q]") ?? main).focus({ preventScroll: true });
}

root.dataset.theme = localStorage.getItem("theme") ?? "";
keyButton.hidden = true;
document.body.prepend(renderButton("Skip to the page", () => main.focus(), "skip"));
document.querySelector(".top")?.append(nav, renderForm("search-form", submitSearch, renderIcon("search"), searchInput, h("kbd", {}, "/")), keyButton, renderIconButton("theme", "Switch between light and dark", switchTheme));
document.body.append(main, h("div", { class: "toasts", role: "status" }));
addEventListener("hashchange", () => {
  document.querySelector("dialog")?.close();
  renderRoute();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof Element && event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  /** @type {HTMLElement} */ (main.querySelector("input[name=q]") ?? searchInput).focus();
});
renderRoute();
