//! Monitors the NATS servers that hold the log: their settings, their free space, and the state of their copies.
//!
//! Every process except a node has a [`Watchdog`]. The process's writes pass through it, and it provides the log's list
//! of faults.

mod poll;
mod refusals;
mod replicas;
mod servers;
mod status;

use std::sync::{Arc, Weak};
use std::time::Duration;

use orch_model::draft::Batch;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub use self::poll::{Monitor, Poller, ServerPoll};
use self::refusals::Refusals;
pub use self::servers::{Login, Server, unknown_settings_fault, version_problem};
use self::status::{ServerStatus, Streams};
use super::api::{RequestError, code};
use super::scrub::{Scrubber, StreamKind};
use super::single_flight::SingleFlight;
use super::stream::Stream;
use super::{ARCHIVE_STREAM, publish};
use crate::fault::{Fault, FaultKind};
use crate::{Appended, LogError, Outage};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const SCRUB_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The operator's options for checking the NATS servers.
#[derive(Debug, Clone, Default)]
pub struct ServerChecks {
    /// The HTTP monitoring endpoints from `--nats-monitor`. The servers' settings are requested there, and through
    /// NATS's system account.
    pub monitors: Vec<Arc<dyn Monitor>>,
    /// Whether the operator has passed `--trust-nats-sync`, to vouch that fsync is on for the servers whose settings
    /// cannot be read.
    pub assume_fsync: bool,
    /// How many servers are to hold the log. An existing log is raised to that number, and never lowered. By default, a
    /// new log in a cluster gets three.
    pub replicas: Option<usize>,
}

/// Polls and scrubs the servers in the background, and refuses the writes that they could lose.
#[derive(Debug)]
pub struct Watchdog {
    stream: Arc<Stream>,
    /// The scrubber of the archive's stream.
    archive: Arc<Scrubber>,
    poller: Arc<Poller>,
    server_checks: ServerChecks,
    polls: SingleFlight<Result<(), LogError>>,
    status: Mutex<ServerStatus>,
    refusals: Mutex<Refusals>,
}

impl Watchdog {
    /// Fails if a server is known to be unfit for the log. The background tasks end when the result is dropped.
    pub async fn start(
        stream: Arc<Stream>,
        archive: Arc<Scrubber>,
        poller: Arc<Poller>,
        server_checks: ServerChecks,
    ) -> Result<Arc<Self>, LogError> {
        let streams = Streams { log: stream.info().await?, archive: None };
        let status = Mutex::new(ServerStatus::new(stream.api.connection_number(), streams));

        let watchdog = Arc::new(Self {
            stream,
            archive,
            poller,
            server_checks,
            polls: SingleFlight::default(),
            status,
            refusals: Mutex::default(),
        });
        watchdog.poll(PollScope::BothStreams).await?;
        if let Some(fault) = watchdog.status.lock().disqualifying_fault() {
            return Err(LogError::Unusable(fault.message));
        }
        tokio::spawn(keep_polling(Arc::downgrade(&watchdog)));
        for stream_kind in [StreamKind::Log, StreamKind::Archive] {
            tokio::spawn(keep_scrubbing(Arc::downgrade(&watchdog), stream_kind));
        }
        Ok(watchdog)
    }

    /// Sends the batch, unless a server might not store all of it durably.
    pub async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        self.admit(batch).await?;
        let subject = batch.subject();
        let expect = batch.expect();
        let result = publish::append(&self.stream.api, batch).await;
        let is_suspicious = self.refusals.lock().note(subject, expect, &result, Instant::now());
        // NATS reports a conflict, yet has no later record on the subject. The leader's copy is probably damaged.
        if is_suspicious && matches!(self.stream.api.next_on(subject, expect).await, Ok(None)) {
            self.stream.scrubber.request_scrub();
            let fault = refusals::false_conflict_fault(subject, expect, &self.status.lock().streams.log.cluster.leader);
            return Err(self.refuse(batch, fault));
        }
        result
    }

    /// Fails if a server is unfit for the log, or has no space for the batch.
    async fn admit(&self, batch: &Batch) -> Result<(), LogError> {
        let bytes = publish::stored_size(batch);
        let needs_poll = {
            let status = self.status.lock();
            status.connection != self.stream.api.connection_number() || status.is_nearly_full_for(bytes)
        };
        if needs_poll {
            self.poll(PollScope::Log).await.map_err(|error| self.stream.outage_if_server_may_be_stale(error))?;
        }
        let status = self.status.lock();
        if let Some(fault) = status.disqualifying_fault() {
            return Err(LogError::Unavailable(Outage::Refused(fault.message)));
        }
        let no_space = status.no_space_fault(batch.subject(), bytes);
        drop(status);
        no_space.map_or(Ok(()), |fault| Err(self.refuse(batch, fault)))
    }

    fn refuse(&self, batch: &Batch, fault: Fault) -> LogError {
        let error = LogError::Unavailable(Outage::Refused(fault.message.clone()));
        self.refusals.lock().add(batch.subject(), fault, Instant::now());
        error
    }

    /// The faults, most severe first.
    pub fn faults(&self) -> Vec<Fault> {
        let now = Instant::now();
        let report = [self.stream.scrubber.report(), self.archive.report()];
        let mut faults = {
            let status = self.status.lock();
            let unknown_settings_fault =
                status.unknown_settings_fault(self.poller.login).filter(|_| !self.server_checks.assume_fsync);
            let unread_servers = report.iter().flat_map(|report| report.unread_servers());
            status.faults(unread_servers, now).into_iter().chain(unknown_settings_fault).collect::<Vec<_>>()
        };
        for refusal in self.refusals.lock().faults(now) {
            if faults.iter().all(|fault| fault.kind != refusal.kind) {
                faults.push(refusal);
            }
        }
        faults.extend(self.stream.scrubber.faults().into_iter().chain(self.archive.faults()));
        faults.sort_by(|one, other| other.severity.cmp(&one.severity).then_with(|| one.message.cmp(&other.message)));
        faults
    }

    /// Polls and scrubs now, so that [`faults`](Self::faults) is up to date.
    pub async fn inspect(&self) -> Result<(), LogError> {
        self.poll(PollScope::BothStreams).await?;
        let has_archive_replicas = self.status.lock().streams.archive.as_ref().is_some_and(|info| info.is_replicated());
        let archive = async { if has_archive_replicas { self.archive.scrub_until_decided().await } else { Ok(()) } };
        tokio::try_join!(self.stream.scrubber.scrub_until_decided(), archive).map(drop)
    }

    async fn poll(&self, scope: PollScope) -> Result<(), LogError> {
        // Appends wait for `self.polls`. The archive is queried outside it, so that no append waits for an archive that
        // has no leader.
        //
        // The result is `None` if nothing was learned, and `Some(None)` if there is no archive stream.
        let archive = match scope {
            PollScope::Log => None,
            PollScope::BothStreams => match self.stream.api.info_of(ARCHIVE_STREAM).await {
                Err(RequestError::Refused(refusal)) if refusal.err_code == code::NO_STREAM => Some(None),
                info => info.ok().map(Some),
            },
        };
        if let Some(archive) = archive {
            self.status.lock().streams.archive = archive;
        }
        self.polls.run(self.poll_servers()).await
    }

    async fn poll_servers(&self) -> Result<(), LogError> {
        let connection = self.stream.api.connection_number();
        let log = self.stream.info().await?;
        let streams = Streams { log, archive: self.status.lock().streams.archive.clone() };
        let poll = {
            let active_servers = streams.active_servers();
            self.poller
                .poll(|replies| active_servers.iter().all(|&name| replies.iter().any(|server| server.name == name)))
                .await
        };
        if self.status.lock().update(connection, streams, poll, Instant::now()) {
            *self.refusals.lock() = Refusals::default();
            self.stream.scrubber.request_scrub();
            self.archive.request_scrub();
        }
        Ok(())
    }

    async fn raise_replicas(&self) -> Result<(), LogError> {
        let Some(wanted) = self.server_checks.replicas else { return Ok(()) };
        let streams = self.status.lock().streams.clone();
        for (stream_kind, _) in streams.iter().filter(|(_, info)| info.config.num_replicas < wanted) {
            replicas::raise(&self.stream.api, self.scrubber(stream_kind).stream(), wanted).await?;
        }
        Ok(())
    }

    fn scrubber(&self, stream_kind: StreamKind) -> &Scrubber {
        match stream_kind {
            StreamKind::Log => &self.stream.scrubber,
            StreamKind::Archive => &self.archive,
        }
    }

    /// An archive with a single copy is not scrubbed: there is nothing to compare it with, and its hashes show any
    /// damage.
    fn is_scrub_due(&self, stream_kind: StreamKind) -> bool {
        let status = self.status.lock();
        let info = status
            .streams
            .iter()
            .find(|&(kind, info)| kind == stream_kind && (kind == StreamKind::Log || info.is_replicated()));
        info.is_some_and(|(_, info)| self.scrubber(stream_kind).is_due(info))
    }
}

/// Which streams a poll covers.
#[derive(Clone, Copy)]
enum PollScope {
    Log,
    BothStreams,
}

async fn keep_polling(watchdog: Weak<Watchdog>) {
    let mut logged = Vec::<FaultKind>::new();
    let mut has_failed_to_raise = false;
    while let Some(watchdog) = watchdog.upgrade() {
        let faults = watchdog.faults();
        for fault in faults.iter().filter(|fault| !logged.contains(&fault.kind)) {
            tracing::warn!("{}", fault.message);
        }
        logged = faults.iter().map(|fault| fault.kind).collect();
        if let Err(error) = watchdog.raise_replicas().await
            && !std::mem::replace(&mut has_failed_to_raise, true)
        {
            tracing::warn!("the log cannot have the replicas that --replicas asks for yet: {error}");
        }
        sleep(POLL_INTERVAL).await;
        if let Err(error) = watchdog.poll(PollScope::BothStreams).await {
            tracing::debug!(%error, "the NATS servers were not surveyed");
        }
    }
}

async fn keep_scrubbing(watchdog: Weak<Watchdog>, stream_kind: StreamKind) {
    while let Some(watchdog) = watchdog.upgrade() {
        if watchdog.is_scrub_due(stream_kind)
            && let Err(error) = watchdog.scrubber(stream_kind).scrub().await
        {
            tracing::debug!(%error, "{} was not scrubbed", stream_kind.name());
        }
        drop(watchdog);
        sleep(SCRUB_POLL_INTERVAL).await;
    }
}
