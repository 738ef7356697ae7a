// A job's allocs across its nodes, over time. A colour is a version; restarts, failures and losses are marked.

import { Tail } from "../api.js";
import { h } from "../dom.js";
import { counted, dateAndTime, millis, short, timeOfDay } from "../format.js";
import { varied, whyUrl } from "../place.js";
import { TYPES, lanes, lives } from "./lives.js";
import { card, empty, nodeLink } from "./widgets.js";

/** @typedef {import("./lives.js").Life} Life */
/** @typedef {{ shown: Life[], count: number, versions: LogEvent[], names: Map<string, string> }} Timeline */

const MAX_EVENTS = 2_000;
const MAX_LIVES = 150;
const COLOURS = 4;
const TICKS = 4;
const DAY = 86_400_000;

const tail = new Tail(MAX_EVENTS);

/**
 * @param {Scene} scene
 * @param {string} route The job's allocs.
 * @returns {Promise<Timeline>}
 */
export async function loadTimeline(scene, route) {
  const namespace = scene.place.query.namespace ?? "default";
  const [events, allocs] = await Promise.all([
    tail.read(scene, { job: scene.place.id, namespace, type: TYPES }),
    scene.api.page(route, { namespace, reverse: true, per_page: MAX_LIVES, task_states: false }),
  ]);
  const all = lives(events, allocs.rows);
  const names = new Map(allocs.rows.map((/** @type {Alloc} */ it) => [it.NodeID, it.NodeName]));
  const shown = all.slice(-MAX_LIVES);
  // Allocs that were collected no longer name their nodes. A few look-ups cover the usual case.
  const unnamed = [...new Set(shown.map((life) => life.node))].filter((id) => !names.has(id)).slice(0, 8);
  await Promise.all(
    unnamed.map((id) =>
      scene.api.get(`node/${id}`).then(
        (node) => names.set(id, node.Name),
        () => {},
      ),
    ),
  );
  return { shown, count: all.length, versions: events.filter((event) => event.type.startsWith("Job")), names };
}

/** @param {Timeline} timeline @param {Scene} scene */
export function timelineCard({ shown, count, versions, names }, { moment, place }) {
  if (!shown.length) return card("Timeline", empty("Nothing has been placed."));
  const last = Math.max(...shown.map((life) => life.ended ?? Math.max(moment.time, life.placed)));
  const length = Math.max(1_000, last - shown[0].placed);
  const from = shown[0].placed - length / 100;
  /** @param {Millis} time */
  const x = (time) => (100 * (time - from)) / (length * 1.02);

  /** @param {Life} life */
  function bar({ id, name, version, placed, started, ended, outcome, restarts }) {
    const end = ended ?? last;
    /** @param {Millis} time */
    const within = (time) => `${(100 * (time - placed)) / Math.max(1, end - placed)}%`;
    const state = outcome || (started ? "running" : "pending");
    const title = `${name} ${short(id)}, version ${version}: ${state}, ${counted(restarts.length, "restart")}`;
    const style = `left: ${x(placed)}%; width: ${x(end) - x(placed)}%`;
    const href = whyUrl("alloc", id, place.query.namespace);
    return h(
      "a.life",
      { class: `v${version % COLOURS} ended-${outcome}`, href, style, title, "aria-label": title },
      h("i.wait", { style: `width: ${within(started ?? end)}` }),
      restarts.map((time) => h("i.restart", { style: `left: ${within(time)}` })),
      h("span", {}, `${name} v${version}`),
    );
  }

  const rows = [...lanes(shown)]
    .map(([id, own]) => ({ id, name: names.get(id) ?? "", own }))
    .sort((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }))
    .map(({ id, name, own }) =>
      h(
        "div.row",
        {},
        nodeLink(id, name),
        h(
          "div",
          {},
          own.map((lane) => h("div.lane", {}, lane.map(bar))),
        ),
      ),
    );
  const marks = versions
    .filter((it) => x(millis(it.time)) >= 0 && x(millis(it.time)) <= 100)
    .map((it) =>
      h(
        "a.mark",
        { href: varied({ at: it.index }), style: `left: ${x(millis(it.time))}%`, title: `${it.actor}: ${it.summary}` },
        it.type === "JobRegistered" ? `v${it.data.definition.version}` : "stop",
      ),
    );
  const ticks = Array.from({ length: TICKS + 1 }, (_, n) => shown[0].placed + (n * length) / TICKS).map((time) =>
    h("span", {}, length > DAY ? dateAndTime(time) : timeOfDay(time)),
  );
  const key = h(
    "div.key",
    {},
    ["wait", "restart", "failed", "lost"].map((it) =>
      h("span", {}, h("i", { class: it }), it === "wait" ? "pending" : it),
    ),
  );
  return card(
    "Timeline",
    [
      h("div.timeline", {}, h("div.marks", {}, marks), h("div.rows", {}, rows), h("div.ticks", {}, ticks)),
      count > shown.length && h("p.muted", {}, `The latest ${MAX_LIVES} allocs. Move the slider for earlier ones.`),
    ],
    key,
  );
}
