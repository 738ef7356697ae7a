//! `orchctl projection`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use orch_model::id::OperationId;
use orch_nomad::status::ProcessList;
use orch_replica::upkeep::{OperationProgress, OperationState, Report};
use orch_state::difference::{FieldDifference, RowDifference};
use serde_json::json;

use super::exit_success;
use crate::client::{self, Client, TIMEOUT, route};
use crate::output::{self, Sections, counted, row};
use crate::progress::Bar;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each projection's version, cursor and lag, in every control process
    List(ProjectionArgs),
    /// Fold a projection again from the history that is kept, and switch to the result with no downtime
    Rebuild(ProjectionArgs),
    /// Compare the stored state with a fresh fold. Exits with 1 if any row differs
    Verify(ProjectionArgs),
}

#[derive(clap::Args)]
pub struct ProjectionArgs {
    /// The projection's name [default: all projections]
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::List(args) => args.list(client).map(exit_success),
            Self::Rebuild(args) => args.run_operation(client, "rebuild"),
            Self::Verify(args) => args.run_operation(client, "verify"),
        }
    }
}

impl ProjectionArgs {
    fn list(&self, client: &Client) -> Result<()> {
        let mut processes = fetch_reports(client)?;
        if let Some(name) = &self.name {
            for report in &mut processes {
                report.projections.retain(|projection| projection.name == name);
            }
            if processes.iter().all(|report| report.projections.is_empty()) {
                bail!("no process has a projection {name:?}; `orchctl projection list` shows them all");
            }
        }
        if self.json {
            return output::json(&json!(ProcessList { id: None, processes }));
        }
        let mut rows = Vec::new();
        for report in &processes {
            for projection in &report.projections {
                let lag = projection.lag.map_or("unknown".to_owned(), |lag| lag.to_string());
                rows.push(row![process_label(report), projection.name, projection.version, projection.cursor, lag]);
            }
        }
        let mut sections = Sections::default();
        sections.table("", ["Process", "Projection", "Version", "Cursor", "Lag"], rows);
        sections.print_or("No process answered.")
    }

    fn run_operation(&self, client: &Client, action: &str) -> Result<ExitCode> {
        let route = route!["orch", "projections", action].with_optional("name", self.name.as_ref());
        let started: ProcessList<Report> = client.put_empty(route)?.parse()?;
        let id = started.id.context("the server's reply names no operation")?;
        let processes = wait_for_operation(client, id, started.processes)?;
        let results: Vec<_> = processes.iter().map(|report| OperationResult::of(report, id)).collect();
        if self.json {
            output::json(&json!(ProcessList { id: Some(id), processes }))?;
        } else {
            for (report, result) in processes.iter().zip(&results) {
                output::line(&format!("{}: {}", process_label(report), result.summary))?;
                result.details.iter().try_for_each(|line| output::line(line))?;
            }
        }
        Ok(if results.iter().all(|result| result.is_success) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn fetch_reports(client: &Client) -> Result<Vec<Report>> {
    Ok(client.get::<ProcessList<Report>>(route!["orch", "projections"])?.processes)
}

fn process_label(report: &Report) -> String {
    format!("{} {} ({})", report.name, report.process, report.services.join(", "))
}

/// An *operation* is a rebuild or a verification. Returns the process's progress in the operation `id`, or `None` if
/// its report is about another one. The report's field for that is called `chore`.
fn find_operation(report: &Report, id: OperationId) -> Option<&OperationProgress> {
    report.chore.as_ref().filter(|operation| operation.order.id == id)
}

/// Shows progress until every process has finished or has been silent for too long. Returns the last report of each.
fn wait_for_operation(client: &Client, id: OperationId, mut received: Vec<Report>) -> Result<Vec<Report>> {
    let is_running = |report: &Report| {
        find_operation(report, id).is_some_and(|operation| operation.state == OperationState::Running)
    };
    let started = Instant::now();
    let bar = Bar::new();
    // Each process's latest report, and when it arrived.
    let mut latest = BTreeMap::<String, (Report, Instant)>::new();
    loop {
        for report in received {
            // A process that has finished may start somebody else's operation, which must not replace its result.
            if latest.get(&report.process).is_some_and(|(previous, _)| !is_running(previous)) {
                continue;
            }
            if let Some(OperationProgress { reached, last, events, .. }) = find_operation(&report, id)
                && *events > 0
                && !bar.is_drawn()
                && is_running(&report)
            {
                let label = process_label(&report);
                output::notice(&format!("{label}: at index {reached} of {last}, after {events} events"));
            }
            latest.insert(report.process.clone(), (report, Instant::now()));
        }
        let operations = latest.values().filter_map(|(report, _)| find_operation(report, id));
        let (done, total) = operations.fold((0, 0), |(done, total), OperationProgress { first, reached, last, .. }| {
            (done + reached.0.saturating_sub(first.0), total + last.0.saturating_sub(first.0))
        });
        bar.show("folding the history", done, total);
        if latest.is_empty() {
            if started.elapsed() > TIMEOUT {
                bail!("no control process answered; check that they run, and can reach NATS");
            }
        } else if !latest.values().any(|(report, arrived)| is_running(report) && arrived.elapsed() < TIMEOUT) {
            return Ok(latest.into_values().map(|(report, _)| report).collect());
        }
        thread::sleep(POLL_INTERVAL);
        received = match fetch_reports(client) {
            Err(error) if client::is_transient(&error) => Vec::new(),
            result => result?,
        };
    }
}

/// How a rebuild or a verification ended in one process.
struct OperationResult {
    is_success: bool,
    summary: String,
    details: Vec<String>,
}

impl OperationResult {
    fn of(report: &Report, id: OperationId) -> Self {
        let success = |summary: String| Self { is_success: true, summary, details: Vec::new() };
        let failure = |summary: String| Self { is_success: false, summary, details: Vec::new() };
        let Some(OperationProgress { state, reached, events, comparison, error, .. }) = find_operation(report, id)
        else {
            return failure("it was busy with another rebuild or verification, or missed the order; try again".into());
        };
        match (state, comparison) {
            (OperationState::Running, _) => failure("it stopped answering before it had finished".into()),
            (OperationState::Failed, _) => failure(format!("failed: {}", error.as_deref().unwrap_or_default())),
            (OperationState::Done, None) => {
                success(format!("rebuilt from {}, and swapped at index {reached}", counted(*events, "event")))
            }
            (OperationState::Done, Some(comparison)) if comparison.differing == 0 => {
                success(format!("no difference in {} at index {reached}", counted(comparison.rows, "row")))
            }
            (OperationState::Done, Some(comparison)) => Self {
                is_success: false,
                summary: format!(
                    "{} in {} at index {reached}; `orchctl projection rebuild` mends that",
                    counted(comparison.differing, "difference"),
                    counted(comparison.rows, "row")
                ),
                details: comparison.differences.iter().flat_map(difference_lines).collect(),
            },
        }
    }
}

fn difference_lines(RowDifference { table, key, fields }: &RowDifference) -> Vec<String> {
    let mut lines = vec![format!("  {table} {key}")];
    for FieldDifference { path, stored, fresh } in fields {
        let [stored, fresh] = [stored, fresh].map(|value| value.as_deref().unwrap_or("absent"));
        lines.push(format!("    {}: stored {stored}, fresh {fresh}", if path.is_empty() { "the row" } else { path }));
    }
    lines
}
