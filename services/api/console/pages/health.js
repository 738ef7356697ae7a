// The projections of each control process, and the state of compaction.

import { Tail, unlessDenied } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, dateAndTime, millis, number } from "../format.js";
import { eventList } from "../parts/event-list.js";
import { badge, card, empty, facts, heading, momentLink, table, relativeTime } from "../parts/widgets.js";

const SCOPE = { type: "LogCompacted,SchedulerElected" };

const tail = new Tail(10);

/**
 * The first two parts of the data are `false` in the past, which has no such measurements. The second is null if the
 * token may not read it.
 * @type {Page<[Extent | false, { Processes: Process[] } | null | false, LogEvent[]]>}
 */
export const health = {
  title: () => "Health",
  scope: () => SCOPE,
  load: (context) =>
    Promise.all([
      !context.moment.past && context.api.get("orch/log", { namespace: "*" }),
      !context.moment.past && unlessDenied(context.api.get("orch/projections")),
      tail.read(context, SCOPE),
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
    all.flatMap((process) => process.Projections.map((projection) => ({ process, ...projection }))),
    {
      Process: (row) => row.process.Name,
      Services: (row) => row.process.Services.join(", "),
      Projection: (row) => row.Name,
      Version: (row) => row.Version,
      Cursor: (row) => momentLink(row.Cursor),
      Lag: (row) => (row.Lag === null ? "unknown" : counted(row.Lag, "record")),
      "Last operation": ({ process: { Chore } }) =>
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
    ["Last compaction", last?.Time ? [relativeTime(last.Time, moment), ", through ", momentLink(last.Cut)] : "never"],
  ]);
}
