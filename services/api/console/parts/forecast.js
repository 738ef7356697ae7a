// What `orchctl whatif` foretells: a few sentences, and each group that is affected.

import { call } from "../api.js";
import { h } from "../dom.js";
import { table } from "./widgets.js";

/** The most groups that are listed. Those with allocs that would not fit come first. */
const SHOWN = 50;

/** @param {object} scenario @returns {Promise<Child>} */
export async function forecast(scenario) {
  const response = await call("orch/whatif", {}, { method: "POST", body: JSON.stringify(scenario) });
  /** @type {Forecast} */
  const { Summary, Groups } = await response.json();
  const groups = [...Groups].sort((one, other) => other.Unplaced - one.Unplaced).slice(0, SHOWN);
  /** @param {GroupForecast} group */
  const name = ({ Namespace, JobID, TaskGroup }) =>
    `${Namespace === "default" ? "" : `${Namespace}/`}${JobID}.${TaskGroup}`;
  return h(
    "div.forecast",
    { role: "status" },
    h("p", {}, Summary.join(" ")),
    groups.length > 0 &&
      table(groups, {
        Group: name,
        Moved: (group) => String(group.Moved),
        Stopped: (group) => String(group.Stopped),
        Unplaced: (group) => String(group.Unplaced),
      }),
    Groups.length > SHOWN && h("p", {}, `${Groups.length - SHOWN} more groups; orchctl whatif lists them all.`),
    groups.map((group) => group.Notes.map((note) => h("p.prose", {}, `${name(group)}: ${note}`))),
  );
}
