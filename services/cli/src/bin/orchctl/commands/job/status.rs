//! `orchctl job status`.

use std::cmp::Reverse;

use anyhow::Result;
use serde_json::json;

use super::deployment;
use crate::client::{Client, Route};
use crate::output::{self, Format, Page, time_of};
use crate::shapes::{self, Alloc, Children, Counts, Deployment, Job, Summary};
use crate::{resolve, views};

/// Allocs' waits that are shown without `--verbose`.
const WAITS_SHOWN: usize = 20;
const CHILDREN_SHOWN: usize = 50;

pub fn list(jobs: serde_json::Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(&jobs);
    }
    let row = |job: Job| {
        let total = |count: fn(&Counts) -> u64| job.job_summary.groups.values().map(count).sum::<u64>().to_string();
        let (running, pending) = (total(|group| group.running), total(|group| group.queued + group.starting));
        let (kind, status) = (kind(&job), status(&job));
        [job.id, job.namespace, kind, job.priority.to_string(), status, running, pending, time_of(job.submit_time)]
    };
    let mut page = Page::default();
    let head = ["ID", "Namespace", "Type", "Priority", "Status", "Running", "Pending", "Submitted"];
    page.table("", head, shapes::read::<Vec<Job>>(jobs)?.into_iter().map(row));
    page.print_or("No jobs. Submit one with `orchctl job run FILE`.")
}

pub fn show(client: &Client, prefix: &str, with_evals: bool, format: &Format) -> Result<()> {
    let (client, Job { id, .. }) = resolve::job(client, prefix)?;
    let part = |name| client.get_json(Route::new(["job", &id, name]));
    let (job, summary, allocs) = (client.get_json(Route::new(["job", &id]))?, part("summary")?, part("allocations")?);
    let latest = part("deployment")?;
    if format.json {
        let evals = part("evaluations")?;
        return output::json(
            &json!({"Job": job, "Summary": summary, "Allocations": allocs, "Evaluations": evals, "LatestDeployment": latest}),
        );
    }
    let (job, summary): (Job, Summary) = (shapes::read(job)?, shapes::read(summary)?);
    let allocs: Vec<Alloc> = shapes::read(allocs)?;

    let mut page = Page::default();
    page.fields(
        "",
        [
            ("ID", job.id.clone()),
            ("Name", job.name.clone()),
            ("Namespace", job.namespace.clone()),
            ("Type", kind(&job)),
            ("Priority", job.priority.to_string()),
            ("Datacenters", job.datacenters.join(", ")),
            ("Node pool", job.node_pool.clone()),
            ("Version", job.version.to_string()),
            ("Submitted", time_of(job.submit_time)),
            ("Status", status(&job)),
        ],
    );
    if job.is_parent() {
        launches(&mut page, &client, &job, &summary, format)?;
        return page.print();
    }
    let row = |(group, counts): (&String, &Counts)| {
        let Counts { queued, starting, running, failed, complete, lost, unknown } = counts;
        let cells: [&dyn ToString; 8] = [group, queued, starting, running, failed, complete, lost, unknown];
        cells.map(ToString::to_string)
    };
    let head = ["Group", "Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown"];
    page.table("Summary", head, summary.groups.iter().map(row));
    if let Some(latest) = shapes::read::<Option<Deployment>>(latest)? {
        deployment::show(&mut page, "Latest deployment", &latest, format);
    }

    let mut waits: Vec<_> = allocs.iter().flat_map(views::alloc_waits).collect();
    if !format.verbose && waits.len() > WAITS_SHOWN {
        let more = waits.split_off(WAITS_SHOWN).len();
        waits.push(format!("{more} more; --verbose shows all"));
    }
    page.lines("Waiting", summary.waiting.iter().map(views::group_wait).chain(waits));
    if with_evals || format.verbose {
        views::evals(&mut page, "Evals", shapes::read(part("evaluations")?)?, format);
    }
    views::allocs(&mut page, allocs, format);
    page.print()
}

/// What a parent has in place of allocs.
fn launches(page: &mut Page, client: &Client, parent: &Job, summary: &Summary, format: &Format) -> Result<()> {
    let Children { pending, running, dead } = summary.children;
    page.table("Children", ["Pending", "Running", "Dead"], [[pending, running, dead].map(|count| count.to_string())]);
    page.lines("Waiting", summary.waiting.iter().map(views::group_wait));

    let mut children: Vec<Job> = client.get(Route::new(["jobs"]).with("prefix", format!("{}/", parent.id)))?;
    children.retain(|child| child.parent == parent.id);
    children.sort_by_key(|child| (child.status == "dead", Reverse(child.submit_time)));
    let more = if format.verbose { 0 } else { children.len().saturating_sub(CHILDREN_SHOWN) };
    let row = |child: &Job| [child.id.clone(), status(child), time_of(child.submit_time)];
    page.table("Launched", ["ID", "Status", "Submitted"], children[..children.len() - more].iter().map(row));
    page.lines("", (more > 0).then(|| format!("{more} more; --verbose shows all")));
    Ok(())
}

fn kind(job: &Job) -> String {
    let mark = |holds, mark| if holds { mark } else { "" };
    [&job.kind, mark(job.is_periodic(), "/periodic"), mark(job.is_parameterized(), "/parameterized")].concat()
}

fn status(job: &Job) -> String {
    views::described(&job.status, if job.stop { "stopped" } else { "" })
}
