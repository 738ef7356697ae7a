// The time bar, with which the user picks the moment that a page shows: a slider over the log's indexes, and buttons
// that step through its records.

import { Reader } from "../api.js";
import { h } from "../dom.js";
import { localTime } from "../format.js";
import { navigate, urlWith } from "../address.js";
import { redraw } from "../screen.js";

/** How long the log's first and last index are cached. The last one is also raised whenever a later index is shown. */
const EXTENT_CACHE_TIME = 10_000;

const log = new Reader(undefined, new AbortController().signal);
const extent = { first: 1, last: 1, fetchedAt: -Infinity };
/** The summary of the record at the moment that is shown. */
let caption = { index: 0, text: "" };
/** While the user holds the slider, its range is not updated. */
let isHeld = false;

/** @param {Moment} moment */
function refresh({ index, past }) {
  if (!isHeld) extent.last = Math.max(extent.last, index);
  if (!isHeld && performance.now() - extent.fetchedAt > EXTENT_CACHE_TIME) {
    extent.fetchedAt = performance.now();
    /** @param {Extent} latest */
    const take = (latest) => Object.assign(extent, { first: latest.FirstIndex, last: latest.LastIndex });
    log
      .get("orch/log", { namespace: "*" })
      .then(take)
      .then(redraw, () => {});
  }
  if (past && caption.index !== index) {
    const requested = (caption = { index, text: "" });
    /** @param {LogEvent[]} events */
    const take = (events) => (requested.text = describe(events));
    log
      .events({ from: index, to: index })
      .then(take)
      .then(redraw, () => {});
  }
}

/** @param {LogEvent[]} events */
function describe(events) {
  // `OrdersSent` is only a header for the orders in its record, so it is skipped.
  const [first, ...others] = events.filter((event) => event.type !== "OrdersSent");
  return first ? `${first.actor}: ${first.summary}${others.length ? `, and ${others.length} more` : ""}` : "";
}

/**
 * Goes to the next or previous record that matches the event filter `scope`.
 * Stepping past the last one returns to the present.
 * @param {Moment} moment @param {Query} scope @param {1 | -1} direction
 */
export async function step({ index, past }, scope, direction) {
  const span = direction > 0 ? { from: index + 1, limit: 1 } : { to: past ? index - 1 : index, last: 1 };
  if (direction > 0 ? !past : index <= extent.first) return;
  const found = await log.events({ ...scope, ...span }).catch(() => null);
  if (found?.length || (found && direction > 0)) navigate(urlWith({ at: found[0]?.index, page: null }));
}

/** @param {PageAddress} address @param {Moment | null} moment @param {Query} scope */
export function timeBar({ query: { at } }, moment, scope) {
  if (moment) refresh(moment);
  const disabled = !moment;
  /** @param {{ target: HTMLInputElement }} event */
  const slide = ({ target }) =>
    navigate(urlWith({ at: target.value === target.max ? null : target.value, page: null }), "replace");
  /** @param {{ target: HTMLInputElement }} event */
  const jump = ({ target }) =>
    target.valueAsNumber > 0 && navigate(urlWith({ at: new Date(target.value).toISOString() }));
  const slider = h("input", {
    type: "range",
    "aria-label": "Moment",
    disabled,
    min: extent.first,
    max: extent.last + 1,
    value: at ? Number(at) || moment?.index : extent.last + 1,
    oninput: slide,
    onpointerdown: () => (isHeld = true),
    onpointerup: () => (isHeld = false),
    onpointercancel: () => (isHeld = false),
  });
  /** @param {1 | -1} direction @param {string} label @param {string} sign */
  const stepper = (direction, label, sign) =>
    h(
      "button",
      {
        "aria-label": label,
        title: label,
        disabled: disabled || (direction > 0 && !at),
        onclick: () => moment && step(moment, scope, direction),
      },
      sign,
    );
  return h(
    "div.time",
    { role: "group", "aria-label": "Time" },
    h(
      "div.controls",
      {},
      h("div.steps", {}, stepper(-1, "Previous event", "‹"), stepper(1, "Next event", "›")),
      slider,
      at ? h("a.button.primary", { href: urlWith({ at: null }) }, "Back to now") : h("span.live", {}, "Live"),
    ),
    at &&
      moment?.past &&
      h(
        "div.caption",
        { role: "status" },
        h("strong", {}, "The past, read-only"),
        h("input", {
          type: "datetime-local",
          step: 1,
          "aria-label": "Time",
          value: localTime(moment.time),
          onchange: jump,
        }),
        h("span.mono", {}, `#${moment.index}`),
        h("span.record-summary", { title: caption.text }, caption.text),
      ),
  );
}
