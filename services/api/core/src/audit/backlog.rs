//! The acts that are not in the log yet, as a fold of [`Change`]s. The shell writes each change to its disk, so these
//! types are a stored format.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::audit::{Act, Occurrences};
use orch_model::draft::{Batch, Draft, PendingRecord, Proposal, TooLarge};
use orch_model::record::{Sender, encoded_len};
use orch_model::{Actor, Entropy, Epoch, Event, Index, Subject, Timestamp};
use serde::{Deserialize, Serialize};

/// Who acted, as the record's envelope names them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Who {
    pub actor: Actor,
    pub sender: Option<Sender>,
}

/// Occurrences with the same key are counted together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub who: Who,
    pub act: Arc<Act>,
}

/// One try at appending the batch. It encodes to the same record ids each time, and is fenced on `after`. So it lands
/// at most once, and if it does, it is the first record on its subject after that index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub epoch: Epoch,
    pub after: Index,
    /// The seed from which the records' ids are drawn.
    pub seed: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Counted(Key, Occurrences),
    /// The counts of these keys became the batch. Later occurrences are counted afresh.
    Batched(Vec<Key>),
    /// The batch is about to be sent. Every earlier attempt is known never to land.
    Attempted(Attempt),
    /// The batch is in the log.
    Landed,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Backlog {
    pub(super) counted: BTreeMap<Key, Occurrences>,
    /// The entries that are being appended.
    pub(super) batch: Vec<(Key, Occurrences)>,
    pub(super) attempt: Option<Attempt>,
}

impl Backlog {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Counted(key, more) => {
                self.counted.entry(key.clone()).and_modify(|known| *known = known.plus(*more)).or_insert(*more);
            }
            Change::Batched(keys) => self.batch.extend(keys.iter().filter_map(|key| self.counted.remove_entry(key))),
            Change::Attempted(attempt) => self.attempt = Some(*attempt),
            Change::Landed => {
                self.batch.clear();
                self.attempt = None;
            }
        }
    }

    /// The fewest changes that build this backlog from an empty one.
    pub fn to_changes(&self) -> Vec<Change> {
        let mut changes: Vec<_> = self.batch.iter().map(|(key, count)| Change::Counted(key.clone(), *count)).collect();
        changes.push(Change::Batched(self.batch.iter().map(|(key, _)| key.clone()).collect()));
        changes.extend(self.attempt.map(Change::Attempted));
        changes.extend(self.counted.iter().map(|(key, count)| Change::Counted(key.clone(), *count)));
        changes
    }

    /// Every entry that is not known to be in the log.
    pub fn entries(&self) -> impl Iterator<Item = (&Key, &Occurrences)> {
        self.batch.iter().map(|(key, count)| (key, count)).chain(&self.counted)
    }

    pub fn entry_count(&self) -> usize {
        self.batch.len() + self.counted.len()
    }

    /// The last attempt, if it may have landed.
    pub fn attempt(&self) -> Option<Attempt> {
        self.attempt
    }

    /// Encodes the batch, which must not be empty. Consecutive entries of one actor and sender share a record.
    pub fn encode(&self, attempt: Attempt, now: Timestamp) -> Result<Batch, TooLarge> {
        let mut records: Vec<(&Who, PendingRecord)> = Vec::new();
        for (Key { who, act }, occurrences) in &self.batch {
            let event = Event::Audited { act: Arc::clone(act), occurrences: *occurrences };
            let bytes = encoded_len(&event);
            if records.last().is_none_or(|(last, record)| *last != who || !record.has_capacity_for(bytes)) {
                records.push((who, PendingRecord::default()));
            }
            if let Some((_, record)) = records.last_mut() {
                record.add([event], bytes);
            }
        }
        let proposals = records.into_iter().map(|(who, record)| Proposal {
            subject: Subject::Audit,
            actor: who.actor.clone(),
            sender: who.sender,
            cause: None,
            events: record.into_events(),
        });
        Draft(proposals.collect()).encode(attempt.epoch, attempt.after, now, &mut Entropy::from_seed(attempt.seed))
    }
}
