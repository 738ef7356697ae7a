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
 * @property {(answers: Record<string, string>) => Promise<Child>} [preview] Shows what would happen, on request.
 * @property {(answers: Record<string, string>) => Promise<unknown>} act
 */

/** @param {Confirmation} confirmation */
export function confirmAction({ title, text, fields = [], verb, destructive, preview, act }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.onclose = () => dialog.remove();
  dialog.ariaLabel = title;
  /** @type {Child} */
  let previewed = null;

  /** @param {HTMLFormElement} form */
  const answers = (form) => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));

  /** @param {{ target: { form: HTMLFormElement } }} event */
  async function showPreview({ target: { form } }) {
    if (!preview || !form.reportValidity()) return;
    const given = answers(form);
    previewed = h("p", { role: "status" }, "Working it out…");
    draw("", false);
    try {
      previewed = await preview(given);
      draw("", false);
    } catch (error) {
      previewed = null;
      draw(ApiError.from(error).message, false);
    }
  }

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    const given = answers(event.target);
    draw("", true);
    await act(given).then(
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
        previewed,
        errorMessage && h("p.notice.bad.prose", { role: "alert" }, errorMessage),
        h(
          "div.actions",
          {},
          h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
          preview && h("button", { type: "button", disabled, onclick: showPreview }, "What would happen?"),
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
