//! The state that all users of one opened stream share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use orch_model::{Epoch, Index};
use serde_json::json;
use tokio::sync::Semaphore;

use super::api::Api;
use super::connection::WarningThrottle;
use super::scrub::{Scrubber, StreamKind};
use super::settings::StreamInfo;
use super::single_flight::SingleFlight;
use crate::message::Message;
use crate::{Divergence, Extent, LogError, Outage};

/// If thousands of readers created their consumers at once, they would only time out and retry.
const CONCURRENT_ATTACHES: usize = 64;

const NEVER: u64 = u64::MAX;

#[derive(Debug)]
pub struct Stream {
    pub api: Api,
    pub epoch: Epoch,
    /// Limits how many readers create a consumer at once.
    pub attaching: Semaphore,
    pub warning_throttle: WarningThrottle,
    pub scrubber: Scrubber,
    /// The serial number of the connection on which the epoch was last found to be right, or [`NEVER`].
    checked_on: AtomicU64,
    is_replicated: AtomicBool,
    extents: SingleFlight<Result<Extent, LogError>>,
}

impl Stream {
    pub fn new(api: Api, epoch: Epoch) -> Self {
        Self {
            scrubber: Scrubber::new(api.clone(), StreamKind::Log),
            api,
            epoch,
            attaching: Semaphore::new(CONCURRENT_ATTACHES),
            warning_throttle: WarningThrottle::default(),
            checked_on: AtomicU64::new(NEVER),
            is_replicated: AtomicBool::new(false),
            extents: SingleFlight::default(),
        }
    }

    /// Fails if the stream's epoch has changed.
    pub async fn extent(&self) -> Result<Extent, LogError> {
        self.extents.run(async { Ok(self.info().await?.extent()) }).await
    }

    /// Fails if the stream's epoch has changed.
    pub async fn info(&self) -> Result<StreamInfo, LogError> {
        let connection = self.api.connection_number();
        let info = self.api.stream_info().await.map_err(LogError::from).and_then(|info| match info.config.epoch()? {
            found if found == self.epoch => Ok(info),
            found => Err(Divergence::Epoch { expected: self.epoch, found }.into()),
        });
        match &info {
            Ok(info) => {
                self.checked_on.store(connection, Ordering::SeqCst);
                self.is_replicated.store(info.is_replicated(), Ordering::Relaxed);
                self.scrubber.note_end(info.extent().last);
            }
            Err(error) if !error.is_transient() => self.checked_on.store(NEVER, Ordering::SeqCst),
            Err(_) => {}
        }
        info
    }

    /// Whether several servers held the stream when it was last asked about.
    pub fn is_replicated(&self) -> bool {
        self.is_replicated.load(Ordering::Relaxed)
    }

    /// Checks the epoch, unless it has been checked on this connection. A new connection may lead to another log, where
    /// an append's expected index could match by chance.
    pub async fn check_epoch_once_per_connection(&self) -> Result<(), LogError> {
        if self.checked_on.load(Ordering::SeqCst) != self.api.connection_number() {
            self.extent().await.map_err(|error| self.outage_if_server_may_be_stale(error))?;
        }
        Ok(())
    }

    pub async fn message_at(&self, index: Index, extent: Extent) -> Result<Option<Message>, LogError> {
        if (extent.first..=extent.last).contains(&index) {
            self.api.message(json!({ "seq": index })).await
        } else {
            Ok(None)
        }
    }

    /// Whether `error` could come from a member of a cluster that is merely behind the others.
    pub fn may_be_stale(&self, error: &LogError) -> bool {
        matches!(error, LogError::Diverged { reason: Divergence::Gone | Divergence::Rewound { .. } })
            && self.api.clustered()
    }

    /// Turns an error that may come from a stale server into an outage. Only a reader retries for long enough to rule
    /// out staleness, so only a reader reports such an error as final.
    pub fn outage_if_server_may_be_stale(&self, error: LogError) -> LogError {
        match error {
            LogError::Diverged { reason } if self.may_be_stale(&error) => {
                LogError::Unavailable(Outage::Other(reason.to_string()))
            }
            error => error,
        }
    }
}
