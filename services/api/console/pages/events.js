// The latest events in the log, up to the moment that is shown.

import { ApiError, Tail } from "../api.js";
import { h } from "../dom.js";
import { eventList } from "../parts/event-list.js";
import { empty, filterBox, heading } from "../parts/widgets.js";
import { urlWith } from "../address.js";

const FILTERS = {
  job: "Job ID",
  alloc: "Alloc ID prefix",
  node: "Node ID prefix",
  type: "Types, as in AllocEnded",
  actor: "Actor, as in user",
};

const tail = new Tail(200);

/** @param {PageAddress} address */
const filter = ({ query }) => Object.fromEntries(Object.keys(FILTERS).map((name) => [name, query[name]]));

/**
 * An invalid filter, such as a half-typed one, is returned as data instead of thrown, so that the inputs stay on
 * screen.
 * @type {Page<LogEvent[] | ApiError>}
 */
export const events = {
  title: () => "Events",
  scope: filter,
  load: (context) =>
    tail
      .read(context, filter(context.address))
      .catch((error) => (error.status === 400 ? error : Promise.reject(error))),
  view: (found) => [
    heading("Events"),
    h(
      "div.filters",
      {},
      Object.entries(FILTERS).map(([name, label]) => filterBox(name, label)),
    ),
    h(
      "div.card",
      {},
      found instanceof ApiError
        ? empty(found.message)
        : [
            eventList(found, "full"),
            found.length === tail.size &&
              h("nav.pager", {}, h("a.button", { href: urlWith({ at: found[0].index }) }, "Earlier")),
          ],
    ),
  ],
};
