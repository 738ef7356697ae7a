//! The log on NATS JetStream: one stream, whose sequence numbers are the indexes.
//!
//! This speaks JetStream's API over a plain NATS client. The client library's own layer has no atomic batches, loses
//! the error codes that tell a refusal from an unknown outcome, and can restart an ordered consumer at the wrong place.

mod accounts;
mod api;
mod attach;
mod connection;
mod consumer;
mod credential;
mod opening;
mod openness;
mod publish;
mod purge;
mod reader;
mod recover;
mod restore;
mod scrub;
mod settings;
mod single_flight;
mod stream;
mod watch;

use std::sync::Arc;

use async_trait::async_trait;
use orch_model::draft::Batch;
use orch_model::{Cursor, Entry, Epoch, Index, Subject};
use serde_json::json;

pub use self::accounts::{MONITOR_ACCOUNT, accounts};
pub use self::connection::{Connection, Options, connect};
pub use self::credential::{Credential, CredentialError};
pub use self::opening::Open;
use self::reader::PushReader;
pub use self::restore::Reserved;
pub(crate) use self::scrub::Scrubber;
use self::stream::Stream;
use self::watch::Watchdog;
pub use self::watch::{Monitor, ServerChecks};
use super::message::successor;
use super::{Appended, Extent, Log, LogError, Reader, Scope, Successor};
use crate::fault::Fault;

/// The stream's name.
pub const STREAM: &str = "ORCH";

/// The stream behind the archive's object store.
pub const ARCHIVE_STREAM: &str = "OBJ_orch-archive";

/// A [`Log`] on JetStream. Clones share one connection.
#[derive(Debug, Clone)]
pub struct JetStreamLog {
    stream: Arc<Stream>,
    /// Checks the NATS servers, and refuses writes that they could lose. A node has none.
    watchdog: Option<Arc<Watchdog>>,
}

#[async_trait]
impl Log for JetStreamLog {
    fn epoch(&self) -> Epoch {
        self.stream.epoch
    }

    async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        self.stream.check_epoch_once_per_connection().await?;
        let appended = match &self.watchdog {
            Some(watchdog) => watchdog.append(batch).await?,
            None => publish::append(&self.stream.api, batch).await?,
        };
        if let Appended::At { last, .. } = appended {
            self.stream.scrubber.note_end(last);
        }
        Ok(appended)
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(PushReader::new(self.stream.clone(), after, scope)))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        self.stream.extent().await.map_err(|error| self.stream.outage_if_server_may_be_stale(error))
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        let found = self.stream.api.last_on(subject).await;
        // This checks the epoch, because a writer must never expect an index from another epoch's stream.
        self.extent().await?;
        Ok(found
            .map_err(|error| self.stream.outage_if_server_may_be_stale(error))?
            .map_or(Index::ZERO, |message| message.index))
    }

    async fn get(&self, index: Index) -> Result<Option<Entry>, LogError> {
        let found = self.stream.api.message(json!({ "seq": index })).await;
        let found = found.map_err(|error| self.stream.outage_if_server_may_be_stale(error))?;
        found.map_or(Ok(None), |message| message.entry(self.stream.epoch))
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        let found = self.stream.api.next_on(subject, after).await;
        let found = found.map_err(|error| self.stream.outage_if_server_may_be_stale(error))?;
        Ok(successor(self.stream.epoch, self.extent().await?.first, after, found.as_ref()))
    }

    async fn advance_epoch(&self, epoch: Epoch) -> Result<(), LogError> {
        recover::advance_epoch(&self.stream, epoch).await
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        purge::purge(&self.stream, through).await.map_err(|error| self.stream.outage_if_server_may_be_stale(error))
    }

    async fn faults(&self) -> Vec<Fault> {
        self.watchdog.as_ref().map_or_else(Vec::new, |watchdog| watchdog.faults())
    }

    async fn scrub(&self) -> Result<(), LogError> {
        let Some(watchdog) = &self.watchdog else { return Ok(()) };
        watchdog.inspect().await.map_err(|error| self.stream.outage_if_server_may_be_stale(error))
    }
}
