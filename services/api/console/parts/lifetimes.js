// Folds a job's events into the lifetimes of its allocs, and arranges those in lanes, the rows of the timeline. Nothing
// here touches the DOM.

import { millis, sum } from "../format.js";

export const LIFETIME_EVENT_TYPES =
  "JobRegistered,JobDeregistered,AllocPlaced,AllocUpdated,AllocTransitioned,AllocEnded,AllocLost";

/**
 * @typedef {object} Lifetime
 * @property {string} id
 * @property {string} name
 * @property {string} node
 * @property {number} version
 * @property {Millis} placed
 * @property {Millis | null} started
 * @property {Millis | null} ended
 * @property {string} outcome Empty while the alloc is live.
 * @property {Millis[]} restarts
 */

/**
 * @param {LogEvent[]} events
 * @param {Alloc[]} allocs The allocs in the cluster's state, which may have been placed before the first event.
 * @returns {Lifetime[]} In the order in which they were placed.
 */
export function lifetimes(events, allocs) {
  const all = new Map(allocs.map((alloc) => [alloc.ID, fromRow(alloc)]));
  /** @type {Map<string, number>} */
  const restarts = new Map();
  for (const { type, data, time: text } of events) {
    const time = millis(text);
    const lifetime = all.get(data.alloc);
    if (type === "AllocPlaced") {
      const { alloc: id, node, version, group, ordinal } = data;
      const name = `${group}[${ordinal}]`;
      all.set(id, { id, name, node, version, placed: time, started: null, ended: null, outcome: "", restarts: [] });
    } else if (lifetime && type === "AllocUpdated") {
      lifetime.version = data.version;
    } else if (lifetime) {
      /** @type {{ started?: string, restarts?: number }[]} */
      const tasks = data.tasks ?? [];
      const started = tasks.find((task) => task.started)?.started;
      const count = sum(tasks.map((task) => task.restarts ?? 0));
      lifetime.started ??= started ? Math.max(lifetime.placed, millis(started)) : null;
      if (count > (restarts.get(lifetime.id) ?? 0)) lifetime.restarts.push(time);
      restarts.set(lifetime.id, count);
      // An alloc that was marked lost can report its end later. Only the first of the two counts.
      if (type !== "AllocTransitioned" && !lifetime.outcome) {
        lifetime.ended = time;
        lifetime.outcome = data.outcome ?? "lost";
      }
    }
  }
  return [...all.values()].sort((one, other) => one.placed - other.placed);
}

/** @param {Alloc} alloc @returns {Lifetime} */
function fromRow({ ID: id, Name, JobID, NodeID: node, JobVersion: version, ClientStatus, CreateTime, ModifyTime }) {
  const outcome = ["complete", "failed", "lost"].includes(ClientStatus) ? ClientStatus : "";
  const placed = millis(CreateTime);
  const ended = outcome ? millis(ModifyTime) : null;
  const started = ClientStatus === "pending" ? null : placed;
  return { id, name: Name.slice(JobID.length + 1), node, version, placed, started, ended, outcome, restarts: [] };
}

/**
 * Arranges each node's lifetimes in as few lanes as possible, with no overlap within a lane.
 * @param {Lifetime[]} lifetimes
 * @returns {Map<string, Lifetime[][]>}
 */
export function lanes(lifetimes) {
  /** @type {Map<string, Lifetime[][]>} */
  const nodes = new Map();
  for (const lifetime of lifetimes) {
    const nodeLanes = nodes.get(lifetime.node) ?? [];
    const free = nodeLanes.find((lane) => (lane.at(-1)?.ended ?? Infinity) <= lifetime.placed);
    if (free) free.push(lifetime);
    else nodes.set(lifetime.node, [...nodeLanes, [lifetime]]);
  }
  return nodes;
}
