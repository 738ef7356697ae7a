//! `orchctl job status`.

use anyhow::Result;
use orch_model::job::JobKind;
use orch_nomad::alloc::Allocation;
use orch_nomad::deployment::Deployment;
use orch_nomad::history::Launch;
use orch_nomad::job::{ChildrenSummary, GroupSummary, Job, JobState, JobStub, JobSummary};
use serde_json::{Map, Value};

use crate::client::{Client, Reply, route};
use crate::commands::deployment;
use crate::output::{self, Format, Sections, row, unix_time};
use crate::{resolve, views};

/// These limits apply without `--verbose`.
const MAX_ALLOC_WAITS_SHOWN: usize = 20;
const LAUNCHES_SHOWN: usize = 50;

/// The most launches that the API lists.
const MAX_LAUNCHES: usize = 1_000;

pub fn print_list(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let jobs: Vec<JobStub> = reply.parse()?;
    let rows = jobs.iter().map(|job| {
        let groups = &job.job_summary.groups;
        let running: u64 = groups.values().map(|group| group.running).sum();
        let pending: u64 = groups.values().map(|group| group.queued + group.starting).sum();
        let kind = JobType { kind: job.kind, is_periodic: job.periodic, is_parameterized: job.parameterized_job };
        let submitted = unix_time(job.state.submit_time);
        row![job.id, job.namespace, kind, job.priority, status_text(&job.state), running, pending, submitted]
    });
    let mut sections = Sections::default();
    sections.table("", ["ID", "Namespace", "Type", "Priority", "Status", "Running", "Pending", "Submitted"], rows);
    sections.print_or("No jobs. Submit one with `orchctl job run FILE`.")
}

pub fn show(client: &Client, prefix: &str, with_evals: bool, format: &Format) -> Result<()> {
    let (client, id) = resolve::job(client, prefix)?;
    if format.json {
        return print_json(&client, &id);
    }
    let job: Job = client.get(route!["job", id])?;
    let summary: JobSummary = client.get(route!["job", id, "summary"])?;
    let mut sections = Sections::default();
    add_job_fields(&mut sections, &job);
    if job.definition.is_parent() {
        add_children(&mut sections, &client, &summary, format);
        return sections.print();
    }

    let allocs: Vec<Allocation> = client.get(route!["job", id, "allocations"])?;
    let rows = summary.groups.iter().map(|(name, counts)| {
        let GroupSummary { queued, starting, running, failed, complete, lost, unknown } = counts;
        row![name, queued, starting, running, failed, complete, lost, unknown]
    });
    let head = ["Group", "Queued", "Starting", "Running", "Failed", "Complete", "Lost", "Unknown"];
    sections.table("Summary", head, rows);
    if let Some(latest) = client.get::<Option<Deployment>>(route!["job", id, "deployment"])? {
        deployment::add_summary(&mut sections, "Latest deployment", &latest, format);
    }

    let mut alloc_waits: Vec<_> = allocs.iter().flat_map(views::alloc_wait_lines).collect();
    if !format.verbose && alloc_waits.len() > MAX_ALLOC_WAITS_SHOWN {
        let omitted = alloc_waits.split_off(MAX_ALLOC_WAITS_SHOWN).len();
        alloc_waits.push(output::omitted_rows(omitted));
    }
    sections.lines("Waiting", summary.waiting.iter().map(views::group_wait_line).chain(alloc_waits));
    if with_evals || format.verbose {
        let evals: Vec<_> = client.get(route!["job", id, "evaluations"])?;
        views::add_evals(&mut sections, "Evals", &evals, format);
    }
    views::add_allocs(&mut sections, &allocs, format);
    sections.print()
}

fn print_json(client: &Client, id: &str) -> Result<()> {
    let mut parts = Map::new();
    for (key, route) in [
        ("Job", route!["job", id]),
        ("Summary", route!["job", id, "summary"]),
        ("Allocations", route!["job", id, "allocations"]),
        ("LatestDeployment", route!["job", id, "deployment"]),
        ("Evaluations", route!["job", id, "evaluations"]),
    ] {
        parts.insert(key.to_owned(), client.get(route)?);
    }
    if ["Periodic", "ParameterizedJob"].iter().any(|block| !parts["Job"][block].is_null()) {
        parts.insert("Launches".to_owned(), client.get(route!["orch", "launches", id]).unwrap_or_default());
    }
    output::json(&Value::Object(parts))
}

fn add_job_fields(sections: &mut Sections, Job { definition: job, state, .. }: &Job) {
    let kind = JobType { kind: job.kind, is_periodic: job.is_periodic(), is_parameterized: job.is_parameterized() };
    sections.fields(
        "",
        &[
            ("ID", &job.id),
            ("Name", &job.name),
            ("Namespace", &job.namespace),
            ("Type", &kind),
            ("Priority", &job.priority),
            ("Datacenters", &job.datacenters.join(", ")),
            ("Node pool", &job.node_pool),
            ("Version", &job.version),
            ("Submitted", &unix_time(state.submit_time)),
            ("Status", &status_text(state)),
        ],
    );
}

/// Adds the jobs that a periodic or parameterized job has launched. Such a job has no allocs of its own.
fn add_children(sections: &mut Sections, client: &Client, parent: &JobSummary, format: &Format) {
    let ChildrenSummary { pending, running, dead } = parent.children;
    sections.table("Children", ["Pending", "Running", "Dead"], [row![pending, running, dead]]);
    sections.lines("Waiting", parent.waiting.iter().map(views::group_wait_line));

    let count = if format.verbose { MAX_LAUNCHES } else { LAUNCHES_SHOWN };
    match client.get::<Vec<Launch>>(route!["orch", "launches", parent.job_id].with("last", count)) {
        Ok(launches) => {
            views::add_launches(sections, &launches);
            if launches.len() >= count && !format.verbose {
                sections.lines("", [format!("These are the latest; --verbose shows up to {MAX_LAUNCHES}")]);
            }
        }
        // The rest of the status is still of use while the history cannot be read.
        Err(error) => sections.lines("Launched", [format!("The launches cannot be listed: {error:#}")]),
    }
}

/// Displays as Nomad's command does, such as `batch/periodic`.
struct JobType {
    kind: JobKind,
    is_periodic: bool,
    is_parameterized: bool,
}

impl std::fmt::Display for JobType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let periodic = if self.is_periodic { "/periodic" } else { "" };
        let parameterized = if self.is_parameterized { "/parameterized" } else { "" };
        write!(f, "{}{periodic}{parameterized}", self.kind.as_str())
    }
}

fn status_text(state: &JobState) -> String {
    views::with_detail(state.status, if state.stop { "stopped" } else { "" })
}
