// The audit trail, newest first, up to the moment that is shown.

import { PAGE_ROWS } from "../api.js";
import { h } from "../dom.js";
import { dateAndTime, millis, number, short } from "../format.js";
import { empty, filterBox, heading, momentLink, pager, table } from "../parts/widgets.js";

/**
 * An invalid filter, such as a half-typed one, is returned as its message instead of thrown, so that the inputs stay on
 * screen.
 * @type {Page<AuditPage | string>}
 */
export const audit = {
  title: () => "Audit",
  load: ({ api, address: { query } }) =>
    api
      .get("orch/audit", { actor: query.actor, kind: query.act, next_token: query.page, per_page: PAGE_ROWS })
      .catch((error) => (error.status === 400 ? error.message : Promise.reject(error))),
  view: (page) => [
    heading("Audit"),
    h("div.filters", {}, filterBox("actor", "Name or accessor"), filterBox("act", "Kinds, as in VariableRead")),
    h("div.card", {}, typeof page === "string" ? empty(page) : trail(page)),
  ],
};

/** @param {AuditPage} page */
function trail({ Entries, Waiting, Holes, NextToken }) {
  /** @param {string} words */
  const note = (words) => h("p.muted.prose", {}, words);
  return [
    Waiting && note(`Entries that wait on disk: ${Waiting.Count}. The log does not take them: ${Waiting.Reason}.`),
    Holes.map(({ first, last }) => note(`The records from index ${first} to ${last} are lost.`)),
    table(
      [...(Waiting?.Entries ?? []), ...Entries],
      {
        Time: (entry) => h("time.mono", {}, dateAndTime(millis(entry.Time))),
        Index: (entry) => (entry.Index === null ? "waiting" : momentLink(entry.Index)),
        Actor: (entry) => entry.Actor,
        Accessor: ({ AccessorID }) => AccessorID && h("span.mono", { title: AccessorID }, short(AccessorID)),
        Address: (entry) => h("span.mono", {}, entry.Address),
        Kind: (entry) => entry.Kind,
        Act: ({ Summary, Count }) => h("span.prose", {}, Summary, Count > 1 && ` (${number(Count)} times)`),
      },
      NextToken ? "No entries in the latest history." : "No entries.",
    ),
    pager({ rows: Entries, next: NextToken }),
  ];
}
