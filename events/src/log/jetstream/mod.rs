//! The log on NATS JetStream: one stream, whose sequence numbers are the indexes.
//!
//! This speaks JetStream's API over a plain NATS client. The client library's own layer has no atomic batches, loses
//! the error codes that tell a refusal from an unknown outcome, and can restart an ordered consumer at the wrong place.

mod accounts;
mod api;
mod connection;
mod credential;
mod publish;
mod reader;
mod restore;
mod settings;
mod stream;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::accounts::accounts;
pub use self::connection::{Connection, Open, Options, connect};
pub use self::credential::{Credential, CredentialError};
use self::reader::PushReader;
pub use self::restore::Reserved;
use self::stream::Stream;
use super::message::{check_cut, successor};
use super::{Appended, Batch, Cursor, Extent, Log, LogError, Reader, Scope, Successor};
use crate::{Epoch, Index, Subject};

/// The stream's name.
pub const STREAM: &str = "ORCH";

/// Clones share one connection.
#[derive(Debug, Clone)]
pub struct JetStreamLog(Arc<Stream>);

#[async_trait]
impl Log for JetStreamLog {
    fn epoch(&self) -> Epoch {
        self.0.epoch
    }

    async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        self.0.check_epoch_once_per_connection().await?;
        publish::append(&self.0.api, batch).await
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        Ok(Box::new(PushReader::new(self.0.clone(), after, scope)))
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        self.0.extent().await.map_err(|error| self.0.unless_stale(error))
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        let found = self.0.api.last_on(subject).await;
        // An index from another epoch's stream must never become an expectation.
        self.extent().await?;
        Ok(found.map_err(|error| self.0.unless_stale(error))?.map_or(Index::ZERO, |message| message.index))
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        let found = self.0.api.next_on(subject, after).await;
        let found = found.map_err(|error| self.0.unless_stale(error))?;
        Ok(successor(self.0.epoch, self.extent().await?.first, after, found.as_ref()))
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        // JetStream purges everything when it is given zero or a sequence past the end. Neither gets past the check,
        // which wants to see the very message.
        let checked_purge = async {
            let extent = self.0.extent().await?;
            let found = self.0.message_at(through.index, extent).await?;
            if check_cut(self.0.epoch, extent, through, found.as_ref())? {
                self.0.api.purge_before(through.index.next()).await?;
            }
            Ok(())
        };
        checked_purge.await.map_err(|error| self.0.unless_stale(error))
    }
}
