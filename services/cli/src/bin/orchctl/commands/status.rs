//! `orchctl status`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use orch_log::fault::Severity;
use orch_model::FormatLevel;
use serde::Deserialize;

use crate::client::{Client, Route};
use crate::output::{self, Format, Page};
use crate::shapes::{self, Fault};

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    format: Format,
}

type Counts = BTreeMap<String, u64>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Status {
    index: u64,
    log: Option<Log>,
    archive: Option<Archive>,
    faults: Vec<Fault>,
    format_level: FormatLevel,
    leader: Option<String>,
    node_versions: Counts,
    nodes: Counts,
    clock_skews: BTreeMap<String, i64>,
    jobs: Counts,
    allocs: Counts,
    open_evals: u64,
    orphans: u64,
    processes: Vec<Process>,
    waiting: Vec<Waiting>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Log {
    last_index: u64,
    records: u64,
    bytes: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Archive {
    compacted_through: u64,
    bytes: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Process {
    name: String,
    services: Vec<String>,
    version: Option<String>,
    format_level: FormatLevel,
    failures: Vec<String>,
    projections: Vec<Projection>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Projection {
    lag: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Waiting {
    namespace: String,
    #[serde(rename = "JobID")]
    job: String,
    task_group: String,
    count: u64,
    what: String,
}

impl Command {
    /// Fails when the control plane is not whole or the log is damaged, so that a script can ask.
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let answer = client.get_json(Route::new(["orch", "status"]))?;
        let status: Status = shapes::read(answer.clone())?;
        let (troubles, risks) = (status.troubles(), status.faults(|severity| severity == Severity::Risk));
        if self.format.json {
            output::json(&answer)?;
        } else {
            status.page().print()?;
        }
        for warning in troubles.iter().chain(&risks) {
            output::notice(&format!("warning: {warning}"));
        }
        Ok(if troubles.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Process {
    fn runs(&self, service: &str) -> bool {
        self.services.iter().any(|it| it == service)
    }
}

impl Status {
    fn leads(&self, process: &Process) -> bool {
        process.runs("scheduler") && self.leader.as_ref() == Some(&process.name)
    }

    fn faults(&self, wanted: impl Fn(Severity) -> bool) -> Vec<String> {
        self.faults.iter().filter(|fault| wanted(fault.severity)).map(|fault| fault.message.clone()).collect()
    }

    fn troubles(&self) -> Vec<String> {
        let checks = [
            (self.log.is_some(), "the log does not answer, so these counts may be old and writes are refused"),
            (self.processes.iter().any(|it| self.leads(it)), "no active scheduler answers, so nothing is placed"),
            (self.processes.iter().any(|it| it.runs("gc")), "no gc service answers, so the log only grows"),
        ];
        let failed = checks.into_iter().filter(|&(holds, _)| !holds).map(|(_, trouble)| trouble.to_owned());
        let faults = self.faults(|severity| severity > Severity::Risk);
        let elsewhere = self.processes.iter().flat_map(|process| {
            let untold = process.failures.iter().filter(|failure| !faults.contains(failure));
            untold.map(|failure| format!("{}: {failure}", process.name))
        });
        faults.iter().cloned().chain(elsewhere).chain(failed).collect()
    }

    /// The log's level, and in the middle of an upgrade what keeps it from rising.
    fn level(&self) -> String {
        let newest = self.processes.iter().map(|process| process.format_level).max().unwrap_or_default();
        let older = self.processes.iter().filter(|process| process.format_level < newest);
        match older.map(|process| process.name.as_str()).collect::<Vec<_>>().join(", ") {
            older if older.is_empty() => self.format_level.to_string(),
            older => format!("{}; it rises to {newest} after the upgrade of {older}", self.format_level),
        }
    }

    fn page(self) -> Page {
        let log = self.log.as_ref().map_or_else(
            || format!("no answer; folded through index {}", self.index),
            |it| format!("at index {}, {} in {}", it.last_index, output::counted(it.records, "record"), kib(it.bytes)),
        );
        let archive = match &self.archive {
            None => "no answer".to_owned(),
            Some(Archive { compacted_through: 0, .. }) => "empty".to_owned(),
            Some(it) => format!("through index {}, {}", it.compacted_through, kib(it.bytes)),
        };
        let mut page = Page::default();
        page.fields(
            "",
            [
                ("Log", log),
                ("Archive", archive),
                ("Format level", self.level()),
                ("Nodes", listed(&self.nodes)),
                ("Node versions", listed(&self.node_versions.iter().map(at_version).collect())),
                ("Jobs", listed(&self.jobs)),
                ("Allocs", listed(&self.allocs)),
                ("Open evals", self.open_evals.to_string()),
                ("Orphans", self.orphans.to_string()),
            ],
        );
        let services = self.processes.iter().map(|process| {
            let role = match (self.leads(process), process.runs("scheduler")) {
                (true, _) => "active",
                (false, true) => "standby",
                (false, false) => "-",
            };
            let lag = process.projections.iter().filter_map(|projection| projection.lag).max();
            let lag = lag.map_or("unknown".to_owned(), |lag| lag.to_string());
            let version = process.version.clone().unwrap_or_else(|| "unknown".to_owned());
            [process.name.clone(), process.services.join(", "), role.to_owned(), lag, version]
        });
        page.table("Services", ["Name", "Runs", "Scheduler", "Lag", "Version"], services);
        let skews = self.clock_skews.into_iter().map(|(node, seconds)| {
            let skew = humantime::format_duration(std::time::Duration::from_secs(seconds.unsigned_abs()));
            [node, format!("{skew} {} the scheduler's", if seconds < 0 { "behind" } else { "ahead of" })]
        });
        page.table("Clock skew", ["Node", "Its clock"], skews);
        let waiting = self.waiting.into_iter();
        let waiting = waiting.map(|it| [it.namespace, it.job, it.task_group, it.count.to_string(), it.what]);
        page.table("Pending", ["Namespace", "Job", "Group", "Count", "Waits for"], waiting);
        page
    }
}

fn at_version((version, &count): (&String, &u64)) -> (String, u64) {
    (format!("at {version}"), count)
}

fn kib(bytes: u64) -> String {
    format!("{} KiB", bytes.div_ceil(1024))
}

/// Such as `1 down, 3 ready`.
fn listed(counts: &Counts) -> String {
    let present = counts.iter().filter(|&(_, &count)| count > 0);
    let parts: Vec<_> = present.map(|(status, count)| format!("{count} {status}")).collect();
    if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
}
