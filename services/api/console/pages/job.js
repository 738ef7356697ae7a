// The page of one job: its groups, its deployment, its allocs over time and its versions.

import { path, write } from "../api.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { allocsCard, loadAllocs } from "../parts/allocs.js";
import { action } from "../parts/dialog.js";
import { jobDiff } from "../parts/diff.js";
import { loadTimeline, timelineCard } from "../parts/timeline.js";
import {
  badge,
  card,
  clock,
  facts,
  heading,
  labels,
  statusBar,
  momentLink,
  table,
  waiting,
  relativeTime,
  whyButton,
} from "../parts/widgets.js";
import { jobUrl, url } from "../address.js";
import { jobStatus } from "./jobs.js";

/** @typedef {{ Versions: Job[], Diffs: Diff[] | null, Authors: string[] }} Versions */
/** @typedef {import("../parts/timeline.js").Timeline} Timeline */

/** @type {Page<[Versions, Summary, Deployment | null, Paged<Alloc>, Timeline, Launch[]]>} */
export const job = {
  kind: "job",
  title: ({ id }) => id,
  scope: ({ id, query }) => ({ job: id, namespace: query.namespace ?? "default" }),

  load(context) {
    const route = path`job/${context.address.id}`;
    const { namespace } = context.address.query;
    const versions = context.api.get(`${route}/versions`, { namespace, diffs: true });
    /** @param {Versions} versions */
    const loadLaunches = ({ Versions: [latest] }) =>
      latest.Periodic || latest.ParameterizedJob ? context.api.get(path`orch/launches/${latest.ID}`, { namespace }) : [];
    return Promise.all([
      versions,
      context.api.get(`${route}/summary`, { namespace }),
      context.api.get(`${route}/deployment`, { namespace }),
      loadAllocs(context, `${route}/allocations`),
      loadTimeline(context, `${route}/allocations`),
      versions.then(loadLaunches),
    ]);
  },

  view([versions, summary, deployment, allocs, timeline, launches], context) {
    const [latest] = versions.Versions;
    const { moment } = context;
    const hasChildren = Object.values(summary.Children ?? {}).some(Boolean);
    return [
      heading(
        latest.ID,
        jobStatus(latest),
        whyButton("job", latest.ID, latest.Namespace),
        !latest.Stop && stop(latest, moment),
      ),
      facts([
        ["Name", latest.Name],
        ["Type", latest.Type],
        ["Version", latest.Version],
        ["Namespace", latest.Namespace],
        ["Priority", latest.Priority],
        ["Datacenters", latest.Datacenters.join(", ")],
        ["Submitted", relativeTime(latest.SubmitTime, moment)],
        [
          "Launched by",
          latest.ParentID && h("a", { href: jobUrl(latest.ParentID, latest.Namespace) }, latest.ParentID),
        ],
        [
          "Launched",
          hasChildren &&
            h("a.subtle", { href: url("jobs", "", { find: `${latest.ID}/` }) }, statusBar(summary.Children ?? {})),
        ],
      ]),
      waiting(summary.Waiting, moment),
      h("div.columns", {}, groupsCard(latest, summary, moment), deployment && deploymentCard(deployment, moment)),
      launches.length > 0 && launchesCard(launches, latest.Namespace),
      timelineCard(timeline, context),
      allocsCard(allocs, moment, "job"),
      versionsCard(versions, moment),
      Object.keys(latest.Meta ?? {}).length > 0 && card("Meta", labels(latest.Meta)),
    ];
  },
};

/** @param {Job} job @param {Moment} moment */
function stop({ ID, Namespace: namespace }, moment) {
  return action(moment, "Stop", {
    title: `Stop ${ID}?`,
    text: "All of its tasks are ended. Its history stays.",
    fields: [{ name: "purge", label: "Also remove it from the list of jobs", type: "checkbox" }],
    verb: "Stop the job",
    destructive: true,
    act: ({ purge }) => write("DELETE", path`job/${ID}`, { namespace, purge: Boolean(purge) }),
  });
}

/** @param {Job} job @param {Summary} summary @param {Moment} moment */
function groupsCard({ ID, Namespace: namespace, Type, Stop, TaskGroups, JobModifyIndex }, { Summary }, moment) {
  /** @param {Job["TaskGroups"][number]} group */
  const scale = ({ Name, Count }) =>
    action(moment, "Scale", {
      title: `Scale ${Name}`,
      text: `It asks for ${counted(Count, "alloc")} now. A lower count ends the others.`,
      fields: [{ name: "count", label: "Count", type: "number", min: 0, required: true, value: Count }],
      verb: "Scale the group",
      act: ({ count }) =>
        write(
          "PUT",
          path`job/${ID}/scale`,
          { namespace },
          { Target: { Group: Name }, Count: Number(count), JobModifyIndex },
        ),
    });
  return card(
    "Groups",
    table(TaskGroups, {
      Group: (group) => h("span.prose", {}, group.Name),
      Count: (group) => group.Count,
      Allocs: (group) => statusBar(Summary[group.Name] ?? {}),
      "": !Stop && !Type.startsWith("sys") && scale,
    }),
  );
}

/** @param {Launch[]} launches @param {string} namespace */
function launchesCard(launches, namespace) {
  return card(
    "Launches",
    table(launches, {
      Child: (launch) => h("span.prose", {}, launch.ID),
      Status: (launch) => badge(launch.Status),
      Launched: (launch) => clock(launch.Launched),
      Ended: (launch) => launch.Ended && clock(launch.Ended),
      By: (launch) => h("span.prose", {}, launch.Actor),
      Cause: (launch) => h("span.prose", {}, launch.Cause),
      "": (launch) => whyButton("job", launch.ID, namespace),
    }),
  );
}

/** @param {Deployment} deployment @param {Moment} moment */
function deploymentCard({ ID, JobVersion, Status, StatusDescription, TaskGroups }, moment) {
  const groups = Object.entries(TaskGroups);
  const isActive = Status === "running" || Status === "paused";
  const rows = table(groups, {
    Group: ([name]) => h("span.prose", {}, name),
    Canaries:
      groups.some(([, group]) => group.DesiredCanaries) &&
        (([, group]) => (group.Promoted ? "promoted" : group.DesiredCanaries)),
    Progress: ([, group]) =>
      statusBar({
        healthy: group.HealthyAllocs,
        unhealthy: group.UnhealthyAllocs,
        starting: group.PlacedAllocs - group.HealthyAllocs - group.UnhealthyAllocs,
        "to go": group.DesiredTotal - group.PlacedAllocs,
      }),
  });
  const promote =
    isActive &&
    groups.some(([, group]) => group.DesiredCanaries && !group.Promoted) &&
    action(moment, "Promote", {
      title: `Promote version ${JobVersion}?`,
      text: "The canaries are accepted, and the other allocs are replaced.",
      verb: "Promote the canaries",
      act: () => write("PUT", path`deployment/promote/${ID}`, {}, { All: true }),
    });
  return card(`Rollout of version ${JobVersion}`, [rows, h("p.muted", {}, StatusDescription)], badge(Status), promote);
}

/** @param {Versions} versions @param {Moment} moment */
function versionsCard({ Versions, Diffs, Authors }, moment) {
  const [{ ID, Namespace: namespace, Version: current }] = Versions;
  /** @param {Job} job */
  const revert = ({ Version, Stop }) =>
    Version !== current &&
    !Stop &&
    action(moment, "Revert", {
      title: `Revert to version ${Version}?`,
      text: "It is submitted again as a new version, and the allocs that differ from it are replaced.",
      verb: "Revert the job",
      destructive: true,
      act: () =>
        write("PUT", path`job/${ID}/revert`, { namespace }, { JobVersion: Version, EnforcePriorVersion: current }),
    });
  /** @param {Diff | undefined} diff */
  const changes = (diff) => diff && h("details", {}, h("summary", {}, "What changed"), jobDiff(diff));
  return card(
    "Versions",
    table(Versions, {
      Version: (version) => h(
        "span.badges",
        {},
        version.Version,
        version.Stable && badge("stable"),
        version.Stop && badge("stopped"),
      ),
      Tag: ({ VersionTag: tag }) => tag && h("span", { title: tag.Description }, tag.Name),
      Submitted: (version) => relativeTime(version.SubmitTime, moment),
      Author: (version) => h("span.prose", {}, Authors[Versions.indexOf(version)]),
      Index: (version) => momentLink(version.JobModifyIndex),
      Changes: (version) => changes(Diffs?.[Versions.indexOf(version)]),
      "": revert,
    }),
  );
}
