// A table of events, newest first. Each links to its moment and to the explanation of its object.

import { h } from "../dom.js";
import { whyUrl } from "../address.js";
import { clock, momentLink, table } from "./widgets.js";

/**
 * Returns the link to the explanation of the object that an event is about.
 * @param {LogEvent} event
 */
function explanationUrl({ data }) {
  /** @type {string | undefined} */
  const key = data?.job ?? data?.definition?.job;
  const [, namespace, job] = key?.match(/^([^/]*)\/(.*)$/s) ?? [];
  if (data?.alloc) return whyUrl("alloc", data.alloc, namespace);
  if (job) return whyUrl("job", job, namespace);
  return data?.node && whyUrl("node", data.node);
}

/** @param {LogEvent[]} events @param {"brief" | "full"} detail */
export function eventList(events, detail) {
  return table(
    [...events].reverse(),
    {
      Time: (event) => clock(event.time),
      Index: (event) => momentLink(event.index),
      Type: detail === "full" && ((event) => event.type),
      Actor: (event) => h("span.muted", {}, event.actor),
      Event: (event) => h("a.prose.subtle", { href: explanationUrl(event) }, event.summary),
    },
    "No events.",
  );
}
