//! Keeping watch over the NATS servers that hold the log: their settings, their room, and the state of their copies.
//!
//! Every process that may write more than a node's reports has a [`Watchdog`]. Its writes pass through it, and what it
//! finds is the log's list of faults.

mod refusals;
mod replicas;
mod servers;
mod standing;
mod survey;

use std::sync::{Arc, Weak};
use std::time::Duration;

use orch_model::draft::Batch;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::refusals::Refusals;
pub use self::servers::{Login, Server, unchecked, version_problem};
use self::standing::{Standing, Streams};
pub use self::survey::{Monitor, Survey, Surveyor};
use super::api::{Failure, code};
use super::scrub::{Content, Scrubber};
use super::shared::Shared;
use super::stream::Stream;
use super::{ARCHIVE_STREAM, publish};
use crate::fault::{Fault, FaultKind};
use crate::{Appended, LogError, Outage};

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
const SCRUB_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// What the operator has said about the servers.
#[derive(Debug, Clone, Default)]
pub struct Oversight {
    /// Where to ask for their settings, besides the system account.
    pub monitors: Vec<Arc<dyn Monitor>>,
    /// The operator vouches that those which cannot be asked sync every write.
    pub trust_sync: bool,
    /// How many are to hold the log. An existing one is raised to that, and never lowered. Without it, a new log gets
    /// three in a cluster.
    pub replicas: Option<usize>,
}

#[derive(Debug)]
pub struct Watchdog {
    stream: Arc<Stream>,
    archive: Arc<Scrubber>,
    surveyor: Arc<Surveyor>,
    oversight: Oversight,
    surveys: Shared<Result<(), LogError>>,
    standing: Mutex<Standing>,
    refusals: Mutex<Refusals>,
}

impl Watchdog {
    /// Refuses servers that are known to be unfit for the log. The watch ends when the result is dropped.
    pub async fn start(
        stream: Arc<Stream>,
        archive: Arc<Scrubber>,
        surveyor: Arc<Surveyor>,
        oversight: Oversight,
    ) -> Result<Arc<Self>, LogError> {
        let streams = Streams { log: stream.info().await?, archive: None };
        let standing = Mutex::new(Standing::new(stream.api.connection(), streams));
        let (surveys, refusals) = Default::default();
        let watchdog = Arc::new(Self { stream, archive, surveyor, oversight, surveys, standing, refusals });
        watchdog.survey(Depth::BothStreams).await?;
        if let Some(fault) = watchdog.standing.lock().unfitness() {
            return Err(LogError::Unusable(fault.message));
        }
        tokio::spawn(keep_surveying(Arc::downgrade(&watchdog)));
        for content in [Content::Log, Content::Archive] {
            tokio::spawn(keep_scrubbing(Arc::downgrade(&watchdog), content));
        }
        Ok(watchdog)
    }

    /// Sends the batch, unless a server would not keep all of it.
    pub async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        self.admit(batch).await?;
        let (subject, expect) = (batch.subject(), batch.expect());
        let result = publish::append(&self.stream.api, batch).await;
        let is_suspicious = self.refusals.lock().note(subject, expect, &result, Instant::now());
        if is_suspicious && matches!(self.stream.api.next_on(subject, expect).await, Ok(None)) {
            self.stream.scrubber.doubt();
            let fault = refusals::unmoved(subject, expect, &self.standing.lock().streams.log.cluster.leader);
            return Err(self.refuse(batch, fault));
        }
        result
    }

    async fn admit(&self, batch: &Batch) -> Result<(), LogError> {
        let bytes = publish::stored_size(batch);
        let needs_survey = {
            let standing = self.standing.lock();
            standing.connection != self.stream.api.connection() || standing.is_tight_for(bytes)
        };
        if needs_survey {
            self.survey(Depth::Log).await.map_err(|error| self.stream.unless_stale(error))?;
        }
        let standing = self.standing.lock();
        if let Some(fault) = standing.unfitness() {
            return Err(LogError::Unavailable(Outage::Refused(fault.message)));
        }
        let lack = standing.lack_of_room(batch.subject(), bytes);
        drop(standing);
        lack.map_or(Ok(()), |fault| Err(self.refuse(batch, fault)))
    }

    fn refuse(&self, batch: &Batch, fault: Fault) -> LogError {
        let error = LogError::Unavailable(Outage::Refused(fault.message.clone()));
        self.refusals.lock().add(batch.subject(), fault, Instant::now());
        error
    }

    /// The worst come first.
    pub fn faults(&self) -> Vec<Fault> {
        let (now, findings) = (Instant::now(), [self.stream.scrubber.findings(), self.archive.findings()]);
        let mut faults = {
            let standing = self.standing.lock();
            let unchecked = standing.unchecked(self.surveyor.login).filter(|_| !self.oversight.trust_sync);
            let unread = findings.iter().flat_map(|findings| findings.unread());
            standing.faults(unread, now).into_iter().chain(unchecked).collect::<Vec<_>>()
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

    /// Brings all that [`faults`](Self::faults) says up to date.
    pub async fn inspect(&self) -> Result<(), LogError> {
        self.survey(Depth::BothStreams).await?;
        let has_archive_replicas = self.standing.lock().streams.archive.as_ref().is_some_and(|it| it.is_replicated());
        let archive = async { if has_archive_replicas { self.archive.scrub_to_a_verdict().await } else { Ok(()) } };
        tokio::try_join!(self.stream.scrubber.scrub_to_a_verdict(), archive).map(drop)
    }

    async fn survey(&self, depth: Depth) -> Result<(), LogError> {
        // It is asked outside the shared part, so that no write waits for an archive that has no leader.
        let archive = match depth {
            Depth::Log => None,
            Depth::BothStreams => match self.stream.api.info_of(ARCHIVE_STREAM).await {
                Err(Failure::Refused(refusal)) if refusal.err_code == code::NO_STREAM => Some(None),
                info => info.ok().map(Some),
            },
        };
        if let Some(archive) = archive {
            self.standing.lock().streams.archive = archive;
        }
        self.surveys.ask(self.survey_servers()).await
    }

    async fn survey_servers(&self) -> Result<(), LogError> {
        let connection = self.stream.api.connection();
        let log = self.stream.info().await?;
        let streams = Streams { log, archive: self.standing.lock().streams.archive.clone() };
        let survey = {
            let holders = streams.holders();
            self.surveyor.survey(|answers| holders.iter().all(|&name| answers.iter().any(|it| it.name == name))).await
        };
        if self.standing.lock().update(connection, streams, survey, Instant::now()) {
            *self.refusals.lock() = Refusals::default();
            self.stream.scrubber.doubt();
            self.archive.doubt();
        }
        Ok(())
    }

    async fn raise_replicas(&self) -> Result<(), LogError> {
        let Some(wanted) = self.oversight.replicas else { return Ok(()) };
        let streams = self.standing.lock().streams.clone();
        for (content, _) in streams.iter().filter(|(_, info)| info.config.num_replicas < wanted) {
            replicas::raise(&self.stream.api, self.scrubber(content).stream(), wanted).await?;
        }
        Ok(())
    }

    fn scrubber(&self, content: Content) -> &Scrubber {
        match content {
            Content::Log => &self.stream.scrubber,
            Content::Archive => &self.archive,
        }
    }

    /// A lone copy of the archive has nothing to be compared with, and its hashes show any damage.
    fn is_scrub_due(&self, content: Content) -> bool {
        let standing = self.standing.lock();
        let info = standing
            .streams
            .iter()
            .find(|&(its, info)| its == content && (its == Content::Log || info.is_replicated()));
        info.is_some_and(|(_, info)| self.scrubber(content).is_due(info))
    }
}

#[derive(Clone, Copy)]
enum Depth {
    Log,
    BothStreams,
}

async fn keep_surveying(watchdog: Weak<Watchdog>) {
    let (mut logged, mut has_failed_to_raise) = (Vec::<FaultKind>::new(), false);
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
        sleep(SURVEY_INTERVAL).await;
        if let Err(error) = watchdog.survey(Depth::BothStreams).await {
            tracing::debug!(%error, "the NATS servers were not surveyed");
        }
    }
}

async fn keep_scrubbing(watchdog: Weak<Watchdog>, content: Content) {
    while let Some(watchdog) = watchdog.upgrade() {
        if watchdog.is_scrub_due(content)
            && let Err(error) = watchdog.scrubber(content).scrub().await
        {
            tracing::debug!(%error, "{} was not scrubbed", content.name());
        }
        drop(watchdog);
        sleep(SCRUB_POLL_INTERVAL).await;
    }
}
