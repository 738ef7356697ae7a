//! Reads a fjall journal without changing it.
//!
//! fjall takes the first bytes that it cannot read for a torn write, and truncates the file there. This reader
//! continues past them, and so can tell a torn write from damage. The layout is fjall's format 3, little-endian:
//!
//! | Part of a write | Bytes |
//! |---|---|
//! | Start | 1, the count of items (4), a sequence number (8) |
//! | Each item | 2, its kind (1), its compression (1), its keyspace (8), the key's length (2), the value's length (4), its stored length (4), the key, the value |
//! | End | 3, the XXH3 of the items (8), `FJL` and 3 |

use std::ops::Range;

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_64;

const START: u8 = 1;
const ITEM: u8 = 2;
const END: u8 = 3;
const TRAILER: [u8; 4] = *b"FJL\x03";

/// The kind of an item that stores a value, as opposed to a removal.
const VALUE: u8 = 0;
/// The compression code of an uncompressed item. The only other code is LZ4.
const UNCOMPRESSED: u8 = 0;

/// A disk writes this many bytes atomically.
const SECTOR: usize = 512;
const BLANK: [u8; SECTOR] = [0; SECTOR];

/// The checksum does not cover the sequence number, so one that jumps further than this counts as damaged.
const MAX_SEQUENCE_JUMP: u64 = 1 << 32;

pub struct Journal<'a> {
    /// The items of every write whose checksum is right.
    pub items: Vec<Item<'a>>,
    /// The offset of the first damage that lies before the end of the last intact write.
    pub damage: Option<usize>,
    /// Where the last intact write ends.
    pub end: usize,
    pub tail: Tail,
}

/// What follows the last intact write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    /// Nothing but zeros.
    Blank,
    /// A write that only partly reached the disk. Its fsync had not finished, so it was never acknowledged.
    Torn,
    /// A write that reached the disk whole, and was altered there. It may have been acknowledged.
    Damaged,
}

pub struct Item<'a> {
    pub key: &'a [u8],
    kind: u8,
    compression: u8,
    /// The length of the value once it is decompressed.
    length: usize,
    stored: &'a [u8],
}

struct Write<'a> {
    count: usize,
    sequence: u64,
    items: Vec<Item<'a>>,
    length: usize,
}

impl<'a> Journal<'a> {
    pub fn read(bytes: &'a [u8]) -> Self {
        let written = written_length(bytes);
        let mut items = Vec::new();
        let mut damage = None;
        let mut end = 0;
        let mut sequence = 0;
        while let Some((at, write)) = (end..written).find_map(|at| Some((at, Write::parse(&bytes[at..])?))) {
            let is_in_order = write.sequence.checked_sub(sequence).is_some_and(|jump| jump < MAX_SEQUENCE_JUMP);
            if at != end || write.count != write.items.len() || !(is_in_order || end == 0) {
                damage.get_or_insert(end);
            }
            end = at + write.length;
            sequence = write.sequence;
            items.extend(write.items);
        }
        Self { items, damage, end, tail: Tail::of(bytes, end..written) }
    }
}

impl Tail {
    /// Classifies `span`, which runs from the end of the last intact write to the last byte that is not zero.
    fn of(bytes: &[u8], span: Range<usize>) -> Self {
        let tail = &bytes[span.clone()];
        let differing_bits = |last: &[u8; 4]| (u32::from_be_bytes(*last) ^ u32::from_be_bytes(TRAILER)).count_ones();
        let has_trailer = tail.last_chunk().is_some_and(|last| differing_bits(last) <= 1);
        // A disk may write the sectors of one write in any order. The sectors that it has not written are still zeros.
        let (first, rest) = tail.split_at((span.start.next_multiple_of(SECTOR) - span.start).min(tail.len()));
        let has_blank_sector =
            [first].into_iter().chain(rest.chunks(SECTOR)).any(|sector| !sector.is_empty() && is_blank(sector));
        // Each write is fsynced before the next begins, so at most one can be torn.
        let ends = tail.windows(TRAILER.len()).filter(|&window| window == TRAILER).count();
        match (tail.is_empty(), has_trailer && !has_blank_sector, ends) {
            (true, ..) => Self::Blank,
            (false, false, 0 | 1) => Self::Torn,
            _ => Self::Damaged,
        }
    }
}

impl<'a> Write<'a> {
    /// Returns `None` unless an intact write begins at the first byte.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(&[START])?;
        let count = rest.try_get_u32_le().ok()? as usize;
        let sequence = rest.try_get_u64_le().ok()?;
        let body = rest;
        let mut items = Vec::new();
        while let Some(item) = rest.strip_prefix(&[ITEM]) {
            rest = item;
            items.push(Item::parse(&mut rest)?);
        }
        let body = &body[..body.len() - rest.len()];
        rest = rest.strip_prefix(&[END])?;
        let checksum = rest.try_get_u64_le().ok()?;
        let length = bytes.len() - rest.strip_prefix(&TRAILER)?.len();
        (checksum == xxh3_64(body)).then_some(Self { count, sequence, items, length })
    }
}

impl<'a> Item<'a> {
    fn parse(rest: &mut &'a [u8]) -> Option<Self> {
        let mut header = rest.split_off(..20)?;
        let kind = header.get_u8();
        let compression = header.get_u8();
        let _keyspace = header.get_u64_le();
        let key = header.get_u16_le();
        let length = header.get_u32_le();
        let stored = header.get_u32_le();
        let key = rest.split_off(..key.into())?;
        let stored = rest.split_off(..stored as usize)?;
        Some(Self { key, kind, compression, length: length as usize, stored })
    }

    /// Returns `None` for a removal.
    pub fn value(&self) -> Option<Vec<u8>> {
        match (self.kind, self.compression) {
            (VALUE, UNCOMPRESSED) => Some(self.stored.to_vec()),
            (VALUE, _) => lz4_flex::decompress(self.stored, self.length).ok(),
            _ => None,
        }
    }
}

fn is_blank(sector: &[u8]) -> bool {
    sector == &BLANK[..sector.len()]
}

/// The length of the journal without its trailing zeros. A new journal is 64 MiB of zeros, which writes replace from
/// the start.
fn written_length(bytes: &[u8]) -> usize {
    let sectors = bytes.chunks(SECTOR).rposition(|sector| !is_blank(sector)).map_or(0, |last| last + 1);
    let bytes = &bytes[..bytes.len().min(sectors * SECTOR)];
    bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)
}

#[cfg(test)]
mod tests {
    use fjall::{Database, KeyspaceCreateOptions};

    use super::*;

    const WRITES: usize = 4;

    /// Has fjall write four values, of which the second is compressed. Returns the journal, the values, and where each
    /// write ends.
    fn sample_journal() -> (Vec<u8>, Vec<Vec<u8>>, Vec<usize>) {
        let dir = tempfile::tempdir().unwrap();
        let database = Database::builder(dir.path()).open().unwrap();
        let keyspace = database.keyspace("test", KeyspaceCreateOptions::default).unwrap();
        let values = vec![vec![7; 10], vec![8; 5_000], vec![9; 100], vec![10; 1_500]];
        for value in values.iter() {
            keyspace.insert("key", value).unwrap();
        }
        drop((keyspace, database));
        let mut bytes = std::fs::read(dir.path().join("0.jnl")).unwrap();
        bytes.truncate(4_096);
        let ends = (0..bytes.len()).filter(|&end| bytes[..end].ends_with(&TRAILER)).collect();
        (bytes, values, ends)
    }

    #[test]
    fn it_reads_what_fjall_writes() {
        let (bytes, values, ends) = sample_journal();
        let journal = Journal::read(&bytes);
        assert_eq!(journal.items.iter().filter_map(Item::value).collect::<Vec<_>>(), values);
        assert_eq!((journal.damage, journal.end, journal.tail), (None, ends[WRITES - 1], Tail::Blank));
    }

    #[test]
    fn a_last_write_that_is_cut_anywhere_or_lacks_any_sector_is_torn() {
        let (bytes, _, ends) = sample_journal();
        let start = ends[WRITES - 2];
        let end = ends[WRITES - 1];
        let cuts = (start + 1..end).map(|cut| cut..end);
        let sectors = (0..end).step_by(SECTOR).filter(|at| at + SECTOR > start).map(|at| at.max(start)..at + SECTOR);
        for unwritten in cuts.chain(sectors) {
            let mut torn = bytes.clone();
            torn[unwritten.clone()].fill(0);
            let journal = Journal::read(&torn);
            assert_eq!((journal.damage, journal.end, journal.tail), (None, start, Tail::Torn), "{unwritten:?}");
        }
    }

    #[test]
    fn a_flipped_bit_is_never_taken_for_a_torn_write_and_costs_one_write_at_most() {
        let (bytes, _, ends) = sample_journal();
        for at in 0..ends[WRITES - 1] {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at % 8);
            let journal = Journal::read(&flipped);
            let is_noticed = journal.damage.is_some() || journal.tail == Tail::Damaged;
            assert!(journal.items.len() == WRITES || (is_noticed && journal.items.len() == WRITES - 1), "byte {at}");
        }
    }
}
