//! What the api service decides, with no I/O: users' commands in, intents and verdicts out.
//!
//! The owner of this core commits a [`Round`]'s draft, expecting the last intent that its view had folded. If that is
//! refused, it catches up and decides again. No fence guards a verdict that appends nothing, so such a one stands only
//! if the view caught up with the log after the command arrived.

#![deny(clippy::disallowed_methods)]

mod access;
mod command;
mod keyring;
mod launch;
mod missing;
mod operate;
mod preserve;
mod rules;
mod scopes;
mod steering;
mod tags;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::BTreeSet;

use orch_model::draft::{Draft, MAX_BATCH_RECORDS, MAX_RECORD_BYTES, Proposal};
use orch_model::record::encoded_len;
use orch_model::{Actor, Entropy, Event, Index, Subject};
use orch_state::Cluster;

pub use self::access::{AccessCommand, AccessRejection};
pub use self::command::{Command, Receipt, Rejection, Reply, Request};
pub use self::keyring::{KeyCommand, KeyRejection, Resealed};
pub use self::launch::{DispatchOrder, Launch, LaunchRefusal, dispatched_child};
pub use self::missing::{Missing, missing};
pub use self::operate::{Operation, Refusal};
pub use self::preserve::Preserve;
pub use self::rules::{check_job, job_of};
pub use self::scopes::{ScopeCommand, ScopeRejection};
pub use self::steering::Steer;
pub use self::variables::VariableChange;

/// What a record's events may take. The rest is for its envelope.
const RECORD_ROOM: usize = MAX_RECORD_BYTES - 4 * 1024;

/// What one round may append, so that it lands well within a write's patience.
const ROUND_ROOM: usize = 4 * 1024 * 1024;

/// What became of the commands that were decided together.
#[derive(Debug, Clone, PartialEq)]
pub struct Round {
    /// `None` when there is nothing to append.
    pub draft: Option<Draft>,
    /// One for each request, in their order. The first is never [`Verdict::Deferred`].
    pub verdicts: Vec<Verdict>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// Its events are in the draft's proposal number `record`. It holds once the draft has landed.
    Accepted {
        record: usize,
        receipt: Receipt,
    },
    /// What it asks for is so already.
    Unchanged(Receipt),
    Rejected(Rejection),
    /// It depends on an earlier command of this round, or the round is full. Offer it again, ahead of newer ones.
    Deferred,
}

impl Verdict {
    /// Whether it needs a view that has caught up, as it appends nothing that the log could refuse.
    pub fn is_unfenced(&self) -> bool {
        matches!(self, Self::Unchanged(_) | Self::Rejected(_))
    }

    /// The answer to its command, or `None` when that was deferred. `view` is the index of the view that decided, and
    /// `first` is where the draft landed, if there was one.
    pub fn settle(self, view: Index, first: Index) -> Option<Result<Reply, Rejection>> {
        match self {
            Self::Accepted { record, receipt } => Some(Ok(receipt.at(Index(first.0 + record as u64)))),
            Self::Unchanged(receipt) => Some(Ok(receipt.at(view))),
            Self::Rejected(rejection) => Some(Err(rejection)),
            Self::Deferred => None,
        }
    }
}

/// Decides as many of `requests` as can share one atomic batch. `region` is the one that this cluster serves.
pub fn decide<'a>(
    cluster: &Cluster,
    region: &str,
    requests: impl IntoIterator<Item = &'a Request>,
    entropy: &mut Entropy,
) -> Round {
    let mut packer = Packer::default();
    let mut touched = BTreeSet::new();
    let mut judge = |Request { actor, command }: &Request| {
        let target = rules::target(cluster, command);
        if packer.full || target.clashes_with(&touched) {
            return Verdict::Deferred;
        }
        let decided = rules::decide(cluster, region, command, entropy);
        match decided.and_then(|(events, receipt)| check_level(cluster, &events).map(|()| (events, receipt))) {
            Err(rejection) => Verdict::Rejected(rejection),
            Ok((events, receipt)) if events.is_empty() => Verdict::Unchanged(receipt),
            Ok((events, receipt)) => {
                let claims = rules::claims(command, target, &events);
                if claims.iter().any(|claim| touched.contains(claim)) {
                    return Verdict::Deferred;
                }
                touched.extend(claims);
                packer.add(actor, events).map_or(Verdict::Deferred, |record| Verdict::Accepted { record, receipt })
            }
        }
    };
    let verdicts = requests.into_iter().map(&mut judge).collect();
    Round { draft: (!packer.records.is_empty()).then_some(Draft(packer.records)), verdicts }
}

/// Refuses events that a control service of this cluster might not read.
pub fn check_level(cluster: &Cluster, events: &[Event]) -> Result<(), Rejection> {
    let level = cluster.level();
    match events.iter().find(|event| event.level() > level) {
        Some(event) => Err(Rejection::LevelTooLow { event: event.kind(), needs: event.level(), level }),
        None => Ok(()),
    }
}

/// Fills records, one for each run of commands with the same actor.
#[derive(Default)]
struct Packer {
    records: Vec<Proposal>,
    last_record_bytes: usize,
    bytes: usize,
    /// Once a command has not fitted, no later one may overtake it.
    full: bool,
}

impl Packer {
    /// Keeps one command's events together, and says which record they are in.
    fn add(&mut self, actor: &Actor, events: Vec<Event>) -> Option<usize> {
        let bytes = encoded_len(&events);
        let joins = self.records.last().is_some_and(|last| last.actor == *actor)
            && self.last_record_bytes + bytes <= RECORD_ROOM;
        self.full = self.bytes + bytes > ROUND_ROOM || (!joins && self.records.len() == MAX_BATCH_RECORDS);
        if self.full {
            return None;
        }
        if !joins {
            let actor = actor.clone();
            self.records.push(Proposal { subject: Subject::Intent, actor, cause: None, events: Vec::new() });
            self.last_record_bytes = 0;
        }
        self.records.last_mut()?.events.extend(events);
        self.last_record_bytes += bytes;
        self.bytes += bytes;
        Some(self.records.len() - 1)
    }
}
