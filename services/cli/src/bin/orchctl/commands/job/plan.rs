//! `orchctl job plan`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::file::JobFile;
use super::{Preserve, diff};
use crate::client::{Route, Target};
use crate::monitor::say;
use crate::output::{self, counted};
use crate::shapes::{Planned, Updates};
use crate::views;

/// As in Nomad, 1 means that allocs would start or stop, so an error needs a code of its own.
pub const PLAN_ERROR: u8 = 255;

#[derive(clap::Args)]
pub struct Plan {
    #[command(flatten)]
    file: JobFile,
    #[command(flatten)]
    preserve: Preserve,
    /// Show the fields that stay the same too, and all of a new group or task
    #[arg(long)]
    verbose: bool,
}

impl Plan {
    pub fn run(&self, target: &Target) -> ExitCode {
        self.try_run(target).unwrap_or_else(|error| {
            output::notice(&format!("error: {error:#}"));
            PLAN_ERROR.into()
        })
    }

    fn try_run(&self, target: &Target) -> Result<ExitCode> {
        let checked = self.file.check(target.namespace())?;
        let client = target.client()?.in_namespace(checked.key.namespace());
        let body = json!({
            "Job": checked.job, "Diff": true,
            "PreserveCounts": self.preserve.preserve_counts, "PreserveResources": self.preserve.preserve_resources,
        });
        let planned: Planned = client.put(Route::new(["job", checked.key.id(), "plan"]), &body)?;

        let mut lines = diff::lines(&planned.diff, self.verbose);
        lines.push(String::new());
        if planned.unplaced.is_empty() {
            lines.push("There is room for what would be placed now.".to_owned());
        } else {
            lines.push("Some of the job could not be placed:".to_owned());
        }
        lines.extend(planned.waiting.iter().map(|wait| format!("  {}", views::group_wait(wait))));
        let groups = || planned.annotations.groups.values();
        let preempted: u64 = groups().map(|group| group.preemptions).sum();
        lines.extend(
            (preempted > 0).then(|| format!("It would preempt {} of other jobs.", counted(preempted, "alloc"))),
        );
        let index = planned.job_modify_index;
        lines.push(format!(
            "To submit it only if nobody has changed the job since: orchctl job run --check-index {index} FILE"
        ));
        lines.iter().for_each(|line| say(line));

        let disturbs = |it: &Updates| it.place + it.canary + it.destructive_update + it.migrate + it.stop > 0;
        Ok(u8::from(groups().any(disturbs)).into())
    }
}
