// What stands in for a page that cannot be shown, or cannot be kept fresh.

import { token } from "../api.js";
import { h } from "../dom.js";
import { go, varied } from "../place.js";
import { ask } from "./dialog.js";
import { whyButton } from "./widgets.js";

export function askForToken() {
  ask({
    title: "Use a token",
    text: "It is kept in this browser, and sent only to this cluster. Leave it empty to forget it.",
    fields: [
      { name: "secret", label: "The token's secret ID", type: "password", autocomplete: "off", pattern: "[ -~]*" },
    ],
    verb: "Use it",
    async act({ secret }) {
      token.set(secret.trim());
      go(varied({}), "replace");
    },
  });
}

/** @param {string} title @param {Child[]} rest */
const state = (title, ...rest) => h("div.state", { role: "status" }, h("h1", {}, title), rest);

/**
 * @param {import("../api.js").ApiError | null} error
 * @param {Place} place
 * @param {Kind} [kind] What the page is about.
 */
export function placeholder(error, place, kind) {
  if (!error) return h("div.state.loading", { role: "status" }, "Loading…");
  const said = h("p.prose", {}, error.message);
  if (error.isPassing) return state("Disconnected", said, h("p", {}, "The console keeps trying."));
  if (error.status === 403) return state("Denied", said, h("button.primary", { onclick: askForToken }, "Use a token"));
  if (error.status === 404 && kind) {
    return state(
      `No such ${kind} ${place.query.at ? "at this moment" : "now"}`,
      h("p.mono", {}, place.id),
      h("p", {}, "If it was there at another time, move the slider, or ask for its story."),
      whyButton(kind, place.id, place.query.namespace),
    );
  }
  return state(error.status === 410 ? "That is past the retention" : "This cannot be shown", said);
}

/** @param {import("../feed.js").Feed<unknown>} feed */
export function outage({ shown, error }) {
  return (
    shown &&
    error &&
    h(
      "div.outage",
      { role: "alert" },
      h("strong", {}, "Disconnected. "),
      error.message,
      " What is shown may be out of date. The console keeps trying.",
    )
  );
}
