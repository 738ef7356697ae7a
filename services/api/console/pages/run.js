// The page for running a job file. A job can be run only while its plan is on screen, and only if the job in the
// cluster has not changed since.

import { ApiError, path, write } from "../api.js";
import { h } from "../dom.js";
import { jobDiff } from "../parts/diff.js";
import { card, empty, heading, statusBar, table, waiting } from "../parts/widgets.js";
import { navigate, jobUrl } from "../address.js";
import { redraw } from "../screen.js";

const CHANGES = {
  Place: "to place",
  Canary: "canary",
  InPlaceUpdate: "to update in place",
  DestructiveUpdate: "to replace",
  Migrate: "to move",
  Stop: "to stop",
  Preemptions: "to preempt",
  Ignore: "unchanged",
};

/** The form's state. It is kept across navigation, so that visiting another page loses no typing. */
const form = {
  source: "",
  variables: "",
  /** @type {{ job: Job, plan: Plan } | null} */
  planned: null,
  errorMessage: "",
  isBusy: false,
};

/** @param {Partial<typeof form>} changes */
function edit(changes) {
  Object.assign(form, { planned: null, errorMessage: "" }, changes);
  redraw();
}

/** @param {() => Promise<Partial<typeof form>>} request */
async function runRequest(request) {
  edit({ planned: form.planned, isBusy: true });
  const changes = await request().catch((error) => ({ errorMessage: ApiError.from(error).message }));
  edit({ ...changes, isBusy: false });
}

const makePlan = () =>
  runRequest(async () => {
    const job = await write(
      "PUT",
      "jobs/parse",
      { namespace: "*" },
      { JobHCL: form.source, Variables: form.variables },
    );
    const plan = await write("PUT", path`job/${job.ID}/plan`, { namespace: job.Namespace }, { Job: job, Diff: true });
    return { planned: { job, plan } };
  });

/** @param {Job} job @param {Plan} plan */
const submit = (job, { JobModifyIndex }) =>
  runRequest(async () => {
    const Submission = {
      Source: form.source,
      Variables: form.variables,
      Format: form.source.trim().startsWith("{") ? "json" : "hcl2",
    };
    await write(
      "PUT",
      "jobs",
      { namespace: job.Namespace },
      { Job: job, Submission, EnforceIndex: true, JobModifyIndex },
    );
    navigate(jobUrl(job.ID, job.Namespace));
    return { source: "", variables: "" };
  });

/** @param {"source" | "variables"} name @param {string} label @param {number} rows */
function editor(name, label, rows) {
  /** @param {{ target: HTMLTextAreaElement }} event */
  const oninput = ({ target }) => edit({ [name]: target.value });
  return h("textarea", {
    name,
    rows,
    "aria-label": label,
    spellcheck: "false",
    readonly: form.isBusy,
    value: form[name],
    oninput,
  });
}

/** @param {{ target: HTMLInputElement }} event */
async function loadFile({ target }) {
  edit({ source: (await target.files?.[0]?.text()) ?? form.source });
}

/** @param {{ job: Job, plan: Plan }} planned @param {Moment} moment */
function planCard({ job, plan }, moment) {
  return card(
    "Plan",
    [
      table(Object.entries(plan.Annotations.DesiredTGUpdates), {
        Group: ([name]) => name,
        Allocs: ([, counts]) =>
          statusBar(Object.fromEntries(Object.entries(CHANGES).map(([key, words]) => [words, counts[key]]))),
      }),
      waiting(plan.Waiting, moment),
      plan.Warnings && h("p.notice.warn.prose", {}, plan.Warnings),
      plan.Diff.Type === "None" ? empty("The job is unchanged.") : jobDiff(plan.Diff),
    ],
    h("button.primary", { disabled: form.isBusy, onclick: () => submit(job, plan) }, "Run it"),
  );
}

/** @type {Page<null>} */
export const run = {
  title: () => "Run a job",
  load: async () => null,
  view: (_, { moment }) => [
    heading("Run a job"),
    moment.past
      ? h("div.card", {}, empty("The past is read-only."))
      : h(
          "div.columns",
          {},
          card(
            "Job file",
            [
              editor("source", "Job file", 24),
              h("details", {}, h("summary", {}, "Variables"), editor("variables", "Variables", 5)),
            ],
            h("input", { type: "file", "aria-label": "Open a job file", onchange: loadFile }),
            h(
              "button",
              { class: !form.planned && "primary", disabled: form.isBusy || !form.source, onclick: makePlan },
              "Plan",
            ),
          ),
          form.planned
            ? planCard(form.planned, moment)
            : card(
                "Plan",
                form.errorMessage
                  ? h("pre.notice.bad", { role: "alert", tabindex: 0 }, form.errorMessage)
                  : empty("Paste or open a job file, in HCL or JSON. Its plan shows here before anything runs."),
              ),
        ),
  ],
};
