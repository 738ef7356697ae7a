//! `orchctl rebalance`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use orch_model::JobKey;
use orch_model::rebalance::RebalanceOutcome;
use orch_nomad::rebalance::{
    JobMoves, RebalanceConsent, RebalancePlanReply, RebalancePlanRequest, RebalanceRequest, RebalanceStatus,
};

use super::whatif::qualified;
use crate::client::{Client, ClusterFlags, route, with_retries};
use crate::output::{self, Format, Sections, counted, row};
use crate::resolve;

#[derive(clap::Args)]
pub struct Rebalance {
    /// The jobs to rebalance, each by its ID or a prefix of it [default: every job that you may change]
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Only show the moves
    #[arg(long)]
    dry_run: bool,
    /// Also move batch work, which starts again and uses up a reschedule attempt
    #[arg(long)]
    batch: bool,
    /// Also move allocs whose ephemeral_disk has migrate, and copy their files
    #[arg(long)]
    move_disks: bool,
    /// Also move allocs with a sticky disk that does not migrate, or a writable host volume. Their files stay behind
    #[arg(long)]
    leave_data: bool,
    /// Give up the moves that have not begun after this long [default: 1h]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<humantime::Duration>,
    /// Return once the request is saved
    #[arg(long)]
    detach: bool,
    /// Cancel the rebalance that is under way for these jobs
    #[arg(long, requires = "jobs", conflicts_with_all = ["dry_run", "batch", "move_disks", "leave_data", "deadline"])]
    cancel: bool,
    #[command(flatten)]
    format: Format,
}

impl Rebalance {
    pub fn run(&self, cluster: &ClusterFlags) -> Result<ExitCode> {
        ensure!(self.dry_run || cluster.at.is_none(), "--at reads the past, which cannot be changed; add --dry-run");
        let client = cluster.client()?;
        let jobs: Vec<JobKey> = self.jobs.iter().map(|prefix| find_job(&client, prefix)).collect::<Result<_>>()?;
        if self.cancel {
            for job in &jobs {
                client.in_namespace(job.namespace()).delete(route!["job", job.id(), "rebalance"])?;
                self.say(&format!("Job {job} is not being rebalanced."));
            }
            return Ok(ExitCode::SUCCESS);
        }
        let request = RebalancePlanRequest { jobs: (!jobs.is_empty()).then_some(jobs), allow: Some(self.consent()) };
        let body = Some(serde_json::to_vec(&request)?);
        let reply = client.in_any_namespace().query_with_progress(route!["orch", "rebalance", "plan"], body)?;
        let plan: RebalancePlanReply = reply.parse()?;
        if self.format.json {
            reply.print_json()?
        } else {
            self.print(&plan)?
        }
        if self.dry_run { Ok(ExitCode::SUCCESS) } else { self.carry_out(&client, &plan.jobs) }
    }

    fn consent(&self) -> RebalanceConsent {
        RebalanceConsent { batch: self.batch, move_disks: self.move_disks, leave_data: self.leave_data }
    }

    /// Prints a line of progress. With `--json`, standard output holds only the plan.
    fn say(&self, line: &str) {
        if self.format.json { output::notice(line) } else { output::progress(line) }
    }

    fn print(&self, plan: &RebalancePlanReply) -> Result<()> {
        let mut sections = Sections::default();
        let moves = plan.jobs.iter().flat_map(|job| job.moves.iter().map(move |planned| (job, planned)));
        let rows = moves.clone().map(|(job, planned)| {
            row![
                self.format.id(planned.step.alloc_id),
                qualified(&job.namespace, &planned.name),
                planned.from,
                planned.to
            ]
        });
        sections.table("", ["ID", "Alloc", "From", "To"], rows);
        let skipped = plan.skipped.iter().map(|group| {
            let name = qualified(&group.namespace, &format!("{}.{}", group.job_id, group.task_group));
            format!("{name} stays as it is: {}", group.reason)
        });
        sections.lines("", skipped);
        let conclusion = match moves.count() as u64 {
            0 if plan.skipped.is_empty() => "Nothing to do: no move would improve a spread or an affinity.".to_owned(),
            0 => "Nothing to do.".to_owned(),
            count if self.dry_run => format!("{} would move.", counted(count, "alloc")),
            count => format!("Moving {}.", counted(count, "alloc")),
        };
        sections.lines("", [conclusion]);
        sections.print()
    }

    /// A job that is refused does not keep the others from being rebalanced.
    fn carry_out(&self, client: &Client, jobs: &[JobMoves]) -> Result<ExitCode> {
        let deadline = self.deadline.map(|time| Duration::from(time).as_nanos().try_into().unwrap_or(u64::MAX));
        let mut started = Vec::new();
        let mut has_failed = false;
        for job in jobs {
            let moves = job.moves.iter().map(|planned| planned.step).collect();
            let request =
                RebalanceRequest { job_version: job.job_version, moves, allow: Some(self.consent()), deadline };
            match client.in_namespace(&job.namespace).put(route!["job", job.job_id, "rebalance"], &request) {
                Ok(_) => started.push(job),
                Err(error) => {
                    output::notice(&format!("error: job {}: {error:#}", qualified(&job.namespace, &job.job_id)));
                    has_failed = true;
                }
            }
        }
        for job in started.into_iter().filter(|_| !self.detach) {
            let outcome =
                self.follow(client, job).context("the rebalance goes on, and `orchctl job status` shows it")?;
            has_failed |= outcome != RebalanceOutcome::Complete;
        }
        Ok(u8::from(has_failed).into())
    }

    fn follow(&self, client: &Client, job: &JobMoves) -> Result<RebalanceOutcome> {
        let client = client.in_namespace(&job.namespace);
        let name = qualified(&job.namespace, &job.job_id);
        let (mut index, mut reported) = (0, 0);
        loop {
            let reply = with_retries(|| client.get_blocking(route!["job", job.job_id, "rebalance"], index))?;
            let Some(RebalanceStatus { moved, outcome, .. }) = reply.parse()? else {
                bail!("job {name} was purged and registered again");
            };
            if moved > reported {
                self.say(&format!("  {name}: {moved} of {} moved", job.moves.len()));
                reported = moved;
            }
            if let Some(outcome) = outcome {
                self.say(&format!("The rebalance of job {name} {outcome}."));
                return Ok(outcome);
            }
            index = reply.index()?;
        }
    }
}

fn find_job(client: &Client, prefix: &str) -> Result<JobKey> {
    let (client, id) = resolve::job(client, prefix)?;
    JobKey::new(client.namespace().unwrap_or(JobKey::DEFAULT_NAMESPACE), &id).context("the job's ID is not valid")
}
