//! Runs cases under orch or Nomad, and collects their output.

use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use orch_harness::{TIMEOUT, until};
use orch_tests::cluster::{Api, text};
use serde_json::{Value, json};

use super::case::Case;

/// How many cases run at a time.
const CONCURRENCY: usize = 12;

/// One of the two systems that are compared: orch or Nomad.
pub struct Side {
    pub api: Api,
    /// The directory that holds the alloc directories.
    pub allocs: PathBuf,
    /// The placeholders that a case can use, such as `$API`, with their values.
    pub names: Vec<(&'static str, String)>,
}

pub enum Outcome {
    Printed(String),
    /// The job was refused or its task failed, with the reason.
    Failed(String),
    /// The alloc did not end in time. The text holds its last events and its standard error.
    Stuck(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Printed(text) => f.write_str(text),
            Self::Failed(reason) => write!(f, "(failed) {reason:.600}"),
            Self::Stuck(state) => write!(f, "(did not end) {state:.600}"),
        }
    }
}

struct Running {
    case_index: usize,
    job: String,
    since: Instant,
}

impl Side {
    pub fn run_all(&self, cases: &[Case]) -> Vec<Outcome> {
        let mut outcomes: Vec<_> = cases.iter().map(|_| None).collect();
        let mut waiting = cases.iter().enumerate();
        let mut running = Vec::new();
        loop {
            while running.len() < CONCURRENCY
                && let Some((case_index, case)) = waiting.next()
            {
                match self.submit(&job_id(case_index), case) {
                    Ok(job) => running.push(Running { case_index, job, since: Instant::now() }),
                    Err(refusal) => outcomes[case_index] = Some(Outcome::Failed(refusal)),
                }
            }
            if running.is_empty() {
                return outcomes.into_iter().flatten().collect();
            }
            let ended = |(at, task)| Some((at, self.outcome(task)?));
            let (at, outcome) = until("a case to end", || running.iter().enumerate().take(3).find_map(ended));
            outcomes[running.remove(at).case_index] = Some(outcome);
        }
    }

    /// Submits the case, and returns the id of the job that runs, which is a child's if the case is dispatched.
    fn submit(&self, id: &str, case: &Case) -> Result<String, String> {
        let fill = |text: &str| {
            self.names.iter().fold(text.replace("$JOB", id), |text, (name, value)| text.replace(name, value))
        };
        let put = |path: &str, body: String| {
            let reply =
                until("an answer", || Some(self.api.call("PUT", path, &body)).filter(|reply| reply.status != 503));
            if reply.status == 200 { Ok(reply.json()) } else { Err(reply.body) }
        };
        for (path, items) in &case.variables {
            put(&format!("var/{}", fill(path)), fill(&json!({"Items": items}).to_string())).unwrap();
        }
        let job = put("jobs/parse", json!({"JobHCL": fill(&case.job_file())}).to_string())?;
        put("jobs", json!({"Job": job}).to_string())?;
        let Some(request) = &case.dispatch else { return Ok(id.to_owned()) };
        Ok(text(&put(&format!("job/{id}/dispatch"), request.clone())?["DispatchedJobID"]).to_owned())
    }

    fn outcome(&self, Running { case_index, job, since }: &Running) -> Option<Outcome> {
        let alloc = self.api.allocs(job).into_iter().next().unwrap_or_default();
        let directory = self.allocs.join(alloc["ID"].as_str().unwrap_or_default());
        let read = |file: &str| fs::read(directory.join("alloc").join(file)).unwrap_or_default();
        let diagnostics = || format!("{} {}", last_events(&alloc), read("logs/t.stderr.0").escape_ascii());
        match alloc["ClientStatus"].as_str() {
            Some("complete") => {
                let printed = as_text(&[read("data/printed"), read("logs/t.stdout.0")].concat());
                let id = text(&alloc["ID"]);
                let submitted_id = job_id(*case_index);
                let varying = [
                    (&*self.allocs.to_string_lossy(), "$ALLOCS"),
                    (id, "$ALLOC"),
                    (&id[..8], "$SHORT_ALLOC"),
                    (text(&alloc["NodeID"]), "$NODE"),
                    (job, "$JOB"),
                    (&submitted_id, "$JOB"),
                ];
                let varying = varying.into_iter().chain(self.names.iter().map(|(name, value)| (&**value, *name)));
                Some(Outcome::Printed(varying.fold(printed, |text, (value, name)| text.replace(value, name))))
            }
            Some("failed") => Some(Outcome::Failed(diagnostics())),
            _ => (since.elapsed() > TIMEOUT * 3 / 4).then(|| Outcome::Stuck(diagnostics())),
        }
    }
}

/// All ids have the same length, so that none is a prefix of another.
fn job_id(case_index: usize) -> String {
    format!("case{case_index:03}")
}

/// Decodes UTF-8, and writes each invalid byte as `\xNN`.
fn as_text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn last_events(alloc: &Value) -> String {
    let events = alloc["TaskStates"]["t"]["Events"].as_array().into_iter().flatten().rev().take(3);
    events.filter_map(|event| event["DisplayMessage"].as_str()).collect::<Vec<_>>().join(" <- ")
}
