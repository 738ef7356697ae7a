// The cluster at a glance.

import { Tail } from "../api.js";
import { h } from "../dom.js";
import { number, sum } from "../format.js";
import { eventList } from "../parts/event-list.js";
import { card, facts, heading, meter, mix } from "../parts/widgets.js";
import { url } from "../place.js";

/** What people did, and what went wrong. */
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
    mix(counts),
  );
}

/** @type {Page<[Overview, LogEvent[]]>} */
export const overview = {
  title: () => "Overview",
  load: (scene) => Promise.all([scene.api.get("orch/overview"), tail.read(scene, { type: NOTABLE })]),
  view: ([it, events]) => [
    heading("Overview"),
    h(
      "div.tiles",
      {},
      tile("jobs", "Jobs", it.Jobs),
      tile("jobs", "Live allocs", it.Allocs),
      tile("nodes", "Nodes", it.Nodes),
      tile("orphans", "Orphans", { open: it.Orphans }),
    ),
    card(
      "Reserved on nodes that are up",
      facts([
        ["CPU", meter(it, "CPU")],
        ["Memory", meter(it, "MemoryMB")],
        ["Disk", meter(it, "DiskMB")],
      ]),
    ),
    card("Lately", eventList(events, "brief"), h("a.button", { href: url("events") }, "All events")),
  ],
};
