// The small pieces that pages are made of.

import { h } from "../dom.js";
import { dateAndTime, duration, megabytes, megahertz, millis, number, short, sum, timeOfDay } from "../format.js";
import { navigate, currentAddress, url, urlWith, whyUrl } from "../address.js";

/**
 * The CSS class that colours each status.
 * @type {Record<string, string>}
 */
const TONES = {
  running: "good",
  ready: "good",
  successful: "good",
  healthy: "good",
  resolved: "good",
  valid: "good",
  stable: "good",
  pending: "warn",
  queued: "warn",
  starting: "warn",
  paused: "warn",
  initializing: "warn",
  draining: "warn",
  ineligible: "warn",
  canary: "warn",
  stopping: "warn",
  failed: "bad",
  down: "bad",
  unhealthy: "bad",
  open: "bad",
  lost: "lost",
  unknown: "lost",
};

/** @param {string} status */
const tone = (status) => TONES[status.toLowerCase()] ?? "plain";

/** @param {string} status */
export const badge = (status) => h("span.badge", { class: tone(status) }, status);

/**
 * A status badge that links to the explanation of that status.
 * @param {string} status
 * @param {Kind} kind
 * @param {string} id
 * @param {string} [namespace]
 */
export function whyBadge(status, kind, id, namespace) {
  return h("a.badge", { class: tone(status), href: whyUrl(kind, id, namespace), title: "Why?" }, status);
}

/** @param {Kind} kind @param {string} id @param {string} [namespace] */
export const whyButton = (kind, id, namespace) => h("a.button", { href: whyUrl(kind, id, namespace) }, "Why?");

/** @param {string} id */
export const allocLink = (id) => h("a.mono", { href: url("allocs", id) }, short(id));

/** @param {string} id @param {string} name Empty once the node is collected. */
export const nodeLink = (id, name) => h("a", { href: url("nodes", id) }, name || short(id));

/**
 * A link that shows this page as it was at a record.
 * @param {number} index
 */
export function momentLink(index) {
  return h("a.mono", { href: urlWith({ at: index }), title: "Show this moment" }, `#${index}`);
}

/**
 * Shows a time relative to the moment that is shown.
 * @param {string | number} time
 * @param {Moment} moment
 */
export function relativeTime(time, moment) {
  const age = moment.time - millis(time);
  const words = age > -1_000 ? `${duration(age)} ${moment.past ? "earlier" : "ago"}` : `in ${duration(-age)}`;
  return h("time", { title: dateAndTime(millis(time)) }, words);
}

/**
 * Shows the time of day, with the date as a tooltip.
 * @param {string | number} time
 */
export const clock = (time) => h("time.mono", { title: dateAndTime(millis(time)) }, timeOfDay(millis(time)));

/** @param {Child} title @param {Child} status @param {Child[]} actions */
export function heading(title, status = null, ...actions) {
  return h("div.heading", {}, h("h1", {}, title), status, h("div.actions", {}, actions));
}

/** @param {string} title @param {Child} content @param {Child[]} actions */
export function card(title, content, ...actions) {
  const top = h("div.heading", {}, h("h2", {}, title), h("div.actions", {}, actions));
  return h("section.card", { "aria-label": title }, top, content);
}

/** @param {Child[]} words */
export const empty = (...words) => h("p.empty", {}, words);

/**
 * A list of names and values. Rows with an empty value are left out.
 * @param {[string, Child][]} rows
 */
export function facts(rows) {
  const given = rows.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Record<string, ((row: Row) => Child) | false>} columns By heading. A column that is `false` is left out.
 * @param {Child} nothing What to say when there are no rows.
 */
export function table(rows, columns, nothing = "None.") {
  if (!rows.length) return empty(nothing);
  const shown = Object.entries(columns).flatMap(([name, cell]) => (cell ? [{ name, cell }] : []));
  const head = h(
    "tr",
    {},
    shown.map(({ name }) => h("th", { scope: "col" }, name)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      shown.map(({ name, cell }) => h("td", { "data-label": name }, cell(row))),
    ),
  );
  return h("div.scroller", {}, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @param {Record<string, string> | null} pairs */
export function labels(pairs) {
  return table(Object.entries(pairs ?? {}), {
    Key: ([key]) => h("span.mono", {}, key),
    Value: ([, value]) => h("span.prose", {}, value),
  });
}

/** @param {Paged<unknown>} page */
export function pager({ next }) {
  const isLater = Boolean(currentAddress().query.page);
  return (
    (isLater || next) &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      isLater && h("a.button", { href: urlWith({ page: null }) }, "First page"),
      next && h("a.button", { href: urlWith({ page: next }) }, "Next page"),
    )
  );
}

/**
 * A text input that is bound to a query parameter of the URL.
 * @param {string} name
 * @param {string} label
 */
export function filterBox(name, label) {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => navigate(urlWith({ [name]: target.value, page: null }), "replace");
  return h("input", {
    type: "search",
    name,
    placeholder: label,
    "aria-label": label,
    value: currentAddress().query[name],
    oninput,
  });
}

/**
 * A drop-down list that is bound to a query parameter of the URL.
 * @param {string} name
 * @param {string} any The label of the choice that filters nothing.
 * @param {string[]} choices
 */
export function filterChoice(name, any, choices) {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => navigate(urlWith({ [name]: target.value, page: null }));
  const options = [h("option", { value: "" }, any), choices.map((choice) => h("option", { value: choice }, choice))];
  return h("select", { name, "aria-label": any, value: currentAddress().query[name] ?? "", onchange }, options);
}

/**
 * A bar divided by status, with its legend.
 * @param {Counts} counts
 */
export function statusBar(counts) {
  const parts = Object.entries(counts).filter(([, count]) => count > 0);
  const slices = parts.map(([status, count]) => h("i", { class: tone(status), style: `flex-grow: ${count}` }));
  const legend = parts.map(([status, count]) =>
    h("span", { class: tone(status) }, `${number(count)} ${status.toLowerCase()}`),
  );
  return h("div.mix", {}, h("div.bar", {}, slices), h("div.legend", {}, parts.length ? legend : "none"));
}

/**
 * Adds up several sets of counts, status by status.
 * @param {Counts[]} each @returns {Counts}
 */
export function total(each) {
  return Object.fromEntries(
    Object.keys(each[0] ?? {}).map((status) => [status, sum(each.map((counts) => counts[status]))]),
  );
}

/**
 * A bar that shows how much of a resource is reserved.
 * @param {{ Used: Amounts, Capacity: Amounts }} usage @param {keyof Amounts} resource
 */
export function meter({ Used, Capacity }, resource) {
  const format = resource === "CPU" ? megahertz : megabytes;
  const share = Math.min(1, Used[resource] / Capacity[resource]) || 0;
  return h(
    "div.mix",
    {},
    h("div.bar", {}, h("i", { class: share > 0.9 ? "warn" : "accent", style: `width: ${100 * share}%` })),
    h("div.legend", {}, `${format(Used[resource])} of ${format(Capacity[resource])}`),
  );
}

/** @param {Wait[]} waits @param {Moment} moment */
export function waiting(waits, moment) {
  /** @param {Wait} wait */
  const line = ({ TaskGroup, Count, What, Until }) =>
    h(
      "li",
      {},
      TaskGroup ? `${number(Count ?? 0)} of group ${TaskGroup}: waiting for ${What}` : `Waiting for ${What}`,
      Until && [" (due ", relativeTime(Until, moment), ")"],
    );
  return waits.length > 0 && h("ul.notice.warn", { "aria-label": "Waiting" }, waits.map(line));
}
