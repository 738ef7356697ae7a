//! `orchctl projection`.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use orch_model::id::OperationId;
use orch_replica::upkeep::{Chore, OperationState, Report};
use orch_state::difference::{FieldDifference, RowDifference};
use serde::Deserialize;
use serde_json::json;

use crate::client::{self, Client, Route, TIMEOUT};
use crate::output::{self, Page};

const POLL_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each projection's version, cursor and lag, in every control process
    List(Choice),
    /// Fold anew from the history that is kept, and swap that in with no downtime
    Rebuild(Choice),
    /// Compare the stored state with a fresh fold; exit 1 if any row differs
    Verify(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// One projection [default: all of them]
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reports {
    #[serde(rename = "ID")]
    id: Option<OperationId>,
    processes: Vec<Report>,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::List(choice) => choice.list(client).map(|()| ExitCode::SUCCESS),
            Self::Rebuild(choice) => choice.order(client, "rebuild"),
            Self::Verify(choice) => choice.order(client, "verify"),
        }
    }
}

impl Choice {
    fn list(&self, client: &Client) -> Result<()> {
        let Reports { mut processes, .. } = client.get(Route::new(["orch", "projections"]))?;
        if let Some(name) = &self.name {
            processes.iter_mut().for_each(|report| report.projections.retain(|it| it.name == name));
            if processes.iter().all(|report| report.projections.is_empty()) {
                bail!("no process has a projection {name:?}; `orchctl projection list` shows them all");
            }
        }
        if self.json {
            return output::json(&json!({"Processes": processes}));
        }
        let rows = processes.iter().flat_map(|report| {
            report.projections.iter().map(|it| {
                let lag = it.lag.map_or("unknown".to_owned(), |lag| lag.to_string());
                [label(report), it.name.to_string(), it.version.to_string(), it.cursor.to_string(), lag]
            })
        });
        let mut page = Page::default();
        page.table("", ["Process", "Projection", "Version", "Cursor", "Lag"], rows);
        page.print_or("No process answered.")
    }

    fn order(&self, client: &Client, action: &str) -> Result<ExitCode> {
        let route = Route::new(["orch", "projections", action]).with_some("name", self.name.as_ref());
        let Reports { id, processes } = client.put(route, &json!({}))?;
        let id = id.context("the server's reply names no chore")?;
        let processes = follow(client, id, processes)?;
        let verdicts: Vec<_> = processes.iter().map(|report| verdict(report, id)).collect();
        if self.json {
            output::json(&json!({"ID": id, "Processes": processes}))?;
        } else {
            verdicts.iter().flat_map(|(_, lines)| lines).try_for_each(|line| output::line(line))?;
        }
        Ok(if verdicts.iter().all(|&(sound, _)| sound) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn label(report: &Report) -> String {
    format!("{} {} ({})", report.name, report.process, report.services.join(", "))
}

fn chore(report: &Report, id: OperationId) -> Option<&Chore> {
    report.chore.as_ref().filter(|chore| chore.order.id == id)
}

/// Shows progress until each process has finished, or has been silent for too long. Returns the last word of each.
fn follow(client: &Client, id: OperationId, mut news: Vec<Report>) -> Result<Vec<Report>> {
    let is_running = |report: &Report| chore(report, id).is_some_and(|chore| chore.state == OperationState::Running);
    let (began, mut known) = (Instant::now(), BTreeMap::<String, (Report, Instant)>::new());
    loop {
        for report in news {
            // Once it has finished, a process may go on to somebody else's chore.
            if known.get(&report.process).is_some_and(|(last, _)| !is_running(last)) {
                continue;
            }
            if let Some(Chore { reached, last, events, .. }) = chore(&report, id).filter(|it| it.events > 0)
                && is_running(&report)
            {
                output::notice(&format!("{}: at index {reached} of {last}, after {events} events", label(&report)));
            }
            known.insert(report.process.clone(), (report, Instant::now()));
        }
        if known.is_empty() && began.elapsed() > TIMEOUT {
            bail!("no control process answered; check that they run, and can reach NATS");
        }
        if !known.is_empty() && !known.values().any(|(report, heard)| is_running(report) && heard.elapsed() < TIMEOUT) {
            return Ok(known.into_values().map(|(report, _)| report).collect());
        }
        thread::sleep(POLL_PAUSE);
        news = match client.get::<Reports>(Route::new(["orch", "projections"])) {
            Err(error) if client::is_transient(&error) => Vec::new(),
            result => result?.processes,
        };
    }
}

/// Whether all is well with a process, and what to say of it.
fn verdict(report: &Report, id: OperationId) -> (bool, Vec<String>) {
    let say = |text: String| vec![format!("{}: {text}", label(report))];
    let Some(Chore { state, reached, events, comparison, error, .. }) = chore(report, id) else {
        return (false, say("it was busy with another rebuild or verification, or missed the order; try again".into()));
    };
    match (state, comparison) {
        (OperationState::Running, _) => (false, say("it stopped answering before it had finished".into())),
        (OperationState::Failed, _) => (false, say(format!("failed: {}", error.as_deref().unwrap_or_default()))),
        (OperationState::Done, None) => {
            (true, say(format!("rebuilt from {}, and swapped at index {reached}", output::counted(*events, "event"))))
        }
        (OperationState::Done, Some(found)) if found.differing == 0 => {
            (true, say(format!("no difference in {} at index {reached}", output::counted(found.rows, "row"))))
        }
        (OperationState::Done, Some(found)) => {
            let (differing, rows) =
                (output::counted(found.differing, "difference"), output::counted(found.rows, "row"));
            let mut lines =
                say(format!("{differing} in {rows} at index {reached}; `orchctl projection rebuild` mends that"));
            lines.extend(found.differences.iter().flat_map(row));
            (false, lines)
        }
    }
}

fn row(RowDifference { table, key, fields }: &RowDifference) -> Vec<String> {
    let field = |FieldDifference { path, stored, fresh }: &FieldDifference| {
        let [stored, fresh] = [stored, fresh].map(|value| value.as_deref().unwrap_or("absent"));
        format!("    {}: stored {stored}, fresh {fresh}", if path.is_empty() { "the row" } else { path })
    };
    [format!("  {table} {key}")].into_iter().chain(fields.iter().map(field)).collect()
}
