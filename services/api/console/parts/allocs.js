// The paged table of allocs, for the pages of a job and of a node.

import { h } from "../dom.js";
import { sum } from "../format.js";
import { jobUrl } from "../address.js";
import { allocLink, badge, card, filterChoice, nodeLink, pager, table, relativeTime, whyBadge } from "./widgets.js";

const STATUSES = ["pending", "running", "complete", "failed", "lost", "unknown"];

/**
 * Loads one page of allocs, newest first.
 * @param {PageContext} context
 * @param {string} route
 * @returns {Promise<Paged<Alloc>>}
 */
export function loadAllocs({ api, address: { query } }, route) {
  const filter = query.status && `ClientStatus == ${JSON.stringify(query.status)}`;
  return api.page(route, { namespace: query.namespace, reverse: true, next_token: query.page, filter });
}

/** @param {Alloc} alloc */
export function allocStatus({ ID, Namespace, ClientStatus, DesiredStatus, DeploymentStatus: deploymentStatus }) {
  const isLive = ClientStatus === "pending" || ClientStatus === "running";
  return h(
    "span.badges",
    {},
    whyBadge(isLive && DesiredStatus !== "run" ? "stopping" : ClientStatus, "alloc", ID, Namespace),
    isLive && deploymentStatus?.Canary && badge("canary"),
    isLive && deploymentStatus?.Healthy === false && badge("unhealthy"),
  );
}

/** @param {Paged<Alloc>} page @param {Moment} moment @param {"job" | "node"} owner */
export function allocsCard(page, moment, owner) {
  const rows = table(
    page.rows,
    {
      ID: (alloc) => allocLink(alloc.ID),
      Name: (alloc) =>
        (owner === "job" ? alloc.Name : h("a", { href: jobUrl(alloc.JobID, alloc.Namespace) }, alloc.Name)),
      Status: allocStatus,
      Node: owner === "job" && ((alloc) => nodeLink(alloc.NodeID, alloc.NodeName)),
      Version: (alloc) => alloc.JobVersion,
      Restarts: (alloc) => sum(Object.values(alloc.TaskStates ?? {}).map((task) => task.Restarts)),
      Placed: (alloc) => relativeTime(alloc.CreateTime, moment),
    },
    "No allocs.",
  );
  return card("Allocs", [rows, pager(page)], filterChoice("status", "Any status", STATUSES));
}
