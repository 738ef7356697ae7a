// A page of allocs, as a job and a node show theirs.

import { h } from "../dom.js";
import { sum } from "../format.js";
import { jobUrl } from "../place.js";
import { allocLink, badge, card, filterChoice, nodeLink, pager, table, when, whyBadge } from "./widgets.js";

const STATUSES = ["pending", "running", "complete", "failed", "lost", "unknown"];

/**
 * Newest first.
 * @param {Scene} scene
 * @param {string} route
 * @returns {Promise<Paged<Alloc>>}
 */
export function loadAllocs({ api, place: { query } }, route) {
  const filter = query.status && `ClientStatus == ${JSON.stringify(query.status)}`;
  return api.page(route, { namespace: query.namespace, reverse: true, next_token: query.page, filter });
}

/** @param {Alloc} alloc */
export function allocStatus({ ID, Namespace, ClientStatus, DesiredStatus, DeploymentStatus: trial }) {
  const isLive = ClientStatus === "pending" || ClientStatus === "running";
  return h(
    "span.badges",
    {},
    whyBadge(isLive && DesiredStatus !== "run" ? "stopping" : ClientStatus, "alloc", ID, Namespace),
    isLive && trial?.Canary && badge("canary"),
    isLive && trial?.Healthy === false && badge("unhealthy"),
  );
}

/** @param {Paged<Alloc>} page @param {Moment} moment @param {"job" | "node"} owner */
export function allocsCard(page, moment, owner) {
  const rows = table(
    page.rows,
    {
      ID: (it) => allocLink(it.ID),
      Name: (it) => (owner === "job" ? it.Name : h("a", { href: jobUrl(it.JobID, it.Namespace) }, it.Name)),
      Status: allocStatus,
      Node: owner === "job" && ((it) => nodeLink(it.NodeID, it.NodeName)),
      Version: (it) => it.JobVersion,
      Restarts: (it) => sum(Object.values(it.TaskStates ?? {}).map((task) => task.Restarts)),
      Placed: (it) => when(it.CreateTime, moment),
    },
    "No allocs.",
  );
  return card("Allocs", [rows, pager(page)], filterChoice("status", "Any status", STATUSES));
}
