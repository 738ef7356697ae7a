// The findings of orphans, with their evidence.

import { h } from "../dom.js";
import { short } from "../format.js";
import { badge, card, empty, heading, momentLink, nodeLink, pager, table, relativeTime } from "../parts/widgets.js";
import { jobUrl, whyUrl } from "../address.js";

/** @type {Page<Paged<Finding>>} */
export const orphans = {
  title: () => "Orphans",
  scope: () => ({ type: "OrphanDetected,OrphanResolved" }),
  load: ({ api, address }) => api.page("orch/orphans", { reverse: true, next_token: address.query.page }),
  view: (page, { moment }) => [
    heading("Orphans"),
    !page.rows.length &&
      h(
        "div.card",
        {},
        empty(
          "None found. An orphan is a process that the log does not want, or an order that a node has not carried out.",
        ),
      ),
    page.rows.map((finding) => findingCard(finding, moment)),
    pager(page),
  ],
};

/** @param {Finding} finding @param {Moment} moment */
function findingCard({ ID, NodeID, NodeName, Status, Orphans, DetectedAt, CreateIndex, Resolution }, moment) {
  return card(
    `Finding ${short(ID)}`,
    [
      h(
        "p.muted.prose",
        {},
        "On ",
        nodeLink(NodeID, NodeName),
        ", ",
        relativeTime(DetectedAt, moment),
        ", at ",
        momentLink(CreateIndex),
        Resolution ? `. Resolved: ${Resolution}` : ".",
      ),
      table(Orphans, {
        Kind: (orphan) => orphan.Kind,
        Alloc: (orphan) =>
          h("a.mono", { href: whyUrl("alloc", orphan.AllocID, orphan.Namespace) }, short(orphan.AllocID)),
        Job: (orphan) => orphan.JobID && h("a", { href: jobUrl(orphan.JobID, orphan.Namespace) }, orphan.JobID),
        Evidence: (orphan) => h("span.prose", {}, orphan.Evidence),
      }),
    ],
    badge(Status),
  );
}
