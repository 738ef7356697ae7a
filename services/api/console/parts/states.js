// What is shown when a page is loading, cannot be shown, or is out of date.

import { token } from "../api.js";
import { h } from "../dom.js";
import { navigate, urlWith } from "../address.js";
import { confirmAction } from "./dialog.js";
import { whyButton } from "./widgets.js";

export function askForToken() {
  confirmAction({
    title: "Use a token",
    text: "It is kept in this browser, and sent only to this cluster. Leave it empty to forget it.",
    fields: [
      { name: "secret", label: "The token's secret ID", type: "password", autocomplete: "off", pattern: "[ -~]*" },
    ],
    verb: "Use it",
    async act({ secret }) {
      token.set(secret.trim());
      navigate(urlWith({}), "replace");
    },
  });
}

/** @param {string} title @param {Child[]} rest */
const state = (title, ...rest) => h("div.state", { role: "status" }, h("h1", {}, title), rest);

/**
 * @param {import("../api.js").ApiError | null} error
 * @param {PageAddress} address
 * @param {Kind} [kind] What the page is about.
 */
export function placeholder(error, address, kind) {
  if (!error) return h("div.state.loading", { role: "status" }, "Loading…");
  const message = h("p.prose", {}, error.message);
  if (error.isTransient) return state("Disconnected", message, h("p", {}, "The console keeps trying."));
  if (error.status === 403) {
    return state("Denied", message, h("button.primary", { onclick: askForToken }, "Use a token"));
  }
  if (error.status === 404 && kind) {
    return state(
      `No such ${kind} ${address.query.at ? "at this moment" : "now"}`,
      h("p.mono", {}, address.id),
      h("p", {}, "If it was there at another time, move the slider, or ask why it is gone."),
      whyButton(kind, address.id, address.query.namespace),
    );
  }
  return state(error.status === 410 ? "That is past the retention" : "This cannot be shown", message);
}

/**
 * The banner for a page that still shows old data because reloading it failed.
 * @param {import("../feed.js").Feed<unknown>} feed
 */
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
