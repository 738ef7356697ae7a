// The address bar holds all that says what is shown: the page, its filters, the moment, and an open story.

import { path, search } from "./api.js";

/** @returns {Place} */
export function here() {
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
 * Another page, at the same moment.
 * @param {string} section
 * @param {string} [id]
 * @param {Query} [query]
 */
export function url(section, id, query) {
  return (id ? path`/ui/${section}/${id}` : path`/ui/${section}`) + search({ at: here().query.at, ...query });
}

/** @param {string} id @param {string} namespace @param {Query} [query] */
export function jobUrl(id, namespace, query) {
  return url("jobs", id, { namespace: namespace === "default" ? null : namespace, ...query });
}

/**
 * This page, with some of its query changed.
 * @param {Query} changes
 */
export function varied(changes) {
  const { section, id, query } = here();
  return url(section, id, { ...query, ...changes });
}

/** @param {Kind} kind @param {string} id @param {string} [namespace] */
export function whyUrl(kind, id, namespace) {
  return varied({ why: id, kind, of: namespace });
}

/**
 * @param {string} target
 * @param {"push" | "replace"} how `replace` is for the many small moves of a drag or of typing.
 */
export function go(target, how = "push") {
  if (how === "push") history.pushState(null, "", target);
  else history.replaceState(null, "", target);
  dispatchEvent(new PopStateEvent("popstate"));
}

/**
 * Follows the console's own links without loading the document again.
 * @param {MouseEvent} event
 */
export function followLink(event) {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const target = link?.getAttribute("href");
  if (!target?.startsWith("/ui/") || event.button || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(target);
}
