// One alloc: what it holds, its tasks' events, and their output.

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
  when,
  whyButton,
} from "../parts/widgets.js";
import { jobUrl } from "../place.js";

/** @type {Page<WholeAlloc>} */
export const alloc = {
  kind: "alloc",
  title: ({ id }) => `Alloc ${short(id)}`,
  scope: ({ id }) => ({ alloc: id }),
  load: ({ api, place }) => api.get(path`allocation/${place.id}`),

  view(it, scene) {
    const { moment } = scene;
    const ports = (it.AllocatedResources.Shared.Ports ?? []).map((port) =>
      h("div", {}, `${port.Label} ${port.HostIP}:${port.Value}`),
    );
    const isWanted = it.DesiredStatus === "run" && ["pending", "running", "unknown"].includes(it.ClientStatus);
    return [
      heading(it.Name, allocStatus(it), whyButton("alloc", it.ID, it.Namespace), isWanted && stop(it, moment)),
      facts([
        ["ID", h("span.mono", { title: it.ID }, short(it.ID))],
        ["Job", h("a", { href: jobUrl(it.JobID, it.Namespace) }, it.JobID)],
        ["Version", it.JobVersion],
        ["Node", nodeLink(it.NodeID, it.NodeName)],
        ["Placed", when(it.CreateTime, moment)],
        ["Reserves", `${megahertz(it.Resources.CPU)}, ${megabytes(it.Resources.MemoryMB)}`],
        ["Ports", ports.length > 0 && ports],
        ["Replaces", it.PreviousAllocation && allocLink(it.PreviousAllocation)],
        ["Replaced by", it.NextAllocation && allocLink(it.NextAllocation)],
        ["Stopped because", it.DesiredDescription],
      ]),
      waiting(it.Waiting, moment),
      logsCard(it, scene),
      Object.entries(it.TaskStates ?? {}).map(taskCard),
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
