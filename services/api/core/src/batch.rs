//! Decides many commands against the same cluster state, and packs their events into one atomic batch.

use orch_model::draft::{Draft, MAX_BATCH_RECORDS, PendingRecord, Proposal};
use orch_model::record::{Sender, encoded_len};
use orch_model::{Actor, Entropy, Event, Index, Subject};
use orch_state::Cluster;

use crate::conflict::{self, Claims};
use crate::rules::{self, Decision};
use crate::{Receipt, Rejection, Reply, Request};

/// The most bytes of events in one batch, so that the batch is appended well within the timeout of a write.
const MAX_BATCH_BYTES: usize = 4 * 1024 * 1024;

/// The result of deciding several commands together.
#[derive(Debug, Clone, PartialEq)]
pub struct DecidedBatch {
    /// `None` when there is nothing to append.
    pub draft: Option<Draft>,
    /// One verdict for each request, in the order of the requests. The first is never [`CommandVerdict::Deferred`].
    pub verdicts: Vec<CommandVerdict>,
}

/// The result of deciding one command.
#[derive(Debug, Clone, PartialEq)]
pub enum CommandVerdict {
    /// The command's events are in the draft, in the record at position `record`. The command has succeeded once the
    /// draft is in the log.
    Accepted {
        record: usize,
        receipt: Receipt,
    },
    /// The cluster is already in the state that the command asks for.
    Unchanged(Receipt),
    Rejected(Rejection),
    /// The command conflicts with an earlier one of this batch, or the batch is full. Pass it to [`decide`] again,
    /// ahead of newer commands.
    Deferred,
}

impl CommandVerdict {
    /// Whether the verdict appends no events. The fence rejects an append that was computed from stale state, but it
    /// cannot check a verdict with no append. So such a verdict is valid only if the view had caught up with the log.
    pub fn needs_current_view(&self) -> bool {
        matches!(self, Self::Unchanged(_) | Self::Rejected(_))
    }

    /// Returns the reply to the command, or `None` if the command was deferred. `view_index` is the index of the state
    /// that the command was decided against. `first` is the index of the draft's first record in the log, and is used
    /// only for an accepted command.
    pub fn into_result(self, view_index: Index, first: Index) -> Option<Result<Reply, Rejection>> {
        match self {
            Self::Accepted { record, receipt } => Some(Ok(receipt.into_reply(Index(first.0 + record as u64)))),
            Self::Unchanged(receipt) => Some(Ok(receipt.into_reply(view_index))),
            Self::Rejected(rejection) => Some(Err(rejection)),
            Self::Deferred => None,
        }
    }
}

/// Decides as many of `requests` as can share one atomic batch. `region` is the region that this cluster serves.
pub fn decide<'a>(
    cluster: &Cluster,
    region: &str,
    requests: impl IntoIterator<Item = &'a Request>,
    entropy: &mut Entropy,
) -> DecidedBatch {
    let mut batch = PendingBatch::default();
    let verdicts = requests.into_iter().map(|request| batch.decide(cluster, region, request, entropy)).collect();
    DecidedBatch { draft: batch.into_draft(), verdicts }
}

/// Rejects events that some control service of this cluster might be too old to read.
pub fn check_level(cluster: &Cluster, events: &[Event]) -> Result<(), Rejection> {
    let level = cluster.level();
    match events.iter().find(|event| event.level() > level) {
        Some(event) => Err(Rejection::LevelTooLow { event: event.kind(), needs: event.level(), level }),
        None => Ok(()),
    }
}

/// The commands that have been accepted so far. Consecutive commands of one actor and sender share a record.
#[derive(Default)]
struct PendingBatch {
    records: Vec<((Actor, Option<Sender>), PendingRecord)>,
    bytes: usize,
    /// What the accepted commands change. A later command that touches any of it is deferred.
    claims: Claims,
    /// Set once a command has not fitted, so that no later and smaller command overtakes it.
    is_full: bool,
}

impl PendingBatch {
    fn decide(&mut self, cluster: &Cluster, region: &str, request: &Request, entropy: &mut Entropy) -> CommandVerdict {
        let Request { actor, sender, command } = request;
        let target = conflict::target(cluster, command);
        if self.is_full || self.claims.conflict_with(&target) {
            return CommandVerdict::Deferred;
        }
        let Decision { events, receipt } = match rules::decide(cluster, region, command, entropy) {
            Ok(decision) => decision,
            Err(rejection) => return CommandVerdict::Rejected(rejection),
        };
        if let Err(rejection) = check_level(cluster, &events) {
            return CommandVerdict::Rejected(rejection);
        }
        if events.is_empty() {
            return CommandVerdict::Unchanged(receipt);
        }
        if !self.claims.try_claim(command, target, &events) {
            return CommandVerdict::Deferred;
        }
        match self.pack((actor.clone(), *sender), events) {
            Some(record) => CommandVerdict::Accepted { record, receipt },
            None => CommandVerdict::Deferred,
        }
    }

    /// Puts one command's events into one record, and returns that record's number, or `None` if the batch is full.
    fn pack(&mut self, author: (Actor, Option<Sender>), events: Vec<Event>) -> Option<usize> {
        let bytes = encoded_len(&events);
        let needs_new_record = self
            .records
            .last()
            .is_none_or(|(last_author, last)| *last_author != author || !last.has_capacity_for(bytes));
        self.is_full =
            self.bytes + bytes > MAX_BATCH_BYTES || (needs_new_record && self.records.len() == MAX_BATCH_RECORDS);
        if self.is_full {
            return None;
        }
        if needs_new_record {
            self.records.push((author, PendingRecord::default()));
        }
        let (_, record) = self.records.last_mut()?;
        record.add(events, bytes);
        self.bytes += bytes;
        Some(self.records.len() - 1)
    }

    fn into_draft(self) -> Option<Draft> {
        if self.records.is_empty() {
            return None;
        }
        let proposals = self.records.into_iter().map(|((actor, sender), record)| Proposal {
            subject: Subject::Intent,
            actor,
            sender,
            cause: None,
            events: record.into_events(),
        });
        Some(Draft(proposals.collect()))
    }
}
