// One node: how full it is, what it runs, and its drain.

import { path, write } from "../api.js";
import { h } from "../dom.js";
import { short } from "../format.js";
import { allocsCard, loadAllocs } from "../parts/allocs.js";
import { action } from "../parts/dialog.js";
import { card, facts, heading, labels, meter, waiting, whyBadge, whyButton } from "../parts/widgets.js";

const MINUTE_NANOS = 60e9;

/** @type {Page<[Host, Packing[], Paged<Alloc>]>} */
export const node = {
  kind: "node",
  title: ({ id }) => `Node ${short(id)}`,
  scope: ({ id }) => ({ node: id }),

  load: (scene) =>
    Promise.all([
      scene.api.get(path`node/${scene.place.id}`),
      scene.api.get("orch/packing", { prefix: scene.place.id }),
      loadAllocs(scene, path`node/${scene.place.id}/allocations`),
    ]),

  view: ([it, [room], allocs], { moment }) =>
    room && [
      heading(
        it.Name,
        whyBadge(room.Status, "node", it.ID),
        whyButton("node", it.ID),
        actions(it, room.Status, moment),
      ),
      facts([
        ["ID", h("span.mono", { title: it.ID }, short(it.ID))],
        ["Address", it.Address],
        ["Datacenter", it.Datacenter],
        ["Pool", it.NodePool],
        ["Class", it.NodeClass],
        ["Drivers", Object.keys(it.Drivers).join(", ")],
      ]),
      waiting(it.Waiting, moment),
      card(
        "Reserved",
        facts([
          ["CPU", meter(room, "CPU")],
          ["Memory", meter(room, "MemoryMB")],
          ["Disk", meter(room, "DiskMB")],
        ]),
      ),
      allocsCard(allocs, moment, "node"),
      h("div.columns", {}, card("Attributes", labels(it.Attributes)), card("Meta", labels(it.Meta))),
    ],
};

/** @param {Host} node @param {string} status @param {Moment} moment */
function actions({ ID, Name, Drain }, status, moment) {
  /** @param {string} route @param {object} body */
  const put = (route, body) => write("PUT", path`node/${ID}/${route}`, {}, body);
  if (Drain) {
    return action(moment, "Cancel drain", {
      title: `Cancel the drain of ${Name}?`,
      text: "What has not moved yet stays, and the node takes new allocs again.",
      verb: "End the drain",
      act: () => put("drain", { DrainSpec: null, MarkEligible: true }),
    });
  }
  return [
    status === "ineligible" &&
      action(moment, "Make eligible", {
        title: `Make ${Name} eligible?`,
        text: "It takes new allocs again.",
        verb: "Make it eligible",
        act: () => put("eligibility", { Eligibility: "eligible" }),
      }),
    action(moment, "Drain", {
      title: `Drain ${Name}?`,
      text: "It takes no new allocs, and its own move to other nodes. At the deadline, whatever is left is stopped.",
      fields: [
        {
          name: "minutes",
          label: "Deadline, in minutes",
          type: "number",
          min: 1,
          max: 100_000,
          required: true,
          value: 60,
        },
      ],
      verb: "Drain the node",
      destructive: true,
      act: ({ minutes }) => put("drain", { DrainSpec: { Deadline: Number(minutes) * MINUTE_NANOS } }),
    }),
  ];
}
