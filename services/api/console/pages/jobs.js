// The list of jobs.

import { h } from "../dom.js";
import { filterBox, heading, statusBar, pager, table, total, relativeTime, whyBadge } from "../parts/widgets.js";
import { jobUrl, url } from "../address.js";

/** @param {JobBasics} job */
export const jobStatus = (job) => whyBadge(job.Stop ? "stopped" : job.Status, "job", job.ID, job.Namespace);

/** @type {Page<Paged<JobStub>>} */
export const jobs = {
  title: () => "Jobs",

  load({ api, address: { query } }) {
    const text = JSON.stringify(query.find);
    const filter = query.find && `ID contains ${text} or Name contains ${text}`;
    return api.page("jobs", { namespace: "*", next_token: query.page, filter });
  },

  view: (page, { moment, address }) => [
    heading(
      "Jobs",
      null,
      filterBox("find", "Find by ID or name"),
      !moment.past && h("a.button.primary", { href: url("run") }, "Run a job"),
    ),
    h(
      "div.card",
      {},
      table(
        page.rows,
        {
          ID: (job) => h("a.prose", { href: jobUrl(job.ID, job.Namespace) }, job.ID),
          Name: (job) => h("span.prose", {}, job.Name),
          Namespace: page.rows.some((job) => job.Namespace !== "default") && ((job) => job.Namespace),
          Type: (job) => job.Type,
          Status: jobStatus,
          Allocs: (job) => statusBar(total(Object.values(job.JobSummary.Summary))),
          Submitted: (job) => relativeTime(job.SubmitTime, moment),
        },
        address.query.find ? "No job matches." : "No jobs.",
      ),
      pager(page),
    ),
  ],
};
