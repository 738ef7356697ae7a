// The panel that explains the history of a job, an alloc, an eval or a node. It can be open beside any page.

import { path } from "../api.js";
import { h } from "../dom.js";
import { counted, short } from "../format.js";
import { urlWith } from "../address.js";
import { badge, clock, empty, momentLink, waiting } from "./widgets.js";

/** @param {PageContext} context @returns {Promise<Explanation>} */
export function loadExplanation({ api, address: { query } }) {
  return api.get(path`orch/why/${query.why}`, {
    kind: query.kind,
    namespace: query.of ?? (query.kind === "job" ? null : "*"),
  });
}

/** @param {import("../feed.js").Feed<Explanation>} feed @param {PageAddress} address */
export function explanationPanel({ shown, error }, { query: { why, kind } }) {
  return h(
    "aside",
    { id: "explanation", tabindex: -1, "aria-label": "Why" },
    h(
      "div.heading",
      {},
      h("h2", {}, `Why: ${kind ?? ""} ${kind === "job" ? why : short(why)}`),
      shown && badge(shown.data.Status),
      h("div.actions", {}, h("a.button", { href: urlWith({ why: null, kind: null, of: null }) }, "Close")),
    ),
    shown ? explanationView(shown.data, shown.context.moment) : empty(error?.message ?? "Reading history…"),
  );
}

/** @param {Explanation} explanation @param {Moment} moment */
function explanationView({ Summary, Lines, Omitted, Launches, Waiting }, moment) {
  const lines = Lines.map((line) =>
    h(
      "li",
      { class: line.Actor.startsWith("user:") && "by-user" },
      h("div.byline", {}, clock(line.Time), momentLink(line.Index), h("span", {}, line.Actor)),
      h("div.prose", {}, line.Text),
      line.Details.map((detail) => h("div.prose.muted", {}, detail)),
    ),
  );
  const launches = Launches.map((launch) =>
    h(
      "li",
      {},
      h("div.byline", {}, clock(launch.Launched), momentLink(launch.Index), h("span", {}, launch.Actor)),
      h("div.prose", {}, badge(launch.Status), " ", launch.ID),
      launch.Cause && h("div.prose.muted", {}, launch.Cause),
    ),
  );
  return [
    h("p.prose", {}, Summary),
    waiting(Waiting, moment),
    h("ol.explanation", {}, lines),
    Launches.length > 0 && [h("h3", {}, "Launches"), h("ol.explanation", {}, launches)],
    Omitted > 0 && empty(`${counted(Omitted, "line")} left out.`),
  ];
}
