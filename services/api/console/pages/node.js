// The page of one node: how full it is, what it runs, and its drain.

import { path, write } from "../api.js";
import { h } from "../dom.js";
import { short } from "../format.js";
import { allocsCard, loadAllocs } from "../parts/allocs.js";
import { action } from "../parts/dialog.js";
import { forecast } from "../parts/forecast.js";
import { card, facts, heading, labels, meter, waiting, whyBadge, whyButton } from "../parts/widgets.js";

const MINUTE_NANOS = 60e9;

/** @param {string} minutes */
const drainSpec = (minutes) => ({ Deadline: Number(minutes) * MINUTE_NANOS });

/** @type {Page<[ClusterNode, Packing[], Paged<Alloc>]>} */
export const node = {
  kind: "node",
  title: ({ id }) => `Node ${short(id)}`,
  scope: ({ id }) => ({ node: id }),

  load: (context) =>
    Promise.all([
      context.api.get(path`node/${context.address.id}`),
      context.api.get("orch/packing", { prefix: context.address.id }),
      loadAllocs(context, path`node/${context.address.id}/allocations`),
    ]),

  view: ([node, [packing], allocs], { moment }) =>
    packing && [
      heading(
        node.Name,
        whyBadge(packing.Status, "node", node.ID),
        whyButton("node", node.ID),
        actions(node, packing.Status, moment),
      ),
      facts([
        ["ID", h("span.mono", { title: node.ID }, short(node.ID))],
        ["Address", node.Address],
        ["Datacenter", node.Datacenter],
        ["Pool", node.NodePool],
        ["Class", node.NodeClass],
        ["Drivers", Object.keys(node.Drivers).join(", ")],
      ]),
      waiting(node.Waiting, moment),
      card(
        "Reserved",
        facts([
          ["CPU", meter(packing, "CPU")],
          ["Memory", meter(packing, "MemoryMB")],
          ["Disk", meter(packing, "DiskMB")],
        ]),
      ),
      allocsCard(allocs, moment, "node"),
      h("div.columns", {}, card("Attributes", labels(node.Attributes)), card("Meta", labels(node.Meta))),
    ],
};

/** @param {ClusterNode} node @param {string} status @param {Moment} moment */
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
      text: "The node takes no new allocs, and its allocs move to other nodes. At the deadline, the rest are stopped.",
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
      preview: ({ minutes }) => forecast({ DrainNodes: [ID], DrainSpec: drainSpec(minutes) }),
      act: ({ minutes }) => put("drain", { DrainSpec: drainSpec(minutes) }),
    }),
  ];
}
