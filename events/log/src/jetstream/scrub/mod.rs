//! Scrubbing: reading every server's copy of a stream, and comparing them.
//!
//! NATS never does this itself. It skips a message whose checksum is wrong, and takes a lost file for deleted messages,
//! so a damaged copy looks healthy until a reader needs what it lacks.

mod report;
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

use self::report::LAG_TIMEOUT;
pub use self::report::{MessageLocation, ScrubReport, StreamKind};
use self::scan::Replicas;
use super::api::{Api, REQUEST_TIMEOUT};
use super::settings::StreamInfo;
use super::single_flight::SingleFlight;
use super::{ARCHIVE_STREAM, STREAM};
use crate::LogError;
use crate::fault::Fault;

/// The pauses between scrubs. Each pair is a minimum duration and a factor. The pause is that factor times the duration
/// of the last scrub, if that is longer than the minimum.
const PAUSE_IF_SUSPECT: (Duration, u32) = (Duration::from_secs(1), 2);
const PAUSE_IF_DAMAGED: (Duration, u32) = (Duration::from_secs(5), 5);
const PAUSE_IF_CLEAN: (Duration, u32) = (Duration::from_mins(1), 200);

/// An estimate of a scrub's speed. It delays the first scrub of a large stream, so that the scrub does not slow down
/// each start of the process.
const BYTES_PER_SECOND: f64 = 100e6;

/// Scrubs one stream, and keeps the results.
#[derive(Debug)]
pub struct Scrubber {
    api: Api,
    pub stream_kind: StreamKind,
    known_end: AtomicU64,
    scrubs: SingleFlight<Result<Arc<ScrubReport>, LogError>>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    report: Arc<ScrubReport>,
    is_requested: bool,
    last_ended: Instant,
    /// How long the last scrub took.
    last_duration: Option<Duration>,
}

impl Scrubber {
    pub fn new(api: Api, stream_kind: StreamKind) -> Self {
        let state =
            State { report: Arc::default(), is_requested: true, last_ended: Instant::now(), last_duration: None };
        Self {
            api,
            stream_kind,
            known_end: AtomicU64::new(0),
            scrubs: SingleFlight::default(),
            state: Mutex::new(state),
        }
    }

    pub fn stream(&self) -> &'static str {
        match self.stream_kind {
            StreamKind::Log => STREAM,
            StreamKind::Archive => ARCHIVE_STREAM,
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
    pub fn report(&self) -> Arc<ScrubReport> {
        self.state.lock().report.clone()
    }

    pub fn faults(&self) -> Vec<Fault> {
        self.report().faults(self.stream_kind)
    }

    /// Asks for the next scrub to run soon.
    pub fn request_scrub(&self) {
        self.state.lock().is_requested = true;
    }

    pub fn is_due(&self, info: &StreamInfo) -> bool {
        let state = self.state.lock();
        let (least, factor) = match &state.report {
            report if state.is_requested || report.is_undecided() => PAUSE_IF_SUSPECT,
            report if report.is_clean() => PAUSE_IF_CLEAN,
            _ => PAUSE_IF_DAMAGED,
        };
        let last_duration =
            state.last_duration.unwrap_or(Duration::from_secs_f64(info.extent().bytes as f64 / BYTES_PER_SECOND));
        state.last_ended.elapsed() >= least.max(last_duration * factor)
    }

    /// Reads every copy now. If the leader's copy lacks something and another server's does not, that server is made
    /// the leader.
    pub async fn scrub(&self) -> Result<Arc<ScrubReport>, LogError> {
        self.scrubs.run(self.scan_and_compare()).await
    }

    /// Scrubs until it is known whether a copy that lacks something is damaged or was only lagging.
    pub async fn scrub_until_decided(&self) -> Result<(), LogError> {
        // The first scrub may learn of a later end of the stream, which only the second can check the copies against.
        self.scrub().await?;
        if self.scrub().await?.is_undecided() {
            sleep(LAG_TIMEOUT).await;
            self.scrub().await?;
        }
        Ok(())
    }

    /// The payloads on one subject, from each server that replies.
    pub async fn read_everywhere(&self, subject: String) -> Result<Vec<Vec<Bytes>>, LogError> {
        Ok(Replicas::of(&self.api, self.stream()).await?.read_subject(subject).await)
    }

    async fn scan_and_compare(&self) -> Result<Arc<ScrubReport>, LogError> {
        self.state.lock().is_requested = false;
        let began = Instant::now();
        let known_end = self.known_end();
        let scan =
            async { Replicas::of(&self.api, self.stream()).await?.scan(self.stream_kind, known_end).await }.await;
        let (scan, report) = {
            let mut state = self.state.lock();
            state.last_ended = Instant::now();
            state.is_requested |= scan.is_err();
            let scan = scan?;
            state.report = Arc::new(state.report.updated_with(&scan));
            state.last_duration = Some(began.elapsed());
            (scan, state.report.clone())
        };
        if report.last < known_end && scan.unread_servers.is_empty() {
            // The whole log was rewound. Its readers detect that, so the scrubber only adopts the new end.
            self.known_end.store(report.last.0, Ordering::Relaxed);
        }
        self.note_end(report.last);
        if report.lacks_messages(&scan.leader)
            && let Some(successor) = report.intact_servers().first()
        {
            self.transfer_leadership(&scan.leader, successor).await;
        }
        Ok(report)
    }

    /// Moves the leadership to `successor`. A damaged leader refuses valid writes, and passes its damage on to any
    /// server that catches up from it.
    async fn transfer_leadership(&self, leader: &str, successor: &str) {
        let route = format!("STREAM.LEADER.STEPDOWN.{}", self.stream());
        let name = self.stream_kind.name();
        match self.api.call(&route, &json!({ "placement": { "preferred": successor } }), REQUEST_TIMEOUT).await {
            Ok(IgnoredAny) => tracing::warn!("NATS server {leader} lacks some of {name}, so {successor} now leads it"),
            Err(failure) => tracing::debug!("{leader} still leads {name}: {}", LogError::from(failure)),
        }
    }
}
