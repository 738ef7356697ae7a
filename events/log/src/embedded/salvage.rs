//! Builds an intact log out of a damaged one, whose files it only reads.
//!
//! The message at an index never changes, and a log's first and last index only grow. So each journal and table can be
//! read by itself, in any order, and an intact copy of a message in any of them will do.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use orch_model::{Index, Record};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::directory::Directory;
use super::error::StoreError;
use super::format::{HEAD, Head, Hole, RESTORING, decode_index, decode_message, message_key};
use super::journal::{Journal, Tail};
use super::store::Store;
use super::table;
use crate::Extent;
use crate::message::Message;

/// Everything that is intact in a damaged log.
pub struct Salvaged {
    pub head: Head,
    /// The messages of the batches that are complete.
    pub messages: Vec<Message>,
    pub holes: Vec<Hole>,
    pub is_restoring: bool,
}

/// Atomically replaces the damaged log in `dir` with a salvaged one, and returns the directory that then holds the
/// damaged files.
pub fn replace(dir: &Path) -> Result<PathBuf, StoreError> {
    let dir = dir.canonicalize()?;
    let damaged = Directory::lock(&dir)?;
    let salvaged = Recovered::of(&damaged)?.assemble().ok_or_else(|| StoreError::damaged("no sound record is left"))?;
    let sibling = make_directory_beside(&dir)?;
    // The new log is built in the sibling directory. The two are then swapped, which leaves the damaged files there.
    let exchange = || Ok(renameat_with(CWD, &sibling, CWD, &dir, RenameFlags::EXCHANGE).map_err(io::Error::from)?);
    if let Err(error) = Store::create(&sibling, &salvaged).and_then(|()| exchange()) {
        let _ = fs::remove_dir_all(&sibling);
        return Err(error);
    }
    File::open(dir.join(".."))?.sync_all()?;
    Ok(sibling)
}

fn make_directory_beside(dir: &Path) -> io::Result<PathBuf> {
    let mut number = 1;
    loop {
        let directory = dir.with_added_extension(format!("damaged-{number}"));
        match fs::create_dir(&directory) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            made => {
                return made
                    .and_then(|()| fs::set_permissions(&directory, dir.metadata()?.permissions()))
                    .and(Ok(directory));
            }
        }
    }
}

/// What has been read from the damaged files so far.
#[derive(Default)]
struct Recovered {
    /// The latest head that was found.
    head: Option<Head>,
    messages: BTreeMap<Index, FoundMessage>,
    /// Whether the latest write is gone, though it may have been acknowledged.
    has_lost_end: bool,
    is_restoring: bool,
}

struct FoundMessage {
    message: Message,
    /// Whether the message is the first of a journal write, and so the first of a batch. This is false for a message
    /// from a table, because tables do not record it.
    starts_write: bool,
}

impl Recovered {
    fn of(directory: &Directory) -> Result<Self, StoreError> {
        let journals = directory.journals()?;
        let mut recovered = Self { has_lost_end: journals.is_empty(), ..Self::default() };
        for file in journals {
            let bytes = fs::read(file)?;
            let journal = Journal::read(&bytes);
            // The last item of each write is the key `head`, so the item after it starts a write.
            let mut starts_write = true;
            for item in &journal.items {
                match item.value() {
                    value if item.key == RESTORING.as_bytes() => recovered.is_restoring = value.is_some(),
                    Some(value) => recovered.add(item.key, value, starts_write)?,
                    None => {}
                }
                starts_write = item.key == HEAD.as_bytes();
            }
            recovered.has_lost_end = journal.tail == Tail::Damaged || (journal.end == 0 && recovered.has_lost_end);
        }
        for file in directory.tables()? {
            for item in table::items(&fs::read(file)?) {
                recovered.add(&item.key.user_key, item.value.to_vec(), false)?;
            }
        }
        Ok(recovered)
    }

    fn add(&mut self, key: &[u8], value: Vec<u8>, starts_write: bool) -> Result<(), StoreError> {
        if key == HEAD.as_bytes() {
            let order = |head: &Head| (head.extent.last, head.extent.first);
            let head = self.head.into_iter().chain([Head::decode(&value)?]).max_by_key(order);
            if let Some(head) = head.filter(|head| self.messages.keys().next() < Some(&head.extent.first)) {
                self.messages = self.messages.split_off(&head.extent.first);
            }
            self.head = head;
        } else if let Some(index) = decode_index(key).ok().filter(|&index| key == message_key(index)) {
            let message = decode_message(index, value)?;
            self.messages.entry(index).or_insert(FoundMessage { message, starts_write });
        }
        Ok(())
    }

    /// Returns `None` if nothing is left that gives the log's epoch.
    fn assemble(mut self) -> Option<Salvaged> {
        let Head { epoch, extent: Extent { first, last, .. } } = self.head.or_else(|| self.guess_head())?;
        let found = self.messages.split_off(&first);
        let mut last = found.keys().next_back().map_or(last, |&found| found.max(last));
        if self.has_lost_end {
            // The number of records in the lost write is unknown. One index is added as a hole, which is enough to make
            // every reader stop and report the loss.
            last = last.next();
        }
        let messages = whole_batches(first, found);
        let holes = holes(first, last, &messages);
        let bytes = messages.iter().map(|message| message.payload.len() as u64).sum();
        let is_restoring = self.is_restoring && messages.is_empty();
        Some(Salvaged { head: Head { epoch, extent: Extent { first, last, bytes } }, messages, holes, is_restoring })
    }

    /// Rebuilds a lost head from the epoch in any record. The indexes before the first surviving record may have been
    /// purged or lost, so they become a hole.
    fn guess_head(&self) -> Option<Head> {
        let record = self.messages.values().find_map(|found| Record::decode(&found.message.payload).ok())?;
        Some(Head::empty(record.epoch, Index(1)))
    }
}

/// Leaves out each batch that may lack a message.
fn whole_batches(first: Index, found: BTreeMap<Index, FoundMessage>) -> Vec<Message> {
    let mut whole = Vec::new();
    let mut batch = Vec::new();
    let mut expected = first;
    let mut has_start = true;
    for (index, FoundMessage { message, starts_write }) in found {
        if index != expected {
            batch.clear();
            has_start = starts_write;
        }
        expected = index.next();
        let is_last = !message.continues;
        batch.push(message);
        if is_last {
            whole.extend(batch.drain(..).filter(|_| has_start));
            has_start = true;
        }
    }
    whole
}

fn holes(first: Index, last: Index, messages: &[Message]) -> Vec<Hole> {
    let mut holes = Vec::new();
    let mut expected = first;
    for index in messages.iter().map(|message| message.index).chain([last.next()]) {
        if index > expected {
            holes.push(Hole { first: expected, last: Index(index.0 - 1) });
        }
        expected = index.next();
    }
    holes
}
