// The end of the log, up to the moment that is shown.

import { ApiError, Tail } from "../api.js";
import { h } from "../dom.js";
import { eventList } from "../parts/event-list.js";
import { empty, filterBox, heading } from "../parts/widgets.js";
import { varied } from "../place.js";

const FILTERS = {
  job: "Job ID",
  alloc: "Alloc ID prefix",
  node: "Node ID prefix",
  type: "Types, as in AllocEnded",
  actor: "Actor, as in user",
};

const tail = new Tail(200);

/** @param {Place} place */
const filter = ({ query }) => Object.fromEntries(Object.keys(FILTERS).map((name) => [name, query[name]]));

/**
 * A filter that is half typed is refused, and its boxes must stay.
 * @type {Page<LogEvent[] | ApiError>}
 */
export const events = {
  title: () => "Events",
  scope: filter,
  load: (scene) =>
    tail.read(scene, filter(scene.place)).catch((error) => (error.status === 400 ? error : Promise.reject(error))),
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
              h("nav.pager", {}, h("a.button", { href: varied({ at: found[0].index }) }, "Earlier")),
          ],
    ),
  ],
};
