// What the orphan projection has found, with its evidence.

import { h } from "../dom.js";
import { short } from "../format.js";
import { badge, card, empty, heading, momentLink, nodeLink, pager, table, when } from "../parts/widgets.js";
import { jobUrl, whyUrl } from "../place.js";

/** @type {Page<Paged<Finding>>} */
export const orphans = {
  title: () => "Orphans",
  scope: () => ({ type: "OrphanDetected,OrphanResolved" }),
  load: ({ api, place }) => api.page("orch/orphans", { reverse: true, next_token: place.query.page }),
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
        when(DetectedAt, moment),
        ", at ",
        momentLink(CreateIndex),
        Resolution ? `. Resolved: ${Resolution}` : ".",
      ),
      table(Orphans, {
        Kind: (it) => it.Kind,
        Alloc: (it) => h("a.mono", { href: whyUrl("alloc", it.AllocID, it.Namespace) }, short(it.AllocID)),
        Job: (it) => it.JobID && h("a", { href: jobUrl(it.JobID, it.Namespace) }, it.JobID),
        Evidence: (it) => h("span.prose", {}, it.Evidence),
      }),
    ],
    badge(Status),
  );
}
