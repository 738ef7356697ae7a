//! What a replica does when its log has lost records that the replica had read, or that it needs.
//!
//! The replica halts: no service decides anything, but an api service can still show the view and check tokens against
//! it. The halt ends when the log has its records back or has been recovered, and the process then opens the log again.

use std::time::Duration;

use orch_log::fault::{Fault, FaultKind, Severity};
use orch_log::{Divergence, LogError};
use orch_model::{Cursor, Index};
use tokio_util::sync::CancellationToken;

use super::{FollowError, Replica, advance, replace_view};
use crate::history::HistoryError;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Why a replica has halted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Halt {
    pub cause: LogError,
    /// Whether the view has been brought as far forward as the remaining records allow.
    pub has_view: bool,
}

impl Halt {
    pub fn fault(&self) -> Fault {
        let kind = if matches!(self.cause, LogError::Hole { .. }) { FaultKind::LogHole } else { FaultKind::LogRewound };
        Fault { severity: Severity::Failure, ..Fault::new(kind, self.cause.to_string()) }
    }
}

impl Replica {
    /// Why the replica has halted, or `None` if it has not.
    pub fn halt(&self) -> Option<Halt> {
        self.0.halt.lock().clone()
    }

    /// A token that is cancelled when the replica halts.
    pub fn halted(&self) -> &CancellationToken {
        &self.0.halted
    }

    /// Halts the replica for a [rewind](LogError::is_rewind) that a service has met. If it has halted already, the
    /// first cause is kept.
    pub fn halt_for(&self, cause: LogError) {
        self.0.halt.lock().get_or_insert(Halt { cause, has_view: false });
        self.0.halted.cancel();
    }

    /// The highest position in the log that any process with this data directory is known to have read.
    pub fn furthest(&self) -> Cursor {
        *self.0.furthest.lock()
    }

    /// Waits until the halt ends, and returns the error with which the follower then stops.
    pub(super) async fn wait_until_resolved(&self, cause: &LogError) -> FollowError {
        if matches!(cause, LogError::Diverged { .. }) {
            self.history().forget_archive_status();
        }
        let mut is_logged = false;
        loop {
            match self.is_resolved(cause).await {
                Ok(true) => return FollowError::Reopen,
                Ok(false) if !is_logged => {
                    is_logged = true;
                    tracing::error!("{cause}");
                }
                Ok(false) => {}
                Err(HistoryError::Log(error @ LogError::Diverged { .. })) => return error.into(),
                Err(error) => tracing::debug!(%error, "cannot tell whether the log is whole again"),
            }
            let updated = match (self.halt().is_some_and(|halt| halt.has_view), cause) {
                (false, _) => self.salvage_view().await,
                (true, LogError::Hole { .. }) => self.follow_across_holes().await,
                (true, _) => Ok(()),
            };
            if let Err(error) = updated {
                tracing::debug!(%error, "the state cannot be salvaged yet");
            }
            self.env().sleep(POLL_INTERVAL).await;
        }
    }

    async fn is_resolved(&self, cause: &LogError) -> Result<bool, HistoryError> {
        match self.log().extent().await {
            Err(error @ LogError::Diverged { reason: Divergence::Epoch { .. } }) if error.is_rewind() => {
                return Ok(true);
            }
            extent => extent?,
        };
        let checked = match *cause {
            LogError::Diverged { reason: Divergence::Recovering { .. } } => return Ok(false),
            LogError::Hole { first, last } => self.read_through(first, last).await,
            _ => self.history().check_contains(self.furthest()).await,
        };
        match checked {
            Err(HistoryError::Log(error)) if error.is_rewind() => Ok(false),
            Err(HistoryError::Hole(_) | HistoryError::Gap { .. }) => Ok(false),
            checked => checked.map(|()| true),
        }
    }

    async fn read_through(&self, first: Index, last: Index) -> Result<(), HistoryError> {
        let mut entries = self.history().read(first.previous(), last);
        while entries.next().await?.is_some() {}
        Ok(())
    }

    /// Folds the log up to its end, skipping holes. Other processes may have read a hole's records before they were
    /// lost, and those keep working. A token that they revoke must stop working here too, so even a halted view follows
    /// the log.
    async fn follow_across_holes(&self) -> Result<(), HistoryError> {
        let after = self.read().index();
        let mut entries = self.history().read(after, self.history().last().await?);
        while let Some(delivery) = entries.next_skipping_holes(&mut Vec::new()).await? {
            advance(self, &delivery).await;
        }
        Ok(())
    }

    /// Finds the best view to show during the halt. A view that holds what the log has lost is kept. One that is only
    /// behind is brought up to the log's end.
    async fn salvage_view(&self) -> Result<(), HistoryError> {
        let cut = self.history().archive_status().await?.catalog.cut().index;
        let cursor = self.read().cursor;
        let is_behind = cursor.index < cut
            || match self.history().check_contains(cursor).await {
                Ok(()) => cursor.index != self.history().last().await?,
                Err(HistoryError::Log(error)) if error.is_rewind() => false,
                Err(error) => return Err(error),
            };
        if is_behind {
            replace_view(self, self.history().salvage().await?.view).await;
        }
        if let Some(halt) = &mut *self.0.halt.lock() {
            halt.has_view = true;
        }
        Ok(())
    }
}
