// A dialog that confirms an action, and shows the error if the API refuses it.

import { ApiError } from "../api.js";
import { h, render } from "../dom.js";

/**
 * @typedef {object} Confirmation
 * @property {string} title
 * @property {string} text What will happen.
 * @property {({ name: string, label: string } & Attributes)[]} [fields]
 * @property {string} verb The label of the button that confirms.
 * @property {boolean} [destructive]
 * @property {(answers: Record<string, string>) => Promise<unknown>} act
 */

/** @param {Confirmation} confirmation */
export function confirmAction({ title, text, fields = [], verb, destructive, act }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.onclose = () => dialog.remove();
  dialog.ariaLabel = title;

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    const values = [...new FormData(event.target)].map(([name, value]) => [name, String(value)]);
    draw("", true);
    await act(Object.fromEntries(values)).then(
      () => dialog.close(),
      (error) => draw(ApiError.from(error).message, false),
    );
  }

  /** @param {string} errorMessage @param {boolean} disabled */
  function draw(errorMessage, disabled) {
    render(
      dialog,
      h(
        "form",
        { onsubmit },
        h("h2", {}, title),
        h("p", {}, text),
        fields.map(({ label, ...field }) => h("label", {}, label, h("input", field))),
        errorMessage && h("p.notice.bad.prose", { role: "alert" }, errorMessage),
        h(
          "div.actions",
          {},
          h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
          h("button", { class: destructive ? "danger" : "primary", disabled }, verb),
        ),
      ),
    );
  }

  draw("", false);
  dialog.showModal();
}

/**
 * A button that opens a confirmation dialog. It is disabled while the past is shown, which is read-only.
 * @param {Moment} moment
 * @param {string} label
 * @param {Confirmation} confirmation
 */
export function action(moment, label, confirmation) {
  const title = moment.past && "The past is read-only";
  return h("button", { disabled: moment.past, title, onclick: () => confirmAction(confirmation) }, label);
}
