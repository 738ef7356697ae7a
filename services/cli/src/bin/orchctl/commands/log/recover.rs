//! `orchctl log recover`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use orch_model::Epoch;
use orch_model::recovery::Loss;
use orch_nomad::history::{HistoryExtent, RecoveryReport};

use crate::client::{Client, route};
use crate::output::{self, Sections};

/// How long to wait for the api service to restart under the new epoch.
const RESTART_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub fn recover(client: &Client, json: bool) -> Result<()> {
    let reply = client.put_empty(route!["orch", "log", "recover"])?;
    let report: RecoveryReport = reply.parse()?;
    if json {
        reply.print_json()?;
    } else {
        print_report(&report)?;
    }
    if report.epoch.is_some_and(|epoch| !wait_for_epoch(client, epoch)) {
        output::notice("The api service has not taken up the new epoch yet; its own log says what it is doing.");
    }
    Ok(())
}

/// Returns whether the api service served `epoch` before the timeout.
fn wait_for_epoch(client: &Client, epoch: Epoch) -> bool {
    let deadline = Instant::now() + RESTART_TIMEOUT;
    while !client.get::<HistoryExtent>(route!["orch", "log"]).is_ok_and(|extent| extent.epoch == epoch) {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL_INTERVAL);
    }
    true
}

fn print_report(report: &RecoveryReport) -> Result<()> {
    let mut sections = Sections::default();
    let outcome = match report.epoch {
        Some(epoch) => format!("The cluster goes on under the new epoch {epoch}. No task was touched."),
        None if report.needed => {
            "The cluster's state is whole, so it keeps its epoch. gc now makes a new base.".to_owned()
        }
        None => "The log has lost nothing that this service knows of, so nothing was changed.".to_owned(),
    };
    sections.lines("", [outcome]);

    let mut missing = Vec::new();
    if let Some(index) = report.rewound_from {
        missing.push(format!("the end of the log, which had reached index {index}"));
    }
    missing.extend(report.holes.iter().map(|hole| match hole.loss {
        Loss::History => format!("{hole}, of history alone"),
        Loss::State => hole.to_string(),
    }));
    missing.extend_from_slice(&report.missing);
    sections.lines("Known to be missing", missing);
    sections.lines("Missing, and done again", report.repeated.clone());
    if report.epoch.is_some() {
        let advice = "More may be missing. A token that was revoked in the lost records is back, and a job that was \
                      stopped there runs\nagain, unless it is listed above. Tasks that the log has forgotten run on: \
                      `orchctl orphans` lists them.";
        sections.lines("", advice.lines().map(str::to_owned));
    }
    sections.print()
}
