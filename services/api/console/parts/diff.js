// Shows the differences between two versions of a job, as indented lines.

import { h } from "../dom.js";

/** @type {Record<string, [string, string]>} */
const MARKS = { Added: ["+", "good"], Deleted: ["-", "bad"], Edited: ["~", "warn"] };

/** @param {string} change @param {number} depth @param {string} text */
function line(change, depth, text) {
  const [mark, tone] = MARKS[change] ?? [" ", "plain"];
  return h("div", { class: tone }, `${mark} ${"  ".repeat(depth)}${text}`);
}

/** @param {Diff} diff @param {string} label @param {number} depth @returns {Child} */
function lines(diff, label, depth) {
  const fields = (diff.Fields ?? [])
    .filter((field) => field.Type !== "None")
    .map(({ Type, Name, Old, New }) => {
      const values = Type === "Edited" ? [Old, New] : [Type === "Added" ? New : Old];
      return line(Type, depth + 1, `${Name}: ${values.map((value) => JSON.stringify(value)).join(" → ")}`);
    });
  /** @param {Diff[] | null | undefined} parts @param {string} kind */
  const nested = (parts, kind) =>
    (parts ?? []).filter((part) => part.Type !== "None").map((part) => lines(part, kind + part.Name, depth + 1));
  return [
    line(diff.Type, depth, label),
    fields,
    nested(diff.Objects, ""),
    nested(diff.TaskGroups, "group "),
    nested(diff.Tasks, "task "),
  ];
}

/** @param {Diff} diff */
export const jobDiff = (diff) => h("pre.diff", { tabindex: 0 }, lines(diff, `job ${diff.Name}`, 0));
