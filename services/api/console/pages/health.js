// The projections of each control process, and how compaction keeps up.

import { Tail, unlessDenied } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, dateAndTime, millis, number } from "../format.js";
import { eventList } from "../parts/event-list.js";
import { badge, card, empty, facts, heading, momentLink, table, when } from "../parts/widgets.js";

const SCOPE = { type: "LogCompacted,SchedulerElected" };

const tail = new Tail(10);

/** @type {Page<[Extent | false, { Processes: Process[] } | null | false, LogEvent[]]>} */
export const health = {
  title: () => "Health",
  scope: () => SCOPE,
  load: (scene) =>
    Promise.all([
      !scene.moment.past && scene.api.get("orch/log", { namespace: "*" }),
      !scene.moment.past && unlessDenied(scene.api.get("orch/projections")),
      tail.read(scene, SCOPE),
    ]),
  view: ([extent, projections, events], { moment }) => [
    heading("Health"),
    extent
      ? [
          card(
            "Projections",
            projections ? processes(projections.Processes) : empty("This token may not read the operator's routes."),
          ),
          card("The log and its archive", sizes(extent, moment)),
        ]
      : h("div.card", {}, empty("Lags and sizes are measured, not logged, so they have no past.")),
    card("Compactions and elections", eventList(events, "brief")),
  ],
};

/** @param {Process[]} all */
function processes(all) {
  return table(
    all.flatMap((process) => process.Projections.map((it) => ({ process, ...it }))),
    {
      Process: (it) => it.process.Name,
      Services: (it) => it.process.Services.join(", "),
      Projection: (it) => it.Name,
      Version: (it) => it.Version,
      Cursor: (it) => momentLink(it.Cursor),
      Lag: (it) => (it.Lag === null ? "unknown" : counted(it.Lag, "record")),
      "Last chore": ({ process: { Chore } }) =>
        Chore ? h("span.badges", { title: Chore.Error }, Chore.Action, badge(Chore.State)) : "none",
    },
    "No control process answered.",
  );
}

/** @param {Extent} extent @param {Moment} moment */
function sizes({ FirstIndex, FirstTime, LastIndex, Hot, Archive, LastCompaction: last }, moment) {
  return facts([
    ["History since", FirstTime && dateAndTime(millis(FirstTime))],
    ["Indexes", `${number(FirstIndex)} to ${number(LastIndex)}`],
    ["Hot log", `${counted(Hot.Records, "record")}, ${bytes(Hot.Bytes)}`],
    ["Archive", `${counted(Archive.Segments, "segment")}, ${counted(Archive.Bases, "base")}, ${bytes(Archive.Bytes)}`],
    ["Last compaction", last?.Time ? [when(last.Time, moment), ", through ", momentLink(last.Cut)] : "never"],
  ]);
}
