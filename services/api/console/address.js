// Reads and builds the console's URLs. The URL holds all the state of the screen: the page, its filters, the moment
// (the index or time in the log that is shown, as `at`), and the object whose explanation is open (as `why`).

import { path, queryString } from "./api.js";

/** @returns {PageAddress} */
export function currentAddress() {
  const [section = "", id = ""] = location.pathname.split("/").slice(2);
  return { section, id: decode(id), query: Object.fromEntries(new URLSearchParams(location.search)) };
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/**
 * Returns the URL of another page, at the same moment.
 * @param {string} section
 * @param {string} [id]
 * @param {Query} [query]
 */
export function url(section, id, query) {
  const page = id ? path`/ui/${section}/${id}` : path`/ui/${section}`;
  return page + queryString({ at: currentAddress().query.at, ...query });
}

/** @param {string} id @param {string} namespace @param {Query} [query] */
export function jobUrl(id, namespace, query) {
  return url("jobs", id, { namespace: namespace === "default" ? null : namespace, ...query });
}

/**
 * Returns the URL of this page, with some query parameters changed.
 * @param {Query} changes
 */
export function urlWith(changes) {
  const { section, id, query } = currentAddress();
  return url(section, id, { ...query, ...changes });
}

/**
 * Returns the URL of this page with the explanation of an object open. The parameter `of` is the object's namespace.
 * @param {Kind} kind @param {string} id @param {string} [namespace]
 */
export function whyUrl(kind, id, namespace) {
  return urlWith({ why: id, kind, of: namespace });
}

/**
 * @param {string} target
 * @param {"push" | "replace"} how `replace` keeps dragging and typing from filling the history.
 */
export function navigate(target, how = "push") {
  if (how === "push") history.pushState(null, "", target);
  else history.replaceState(null, "", target);
  dispatchEvent(new PopStateEvent("popstate"));
}

/**
 * Follows a link within the console without reloading the document.
 * @param {MouseEvent} event
 */
export function followLink(event) {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const target = link?.getAttribute("href");
  if (!target?.startsWith("/ui/") || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(target);
}
