//! `orchctl job plan`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use orch_nomad::job::JobRequest;
use orch_nomad::plan::{GroupUpdates, PlanReply};

use super::diff;
use super::file::JobFile;
use super::run::PreserveFlags;
use crate::client::{ClusterFlags, route};
use crate::output::{self, counted};
use crate::views;

/// The exit code for an error. It is not 1, because as in Nomad, 1 means that allocs would start or stop.
pub const PLAN_ERROR: u8 = 255;

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    file: JobFile,
    #[command(flatten)]
    preserve: PreserveFlags,
    /// Also show the unchanged fields, and the content of an added or removed group or task
    #[arg(long)]
    verbose: bool,
}

impl Plan {
    pub fn run(&self, cluster: &ClusterFlags) -> ExitCode {
        self.try_run(cluster).unwrap_or_else(|error| {
            output::notice(&format!("error: {error:#}"));
            PLAN_ERROR.into()
        })
    }

    fn try_run(&self, cluster: &ClusterFlags) -> Result<ExitCode> {
        let checked = self.file.check(cluster.namespace())?;
        let client = cluster.client()?.in_namespace(checked.key.namespace());
        let request = JobRequest { job: Some(checked.job), diff: Some(true), ..self.preserve.to_request() };
        let plan: PlanReply = client.put(route!["job", checked.key.id(), "plan"], &request)?.parse()?;

        let mut lines = diff::lines(plan.diff.as_ref().context("the server's reply has no diff")?, self.verbose);
        lines.push(String::new());
        if plan.failed_groups.is_empty() {
            lines.push("There is room for what would be placed now.".to_owned());
        } else {
            lines.push("Some of the job could not be placed:".to_owned());
        }
        lines.extend(plan.waiting.iter().map(|wait| format!("  {}", views::group_wait_line(wait))));
        let groups = &plan.annotations.groups;
        let preempted: u64 = groups.values().map(|group| u64::from(group.preemptions)).sum();
        if preempted > 0 {
            lines.push(format!("It would preempt {} of other jobs.", counted(preempted, "alloc")));
        }
        lines.push(format!(
            "To submit it only if nobody has changed the job since: orchctl job run --check-index {} FILE",
            plan.job_modify_index
        ));
        for line in &lines {
            output::progress(line);
        }
        Ok(u8::from(groups.values().any(starts_or_stops_allocs)).into())
    }
}

fn starts_or_stops_allocs(group: &GroupUpdates) -> bool {
    [group.place, group.canary, group.destructive_update, group.migrate, group.stop].iter().any(|&count| count > 0)
}
