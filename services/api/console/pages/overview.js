// The overview of the cluster.

import { Tail } from "../api.js";
import { h } from "../dom.js";
import { number, sum } from "../format.js";
import { eventList } from "../parts/event-list.js";
import { card, facts, heading, meter, statusBar } from "../parts/widgets.js";
import { url } from "../address.js";

/** The types of event that the overview lists: what users did, and what went wrong. */
const NOTABLE = [
  "JobRegistered",
  "JobDeregistered",
  "DeploymentEnded",
  "DeploymentPromoted",
  "AllocLost",
  "NodeRegistered",
  "NodeMarkedDown",
  "NodeDrainSet",
  "NodeDrained",
  "OrphanDetected",
  "OrphanResolved",
  "SchedulerElected",
].join();

const tail = new Tail(12);

/** @param {string} section @param {string} name @param {Counts} counts */
function tile(section, name, counts) {
  return h(
    "a.card.tile",
    { href: url(section) },
    h("h2", {}, name),
    h("b", {}, number(sum(Object.values(counts)))),
    statusBar(counts),
  );
}

/** @type {Page<[Overview, LogEvent[]]>} */
export const overview = {
  title: () => "Overview",
  load: (context) => Promise.all([context.api.get("orch/overview"), tail.read(context, { type: NOTABLE })]),
  view: ([cluster, events]) => [
    heading("Overview"),
    h(
      "div.tiles",
      {},
      tile("jobs", "Jobs", cluster.Jobs),
      tile("jobs", "Live allocs", cluster.Allocs),
      tile("nodes", "Nodes", cluster.Nodes),
      tile("orphans", "Orphans", { open: cluster.Orphans }),
    ),
    card(
      "Reserved on nodes that are up",
      facts([
        ["CPU", meter(cluster, "CPU")],
        ["Memory", meter(cluster, "MemoryMB")],
        ["Disk", meter(cluster, "DiskMB")],
      ]),
    ),
    card("Lately", eventList(events, "brief"), h("a.button", { href: url("events") }, "All events")),
  ],
};
