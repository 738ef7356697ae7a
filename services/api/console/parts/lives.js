// Folds a job's events into the lives of its allocs, and lays them out in lanes. Nothing here touches the document.

import { millis, sum } from "../format.js";

export const TYPES = "JobRegistered,JobDeregistered,AllocPlaced,AllocUpdated,AllocTransitioned,AllocEnded,AllocLost";

/**
 * @typedef {object} Life
 * @property {string} id
 * @property {string} name
 * @property {string} node
 * @property {number} version
 * @property {Millis} placed
 * @property {Millis | null} started
 * @property {Millis | null} ended
 * @property {string} outcome Empty while it lives.
 * @property {Millis[]} restarts
 */

/**
 * @param {LogEvent[]} events
 * @param {Alloc[]} allocs Those that the cluster holds, which may have been placed before the first event.
 * @returns {Life[]} In the order of their placing.
 */
export function lives(events, allocs) {
  const all = new Map(allocs.map((alloc) => [alloc.ID, fromRow(alloc)]));
  /** @type {Map<string, number>} */
  const restarts = new Map();
  for (const { type, data, time: text } of events) {
    const [time, life] = [millis(text), all.get(data.alloc)];
    if (type === "AllocPlaced") {
      const { alloc: id, node, version, group, ordinal } = data;
      const name = `${group}[${ordinal}]`;
      all.set(id, { id, name, node, version, placed: time, started: null, ended: null, outcome: "", restarts: [] });
    } else if (life && type === "AllocUpdated") {
      life.version = data.version;
    } else if (life) {
      /** @type {{ started?: string, restarts?: number }[]} */
      const tasks = data.tasks ?? [];
      const [started, count] = [
        tasks.find((task) => task.started)?.started,
        sum(tasks.map((task) => task.restarts ?? 0)),
      ];
      life.started ??= started ? Math.max(life.placed, millis(started)) : null;
      if (count > (restarts.get(life.id) ?? 0)) life.restarts.push(time);
      restarts.set(life.id, count);
      // An alloc's first end is final.
      if (type !== "AllocTransitioned" && !life.outcome) [life.ended, life.outcome] = [time, data.outcome ?? "lost"];
    }
  }
  return [...all.values()].sort((one, other) => one.placed - other.placed);
}

/** @param {Alloc} alloc @returns {Life} */
function fromRow({ ID: id, Name, JobID, NodeID: node, JobVersion: version, ClientStatus, CreateTime, ModifyTime }) {
  const outcome = ["complete", "failed", "lost"].includes(ClientStatus) ? ClientStatus : "";
  const [placed, ended] = [millis(CreateTime), outcome ? millis(ModifyTime) : null];
  const started = ClientStatus === "pending" ? null : placed;
  return { id, name: Name.slice(JobID.length + 1), node, version, placed, started, ended, outcome, restarts: [] };
}

/**
 * For each node, as few lanes as hold its lives with no overlap.
 * @param {Life[]} lives
 * @returns {Map<string, Life[][]>}
 */
export function lanes(lives) {
  /** @type {Map<string, Life[][]>} */
  const nodes = new Map();
  for (const life of lives) {
    const own = nodes.get(life.node) ?? [];
    const free = own.find((lane) => (lane.at(-1)?.ended ?? Infinity) <= life.placed);
    if (free) free.push(life);
    else nodes.set(life.node, [...own, [life]]);
  }
  return nodes;
}
