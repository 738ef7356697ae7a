//! Scrubbing: reading every server's copy of a stream, and comparing them.
//!
//! NATS never does this itself. It passes over a message whose checksum is wrong, and takes a lost file for deleted
//! messages, so a damaged copy looks well until somebody needs what it lacks.

mod findings;
mod scan;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use orch_model::Index;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::findings::FLAW_TIMEOUT;
pub use self::findings::{Content, Findings, Source};
use self::scan::Replicas;
use super::api::{Api, REQUEST_TIMEOUT};
use super::settings::StreamInfo;
use super::shared::Shared;
use super::{ARCHIVE_STREAM, STREAM};
use crate::LogError;
use crate::fault::Fault;

/// The least rest between scrubs, and the rest as a multiple of the time that a scrub takes.
const REST_IN_DOUBT: (Duration, u32) = (Duration::from_secs(1), 2);
const REST_WITH_DAMAGE: (Duration, u32) = (Duration::from_secs(5), 5);
const REST_WHEN_CLEAN: (Duration, u32) = (Duration::from_mins(1), 200);

/// A guess, by which the first scrub of a large stream is put off, so that it does not slow every start.
const BYTES_PER_SECOND: f64 = 100e6;

#[derive(Debug)]
pub struct Scrubber {
    api: Api,
    pub content: Content,
    known_end: AtomicU64,
    scrubs: Shared<Result<Arc<Findings>, LogError>>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    findings: Arc<Findings>,
    is_doubted: bool,
    rests_since: Instant,
    /// How long the last scrub took.
    took: Option<Duration>,
}

impl Scrubber {
    pub fn new(api: Api, content: Content) -> Self {
        let state = State { findings: Arc::default(), is_doubted: true, rests_since: Instant::now(), took: None };
        Self { api, content, known_end: AtomicU64::new(0), scrubs: Shared::default(), state: Mutex::new(state) }
    }

    pub fn stream(&self) -> &'static str {
        match self.content {
            Content::Log => STREAM,
            Content::Archive => ARCHIVE_STREAM,
        }
    }

    /// The highest index that the stream is known to have reached.
    pub fn known_end(&self) -> Index {
        Index(self.known_end.load(Ordering::Relaxed))
    }

    pub fn note_end(&self, index: Index) {
        self.known_end.fetch_max(index.0, Ordering::Relaxed);
    }

    /// What the last scrub found.
    pub fn findings(&self) -> Arc<Findings> {
        self.state.lock().findings.clone()
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.findings().faults(self.content)
    }

    /// Brings the next scrub forward.
    pub fn doubt(&self) {
        self.state.lock().is_doubted = true;
    }

    pub fn is_due(&self, info: &StreamInfo) -> bool {
        let state = self.state.lock();
        let (least, factor) = match &state.findings {
            findings if state.is_doubted || findings.is_undecided() => REST_IN_DOUBT,
            findings if findings.is_clean() => REST_WHEN_CLEAN,
            _ => REST_WITH_DAMAGE,
        };
        let took = state.took.unwrap_or(Duration::from_secs_f64(info.extent().bytes as f64 / BYTES_PER_SECOND));
        state.rests_since.elapsed() >= least.max(took * factor)
    }

    /// Reads every copy now. If the leader's lacks something, and another's does not, that server takes the lead.
    pub async fn scrub(&self) -> Result<Arc<Findings>, LogError> {
        self.scrubs.ask(self.scan_and_judge()).await
    }

    /// Scrubs until it is known whether a copy that lacks something is damaged or was only behind.
    pub async fn scrub_to_a_verdict(&self) -> Result<(), LogError> {
        // The first scrub may learn of an end that only the second can hold the copies to.
        self.scrub().await?;
        if self.scrub().await?.is_undecided() {
            sleep(FLAW_TIMEOUT).await;
            self.scrub().await?;
        }
        Ok(())
    }

    /// The payloads on one subject, as each server that answers has them.
    pub async fn read_everywhere(&self, subject: String) -> Result<Vec<Vec<Bytes>>, LogError> {
        Ok(Replicas::of(&self.api, self.stream()).await?.read_subject(subject).await)
    }

    async fn scan_and_judge(&self) -> Result<Arc<Findings>, LogError> {
        self.state.lock().is_doubted = false;
        let (began, known_end) = (Instant::now(), self.known_end());
        let scan = async { Replicas::of(&self.api, self.stream()).await?.scan(self.content, known_end).await }.await;
        let (scan, findings) = {
            let mut state = self.state.lock();
            state.rests_since = Instant::now();
            state.is_doubted |= scan.is_err();
            let scan = scan?;
            (state.findings, state.took) = (Arc::new(state.findings.after(&scan)), Some(began.elapsed()));
            (scan, state.findings.clone())
        };
        if findings.last < known_end && scan.unread.is_empty() {
            // The whole log was rewound, which is for its readers to notice.
            self.known_end.store(findings.last.0, Ordering::Relaxed);
        }
        self.note_end(findings.last);
        if findings.is_flawed(&scan.leader)
            && let Some(successor) = findings.sound_servers().first()
        {
            self.hand_over(&scan.leader, successor).await;
        }
        Ok(findings)
    }

    /// A damaged leader refuses sound writes, and passes its damage on to any server that catches up from it.
    async fn hand_over(&self, leader: &str, successor: &str) {
        let (route, name) = (format!("STREAM.LEADER.STEPDOWN.{}", self.stream()), self.content.name());
        match self.api.call(&route, &json!({ "placement": { "preferred": successor } }), REQUEST_TIMEOUT).await {
            Ok(IgnoredAny) => tracing::warn!("NATS server {leader} lacks some of {name}, so {successor} now leads it"),
            Err(failure) => tracing::debug!("{leader} still leads {name}: {}", LogError::from(failure)),
        }
    }
}
