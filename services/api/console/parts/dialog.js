// Asks before an action, and shows why if the API refuses it.

import { ApiError } from "../api.js";
import { h, render } from "../dom.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} text What will happen.
 * @property {({ name: string, label: string } & Attributes)[]} [fields]
 * @property {string} verb
 * @property {boolean} [destructive]
 * @property {(answers: Record<string, string>) => Promise<unknown>} act
 */

/** @param {Question} question */
export function ask({ title, text, fields = [], verb, destructive, act }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.onclose = () => dialog.remove();
  dialog.ariaLabel = title;

  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function onsubmit(event) {
    event.preventDefault();
    const answers = [...new FormData(event.target)].map(([name, value]) => [name, String(value)]);
    draw("", true);
    await act(Object.fromEntries(answers)).then(
      () => dialog.close(),
      (error) => draw(ApiError.from(error).message, false),
    );
  }

  /** @param {string} refusal @param {boolean} disabled */
  function draw(refusal, disabled) {
    render(
      dialog,
      h(
        "form",
        { onsubmit },
        h("h2", {}, title),
        h("p", {}, text),
        fields.map(({ label, ...field }) => h("label", {}, label, h("input", field))),
        refusal && h("p.notice.bad.prose", { role: "alert" }, refusal),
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
 * The past is read-only, so there the button is disabled.
 * @param {Moment} moment
 * @param {string} label
 * @param {Question} question
 */
export function action(moment, label, question) {
  const title = moment.past && "The past is read-only";
  return h("button", { disabled: moment.past, title, onclick: () => ask(question) }, label);
}
