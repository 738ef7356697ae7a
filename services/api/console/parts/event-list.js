// Events, newest first, each with its moment and its story.

import { h } from "../dom.js";
import { whyUrl } from "../place.js";
import { clock, momentLink, table } from "./widgets.js";

/**
 * The story that an event is part of.
 * @param {LogEvent} event
 */
function storyUrl({ data }) {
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
      Time: (it) => clock(it.time),
      Index: (it) => momentLink(it.index),
      Type: detail === "full" && ((it) => it.type),
      Actor: (it) => h("span.muted", {}, it.actor),
      Event: (it) => h("a.prose.subtle", { href: storyUrl(it) }, it.summary),
    },
    "No events.",
  );
}
