// A timeline of a job's allocs on its nodes. Each version has a colour, and restarts, failures and losses are marked.

import { Tail } from "../api.js";
import { h } from "../dom.js";
import { counted, dateAndTime, millis, short, timeOfDay } from "../format.js";
import { urlWith, whyUrl } from "../address.js";
import { LIFETIME_EVENT_TYPES, lanes, lifetimes } from "./lifetimes.js";
import { card, empty, nodeLink } from "./widgets.js";

/** @typedef {import("./lifetimes.js").Lifetime} Lifetime */
/** @typedef {{ shown: Lifetime[], count: number, versions: LogEvent[], names: Map<string, string> }} Timeline */

const MAX_EVENTS = 2_000;
const MAX_LIFETIMES = 150;
const COLOURS = 4;
const TICKS = 4;
const DAY = 86_400_000;

const tail = new Tail(MAX_EVENTS);

/**
 * @param {PageContext} context
 * @param {string} route The job's allocs.
 * @returns {Promise<Timeline>}
 */
export async function loadTimeline(context, route) {
  const namespace = context.address.query.namespace ?? "default";
  const [events, allocs] = await Promise.all([
    tail.read(context, { job: context.address.id, namespace, type: LIFETIME_EVENT_TYPES }),
    context.api.page(route, { namespace, reverse: true, per_page: MAX_LIFETIMES, task_states: false }),
  ]);
  const all = lifetimes(events, allocs.rows);
  const names = new Map(allocs.rows.map((/** @type {Alloc} */ alloc) => [alloc.NodeID, alloc.NodeName]));
  const shown = all.slice(-MAX_LIFETIMES);
  // For an alloc that has been collected, only its node's ID is known. Up to 8 names are looked up, which is usually
  // all.
  const unnamed = [...new Set(shown.map((lifetime) => lifetime.node))].filter((id) => !names.has(id)).slice(0, 8);
  await Promise.all(
    unnamed.map((id) =>
      context.api.get(`node/${id}`).then(
        (node) => names.set(id, node.Name),
        () => {},
      ),
    ),
  );
  return { shown, count: all.length, versions: events.filter((event) => event.type.startsWith("Job")), names };
}

/** @param {Timeline} timeline @param {PageContext} context */
export function timelineCard({ shown, count, versions, names }, { moment, address }) {
  if (!shown.length) return card("Timeline", empty("Nothing has been placed."));
  const last = Math.max(...shown.map((lifetime) => lifetime.ended ?? Math.max(moment.time, lifetime.placed)));
  const length = Math.max(1_000, last - shown[0].placed);
  const from = shown[0].placed - length / 100;
  /**
   * Converts a time to a position, in percent of the width.
   * @param {Millis} time
   */
  const x = (time) => (100 * (time - from)) / (length * 1.02);

  /** @param {Lifetime} lifetime */
  function bar({ id, name, version, placed, started, ended, outcome, restarts }) {
    const end = ended ?? last;
    /** @param {Millis} time */
    const within = (time) => `${(100 * (time - placed)) / Math.max(1, end - placed)}%`;
    const state = outcome || (started ? "running" : "pending");
    const title = `${name} ${short(id)}, version ${version}: ${state}, ${counted(restarts.length, "restart")}`;
    const style = `left: ${x(placed)}%; width: ${x(end) - x(placed)}%`;
    const href = whyUrl("alloc", id, address.query.namespace);
    return h(
      "a.life",
      { class: `v${version % COLOURS} ended-${outcome}`, href, style, title, "aria-label": title },
      h("i.wait", { style: `width: ${within(started ?? end)}` }),
      restarts.map((time) => h("i.restart", { style: `left: ${within(time)}` })),
      h("span", {}, `${name} v${version}`),
    );
  }

  const rows = [...lanes(shown)]
    .map(([id, nodeLanes]) => ({ id, name: names.get(id) ?? "", nodeLanes }))
    .sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }))
    .map(({ id, name, nodeLanes }) =>
      h(
        "div.row",
        {},
        nodeLink(id, name),
        h(
          "div",
          {},
          nodeLanes.map((lane) => h("div.lane", {}, lane.map(bar))),
        ),
      ),
    );
  const marks = versions
    .filter((event) => x(millis(event.time)) >= 0 && x(millis(event.time)) <= 100)
    .map((event) =>
      h(
        "a.mark",
        {
          href: urlWith({ at: event.index }),
          style: `left: ${x(millis(event.time))}%`,
          title: `${event.actor}: ${event.summary}`,
        },
        event.type === "JobRegistered" ? `v${event.data.definition.version}` : "stop",
      ),
    );
  const ticks = Array.from({ length: TICKS + 1 }, (_, n) => shown[0].placed + (n * length) / TICKS).map((time) =>
    h("span", {}, length > DAY ? dateAndTime(time) : timeOfDay(time)),
  );
  const key = h(
    "div.key",
    {},
    ["wait", "restart", "failed", "lost"].map((mark) =>
      h("span", {}, h("i", { class: mark }), mark === "wait" ? "pending" : mark),
    ),
  );
  return card(
    "Timeline",
    [
      h("div.timeline", {}, h("div.marks", {}, marks), h("div.rows", {}, rows), h("div.ticks", {}, ticks)),
      count > shown.length && h("p.muted", {}, `The latest ${MAX_LIFETIMES} allocs. Move the slider for earlier ones.`),
    ],
    key,
  );
}
