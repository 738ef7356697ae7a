//! What the users of one opened stream share.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;
use tokio::sync::{Mutex, Semaphore};

use super::api::Api;
use super::connection::Notices;
use crate::log::message::Message;
use crate::log::{Divergence, Extent, LogError, Outage};
use crate::{Epoch, Index};

/// Thousands of readers that ask for their consumers at once would only time out, and ask again.
const CONCURRENT_ATTACHES: usize = 64;

const NEVER: u64 = u64::MAX;

#[derive(Debug)]
pub struct Stream {
    pub api: Api,
    pub epoch: Epoch,
    pub attaching: Semaphore,
    pub notices: Notices,
    /// The connection on which the epoch was last found to be right.
    checked_on: AtomicU64,
    /// How many requests for the extent have begun, and the latest answer with its request's number.
    begun: AtomicU64,
    answer: Mutex<(u64, Result<Extent, LogError>)>,
}

impl Stream {
    pub fn new(api: Api, epoch: Epoch) -> Self {
        Self {
            api,
            epoch,
            attaching: Semaphore::new(CONCURRENT_ATTACHES),
            notices: Notices::default(),
            checked_on: AtomicU64::new(NEVER),
            begun: AtomicU64::new(0),
            answer: Mutex::new((0, Err(LogError::Unavailable(Outage::Timeout)))),
        }
    }

    /// Also checks the epoch. Callers that arrive during one request share the next.
    pub async fn extent(&self) -> Result<Extent, LogError> {
        let begun_before = self.begun.load(Ordering::SeqCst);
        let mut answer = self.answer.lock().await;
        if answer.0 <= begun_before {
            let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
            let connection = self.connection();
            *answer = (number, self.ask_extent().await);
            match &answer.1 {
                Ok(_) => self.checked_on.store(connection, Ordering::SeqCst),
                Err(error) if !error.is_transient() => self.checked_on.store(NEVER, Ordering::SeqCst),
                Err(_) => {}
            }
        }
        answer.1.clone()
    }

    async fn ask_extent(&self) -> Result<Extent, LogError> {
        let info = self.api.stream_info().await?;
        match info.config.epoch()? {
            found if found == self.epoch => Ok(info.extent()),
            found => Err(Divergence::Epoch { expected: self.epoch, found }.into()),
        }
    }

    /// A new connection may lead to another log, where an old expectation could hold by chance.
    pub async fn check_epoch_once_per_connection(&self) -> Result<(), LogError> {
        if self.checked_on.load(Ordering::SeqCst) != self.connection() {
            self.extent().await.map_err(|error| self.unless_stale(error))?;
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

    /// One answer that may be stale is only an outage. Readers ask for long enough to be sure.
    pub fn unless_stale(&self, error: LogError) -> LogError {
        match error {
            LogError::Diverged { reason } if self.may_be_stale(&error) => {
                LogError::Unavailable(Outage::Other(reason.to_string()))
            }
            error => error,
        }
    }

    fn connection(&self) -> u64 {
        self.api.client.statistics().connects.load(Ordering::Relaxed)
    }
}
