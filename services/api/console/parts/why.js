// The story of a job, an alloc, an eval or a node, in a panel beside any page.

import { path } from "../api.js";
import { h } from "../dom.js";
import { counted, short } from "../format.js";
import { varied } from "../place.js";
import { badge, clock, empty, momentLink, waiting } from "./widgets.js";

/** @param {Scene} scene @returns {Promise<Story>} */
export function loadStory({ api, place: { query } }) {
  return api.get(path`orch/why/${query.why}`, {
    kind: query.kind,
    namespace: query.of ?? (query.kind === "job" ? null : "*"),
  });
}

/** @param {import("../feed.js").Feed<Story>} feed @param {Place} place */
export function storyPanel({ shown, error }, { query: { why, kind } }) {
  return h(
    "aside",
    { id: "story", tabindex: -1, "aria-label": "Why" },
    h(
      "div.heading",
      {},
      h("h2", {}, `Why: ${kind ?? ""} ${kind === "job" ? why : short(why)}`),
      shown && badge(shown.data.Status),
      h("div.actions", {}, h("a.button", { href: varied({ why: null, kind: null, of: null }) }, "Close")),
    ),
    shown ? story(shown.data, shown.scene.moment) : empty(error?.message ?? "Reading history…"),
  );
}

/** @param {Story} story @param {Moment} moment */
function story({ Lines, Omitted, Waiting }, moment) {
  const lines = Lines.map((line) =>
    h(
      "li",
      { class: line.Actor.startsWith("user:") && "asked" },
      h("div.byline", {}, clock(line.Time), momentLink(line.Index), h("span", {}, line.Actor)),
      h("div.prose", {}, line.Text),
      line.Details.map((detail) => h("div.prose.muted", {}, detail)),
    ),
  );
  return [
    waiting(Waiting, moment),
    h("ol.story", {}, lines),
    Omitted > 0 && empty(`${counted(Omitted, "line")} left out.`),
  ];
}
