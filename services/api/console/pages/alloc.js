// The page of one alloc: its resources, its tasks' events and their output.

import { path, write } from "../api.js";
import { h } from "../dom.js";
import { counted, megabytes, megahertz, short } from "../format.js";
import { allocStatus } from "../parts/allocs.js";
import { action } from "../parts/dialog.js";
import { logsCard } from "../parts/logs.js";
import {
  allocLink,
  badge,
  card,
  clock,
  facts,
  heading,
  nodeLink,
  table,
  waiting,
  relativeTime,
  whyButton,
} from "../parts/widgets.js";
import { jobUrl } from "../address.js";

/** @type {Page<WholeAlloc>} */
export const alloc = {
  kind: "alloc",
  title: ({ id }) => `Alloc ${short(id)}`,
  scope: ({ id }) => ({ alloc: id }),
  load: ({ api, address }) => api.get(path`allocation/${address.id}`),

  view(alloc, context) {
    const { moment } = context;
    const ports = (alloc.AllocatedResources.Shared.Ports ?? []).map((port) =>
      h("div", {}, `${port.Label} ${port.HostIP}:${port.Value}`),
    );
    const isWanted = alloc.DesiredStatus === "run" && ["pending", "running", "unknown"].includes(alloc.ClientStatus);
    return [
      heading(
        alloc.Name,
        allocStatus(alloc),
        whyButton("alloc", alloc.ID, alloc.Namespace),
        isWanted && stop(alloc, moment),
      ),
      facts([
        ["ID", h("span.mono", { title: alloc.ID }, short(alloc.ID))],
        ["Job", h("a", { href: jobUrl(alloc.JobID, alloc.Namespace) }, alloc.JobID)],
        ["Version", alloc.JobVersion],
        ["Node", nodeLink(alloc.NodeID, alloc.NodeName)],
        ["Placed", relativeTime(alloc.CreateTime, moment)],
        ["Reserves", `${megahertz(alloc.Resources.CPU)}, ${megabytes(alloc.Resources.MemoryMB)}`],
        ["Ports", ports.length > 0 && ports],
        ["Replaces", alloc.PreviousAllocation && allocLink(alloc.PreviousAllocation)],
        ["Replaced by", alloc.NextAllocation && allocLink(alloc.NextAllocation)],
        ["Stopped because", alloc.DesiredDescription],
      ]),
      waiting(alloc.Waiting, moment),
      logsCard(alloc, context),
      Object.entries(alloc.TaskStates ?? {}).map(taskCard),
    ];
  },
};

/** @param {[string, TaskState]} task */
function taskCard([name, { State, Failed, Restarts, Events }]) {
  const events = table([...Events].reverse(), {
    Time: (event) => clock(event.Time),
    Type: (event) => event.Type,
    Event: (event) => h("span.prose", {}, event.DisplayMessage),
  });
  return card(
    `Task ${name}`,
    events,
    h("span.muted", {}, counted(Restarts, "restart")),
    badge(Failed ? "failed" : State),
  );
}

/** @param {Alloc} alloc @param {Moment} moment */
function stop({ ID, Name }, moment) {
  return action(moment, "Stop", {
    title: `Stop ${Name}?`,
    text: "Its tasks are ended, and another alloc takes its place.",
    verb: "Stop the alloc",
    destructive: true,
    act: () => write("PUT", path`allocation/${ID}/stop`, {}),
  });
}
