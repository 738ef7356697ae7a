//! What the in-memory and the embedded log have in common: reading from a snapshot, and waking readers.

use std::collections::HashMap;

use orch_model::{Cursor, Delivery, Entry, Epoch, Index, Subject};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::message::{self, Assembler, Message};
use super::{Extent, LogError, Scope, Successor};

/// A log at one moment.
pub(super) trait Snapshot {
    fn epoch(&self) -> Epoch;

    fn extent(&self) -> Extent;

    /// The messages in `scope` after `after`, in order.
    fn scan(&self, after: Index, scope: Scope) -> impl Iterator<Item = Result<Message, LogError>>;

    fn get(&self, index: Index) -> Result<Option<Message>, LogError> {
        let found = self.scan(Index(index.0.saturating_sub(1)), Scope::All).next().transpose()?;
        Ok(found.filter(|message| message.index == index))
    }

    fn entry(&self, index: Index) -> Result<Option<Entry>, LogError> {
        self.get(index)?.map_or(Ok(None), |message| message.entry(self.epoch()))
    }

    fn check_resume(&self, cursor: Cursor, scope: Scope) -> Result<(), LogError> {
        message::check_resume(self.epoch(), self.extent(), cursor, self.get(cursor.index)?.as_ref(), scope)
    }

    fn check_cut(&self, cut: Cursor) -> Result<bool, LogError> {
        message::check_cut(self.epoch(), self.extent(), cut, self.get(cut.index)?.as_ref())
    }

    /// The next delivery after `after`, which must have passed [`check_resume`](Self::check_resume), or `None` at the
    /// end of the log.
    fn deliver(&self, after: Cursor, scope: Scope) -> Result<Option<Delivery>, LogError> {
        let first = self.extent().first;
        if scope == Scope::All && after.index.next() < first {
            return Err(LogError::Gap { first });
        }
        let mut assembler = Assembler::new(self.epoch(), after, scope);
        for message in self.scan(after.index, scope) {
            assembler.push(&message?);
            if !assembler.wants_more() {
                break;
            }
        }
        assembler.take()
    }

    fn find_successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        let found = self.scan(after, Scope::Only(subject)).next().transpose()?;
        Ok(message::successor(self.epoch(), self.extent().first, after, found.as_ref()))
    }
}

/// Wakes only the readers that an append concerns, because there can be thousands with one subject each. The key `None`
/// is for the readers of all subjects.
#[derive(Debug, Default)]
pub(super) struct Wakers(Mutex<HashMap<Option<Subject>, watch::Sender<()>>>);

impl Wakers {
    pub fn watch(&self, scope: Scope) -> watch::Receiver<()> {
        let key = match scope {
            Scope::All => None,
            Scope::Only(subject) => Some(subject),
        };
        self.0.lock().entry(key).or_default().subscribe()
    }

    pub fn wake(&self, subjects: impl IntoIterator<Item = Subject>) {
        let mut senders = self.0.lock();
        for key in subjects.into_iter().map(Some).chain([None]) {
            if senders.get(&key).is_some_and(|sender| sender.send(()).is_err()) {
                senders.remove(&key);
            }
        }
    }
}
