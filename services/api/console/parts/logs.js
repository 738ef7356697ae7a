// Shows a task's output, and follows it for as long as it is on screen.

import { ApiError, call, path } from "../api.js";
import { h } from "../dom.js";
import { urlWith } from "../address.js";
import { pause, redraw } from "../screen.js";
import { card, empty } from "./widgets.js";

/** How much of the end of the output is kept. */
const KEPT_BYTES = 64 * 1024;
const RETRY = 1_000;
const REDRAW = 200;
const COLOUR_CODES = /\x1b\[[0-9;]*m/g;

/**
 * The log that is being followed. `note` is a status or an error to show below its text.
 * @type {{ name: string, text: string, note: string, stop: AbortController } | null}
 */
let output = null;

/** @param {string} alloc @param {string} task @param {string} type */
function follow(alloc, task, type) {
  const name = JSON.stringify([alloc, task, type]);
  if (output?.name === name) return output;
  output?.stop.abort();
  const current = (output = { name, text: "", note: "Loading…", stop: new AbortController() });
  const { signal } = current.stop;

  async function read() {
    const query = { task, type, follow: true, plain: true, origin: "end", offset: KEPT_BYTES };
    const { body } = await call(path`client/fs/logs/${alloc}`, query, { signal });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    current.text = "";
    current.note = "";
    for (let chunk; (chunk = await reader?.read()) && !chunk.done; ) {
      current.text = (current.text + chunk.value).slice(-KEPT_BYTES);
    }
  }

  // A stream also ends when its api service stops, so it is always reopened.
  async function keepReading() {
    while (!signal.aborted) {
      await read().catch((error) => (current.note = ApiError.from(error).message));
      await pause(current.note ? RETRY : 10 * RETRY, signal);
    }
  }

  async function keepDrawing() {
    for (let drawn = ""; !signal.aborted; await pause(REDRAW)) {
      if (!document.getElementById("output")) current.stop.abort();
      else if (drawn !== (drawn = current.note + current.text)) redraw();
    }
    if (output === current) output = null;
  }

  void keepReading();
  queueMicrotask(keepDrawing);
  return current;
}

/** @param {WholeAlloc} alloc @param {PageContext} context */
export function logsCard(alloc, { address: { query }, moment }) {
  const tasks = Object.keys(alloc.TaskStates ?? {});
  if (moment.past) return card("Logs", empty("Logs stay on the node, and are not part of history."));
  if (!tasks.length) return card("Logs", empty("No task has started yet."));
  const task = tasks.includes(query.task) ? query.task : tasks[0];
  const type = query.stream === "stderr" ? "stderr" : "stdout";
  /** @param {string} name @param {string[]} choices @param {string} chosen */
  const tabs = (name, choices, chosen) =>
    choices.length > 1 &&
    h(
      "nav.tabs",
      { "aria-label": name },
      choices.map((choice) =>
        h("a", { href: urlWith({ [name]: choice }), "aria-current": choice === chosen && "true" }, choice),
      ),
    );
  const { text, note } = follow(alloc.ID, task, type);
  const lines = h("pre", {}, text.replace(COLOUR_CODES, "") || (!note && h("span.muted", {}, "No output.")));
  const content = [
    h("div.output", { id: "output", tabindex: 0, role: "log" }, lines),
    note && h("p.muted.prose", {}, note),
  ];
  return card("Logs", content, tabs("task", tasks, task), tabs("stream", ["stdout", "stderr"], type));
}
