// The list of nodes, with how full each is.

import { h } from "../dom.js";
import { filterBox, heading, meter, nodeLink, pager, table, whyBadge } from "../parts/widgets.js";

/** @type {Page<Paged<Packing>>} */
export const nodes = {
  title: () => "Nodes",
  load: ({ api, address: { query } }) => api.page("orch/packing", { name: query.find, next_token: query.page }),
  view: (page, { address }) => [
    heading("Nodes", null, filterBox("find", "Find by name")),
    h(
      "div.card",
      {},
      table(
        page.rows,
        {
          Name: (node) => nodeLink(node.ID, node.Name),
          Status: (node) => whyBadge(node.Status, "node", node.ID),
          Datacenter: (node) => node.Datacenter,
          Pool: (node) => node.NodePool,
          Allocs: (node) => node.Allocs,
          CPU: (node) => meter(node, "CPU"),
          Memory: (node) => meter(node, "MemoryMB"),
          Disk: (node) => meter(node, "DiskMB"),
        },
        address.query.find ? "No node matches." : "No node has registered. Start one with orchd node.",
      ),
      pager(page),
    ),
  ],
};
