//! Runs cases under one of the two, and tells what they printed.

use std::fmt;
use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use orch_harness::{TIMEOUT, until};
use orch_tests::cluster::{Api, text};
use serde_json::{Value, json};

use super::case::Case;

/// How many cases run at a time.
const AT_ONCE: usize = 12;

pub struct Side {
    pub api: Api,
    /// The directory that holds each alloc's.
    pub allocs: PathBuf,
    /// What a case can name, as `$SITE`, with what that stands for.
    pub names: Vec<(&'static str, String)>,
}

pub enum Outcome {
    Printed(String),
    /// The job was refused or its task failed, with the reason.
    Failed(String),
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
    place: usize,
    job: String,
    since: Instant,
}

impl Side {
    pub fn run_all(&self, cases: &[Case]) -> Vec<Outcome> {
        let mut outcomes: Vec<_> = cases.iter().map(|_| None).collect();
        let (mut waiting, mut running) = (cases.iter().enumerate(), Vec::new());
        loop {
            while running.len() < AT_ONCE
                && let Some((place, case)) = waiting.next()
            {
                match self.submit(&job_id(place), case) {
                    Ok(job) => running.push(Running { place, job, since: Instant::now() }),
                    Err(refusal) => outcomes[place] = Some(Outcome::Failed(refusal)),
                }
            }
            if running.is_empty() {
                return outcomes.into_iter().flatten().collect();
            }
            let ended = |(at, it)| Some((at, self.outcome(it)?));
            let (at, outcome) = until("a case to end", || running.iter().enumerate().take(3).find_map(ended));
            outcomes[running.remove(at).place] = Some(outcome);
        }
    }

    /// Gives the id of the job that runs.
    fn submit(&self, id: &str, case: &Case) -> Result<String, String> {
        let fill = |text: &str| self.names.iter().fold(text.replace("$JOB", id), |text, it| text.replace(it.0, &it.1));
        let put = |path: &str, body: String| {
            let reply = until("an answer", || Some(self.api.call("PUT", path, &body)).filter(|it| it.status != 503));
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

    fn outcome(&self, Running { place, job, since }: &Running) -> Option<Outcome> {
        let alloc = self.api.allocs(job).into_iter().next().unwrap_or_default();
        let directory = self.allocs.join(alloc["ID"].as_str().unwrap_or_default());
        let read = |file: &str| fs::read(directory.join("alloc").join(file)).unwrap_or_default();
        let story = || format!("{} {}", last_events(&alloc), read("logs/t.stderr.0").escape_ascii());
        match alloc["ClientStatus"].as_str() {
            Some("complete") => {
                let printed = as_text(&[read("data/printed"), read("logs/t.stdout.0")].concat());
                let (id, own) = (text(&alloc["ID"]), job_id(*place));
                let varying = [
                    (&*self.allocs.to_string_lossy(), "$ALLOCS"),
                    (id, "$ALLOC"),
                    (&id[..8], "$SHORT_ALLOC"),
                    (text(&alloc["NodeID"]), "$NODE"),
                    (job, "$JOB"),
                    (&own, "$JOB"),
                ];
                let varying = varying.into_iter().chain(self.names.iter().map(|(name, value)| (&**value, *name)));
                Some(Outcome::Printed(varying.fold(printed, |text, (value, name)| text.replace(value, name))))
            }
            Some("failed") => Some(Outcome::Failed(story())),
            _ => (since.elapsed() > TIMEOUT * 3 / 4).then(|| Outcome::Stuck(story())),
        }
    }
}

/// All are as long, so that none begins with another.
fn job_id(place: usize) -> String {
    format!("case{place:03}")
}

/// Writes a byte that is no part of a character as `\xNN`.
fn as_text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

fn last_events(alloc: &Value) -> String {
    let events = alloc["TaskStates"]["t"]["Events"].as_array().into_iter().flatten().rev().take(3);
    events.filter_map(|event| event["DisplayMessage"].as_str()).collect::<Vec<_>>().join(" <- ")
}
