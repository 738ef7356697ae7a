//! What a replica does when its log has lost records that it had read, or that it needs.
//!
//! It halts: nothing more is decided, and the view stays for an api service to show and to check tokens against. The
//! halt ends when the log is whole again or has been recovered, and the process then opens the log anew.

use std::time::Duration;

use orch_log::fault::{Fault, FaultKind, Severity};
use orch_log::{Divergence, LogError};
use orch_model::{Cursor, Index};
use tokio_util::sync::CancellationToken;

use super::{FollowError, Replica, advance, replace_view};
use crate::history::HistoryError;

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Halt {
    pub cause: LogError,
    /// Whether the view is as late a one as can be had.
    pub has_view: bool,
}

impl Halt {
    pub fn fault(&self) -> Fault {
        let kind = if matches!(self.cause, LogError::Hole { .. }) { FaultKind::LogHole } else { FaultKind::LogRewound };
        Fault { severity: Severity::Failure, ..Fault::new(kind, self.cause.to_string()) }
    }
}

impl Replica {
    pub fn halt(&self) -> Option<Halt> {
        self.0.halt.lock().clone()
    }

    /// It is cancelled when the replica halts.
    pub fn halted(&self) -> &CancellationToken {
        &self.0.halted
    }

    /// For a [setback](LogError::is_setback) that a service has met. The first cause stands.
    pub fn halt_for(&self, cause: LogError) {
        self.0.halt.lock().get_or_insert(Halt { cause, has_view: false });
        self.0.halted.cancel();
    }

    /// The furthest that this data directory's services are known to have read.
    pub fn furthest(&self) -> Cursor {
        *self.0.furthest.lock()
    }

    /// Stays halted for as long as it takes, and says how that ended.
    pub(super) async fn wait_out(&self, cause: &LogError) -> FollowError {
        if matches!(cause, LogError::Diverged { .. }) {
            self.history().forget_archive_status();
        }
        let mut is_told = false;
        loop {
            match self.is_over(cause).await {
                Ok(true) => return FollowError::Reopen,
                Ok(false) if !is_told => {
                    is_told = true;
                    tracing::error!("{cause}");
                }
                Ok(false) => {}
                Err(HistoryError::Log(error @ LogError::Diverged { .. })) => return error.into(),
                Err(error) => tracing::debug!(%error, "cannot tell whether the log is whole again"),
            }
            let looked = match (self.halt().is_some_and(|halt| halt.has_view), cause) {
                (false, _) => self.find_a_view().await,
                (true, LogError::Hole { .. }) => self.follow_across_holes().await,
                (true, _) => Ok(()),
            };
            if let Err(error) = looked {
                tracing::debug!(%error, "the state cannot be salvaged yet");
            }
            self.env().sleep(LOOK_EVERY).await;
        }
    }

    async fn is_over(&self, cause: &LogError) -> Result<bool, HistoryError> {
        match self.log().extent().await {
            Err(error @ LogError::Diverged { reason: Divergence::Epoch { .. } }) if error.is_rewind() => {
                return Ok(true);
            }
            extent => extent?,
        };
        let checked = match *cause {
            LogError::Diverged { reason: Divergence::Recovering { .. } } => return Ok(false),
            LogError::Hole { first, last } => self.read_through(first, last).await,
            _ => self.history().check_holds(self.furthest()).await,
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

    /// Services that had read a hole's records work on, and a token that they revoke must stop working here too.
    async fn follow_across_holes(&self) -> Result<(), HistoryError> {
        let after = self.read().index();
        let mut entries = self.history().read(after, self.history().last().await?);
        while let Some(delivery) = entries.next_across(&mut Vec::new()).await? {
            advance(self, &delivery).await;
        }
        Ok(())
    }

    /// A view that holds what the log has lost is kept. One that is merely behind is brought as far as the log goes.
    async fn find_a_view(&self) -> Result<(), HistoryError> {
        let cut = self.history().archive_status().await?.catalog.cut().index;
        let cursor = self.read().cursor;
        let is_behind = cursor.index < cut
            || match self.history().check_holds(cursor).await {
                Ok(()) => cursor.index != self.history().last().await?,
                Err(HistoryError::Log(error)) if error.is_rewind() => false,
                Err(error) => return Err(error),
            };
        if is_behind {
            replace_view(self, self.history().salvage().await?.view).await;
        }
        self.0.halt.lock().iter_mut().for_each(|halt| halt.has_view = true);
        Ok(())
    }
}
