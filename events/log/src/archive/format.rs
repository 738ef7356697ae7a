//! The encoding of a blob: seven magic bytes, one byte for its format level, and then one zstd frame.
//!
//! A catalog's frame holds the [`Catalog`]. The frame of a segment, or of a part of a base, holds a [`Header`] and then
//! each [`Entry`], every one preceded by its length as four big-endian bytes. All are MessagePack with named fields.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use orch_model::archive::{Catalog, Digest};
use orch_model::msgpack;
use orch_model::{Cursor, Delivery, Entry, FormatLevel, Index};
use serde::{Deserialize, Serialize};

use super::Damage;

/// The newest format that this build reads. It writes each blob in the oldest format that holds its content.
pub const FORMAT: u8 = FormatLevel::NEWEST.0;

pub(super) type Magic = [u8; 7];

pub(super) const SEGMENT: Magic = *b"ORCHSEG";
pub(super) const BASE: Magic = *b"ORCHBAS";
const CATALOG: Magic = *b"ORCHCAT";

const ZSTD_LEVEL: i32 = 3;

/// The limit on a blob's uncompressed size. No blob that orch writes comes close to it.
const MAX_UNCOMPRESSED_BYTES: u64 = 256 << 20;

/// The first item of a segment, or of a part of a base. It says which indexes the blob covers, so the blob can be read
/// without its catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The blob covers the indexes after this one, up to and including `through`.
    pub after: Index,
    pub through: Cursor,
    /// The hash of the previous segment, or of the base's previous part.
    pub previous: Option<Digest>,
}

/// The decoded content of a segment, or of a part of a base.
#[derive(Debug, Clone, PartialEq)]
pub struct DecodedBlob {
    pub header: Header,
    pub entries: Vec<Entry>,
}

impl DecodedBlob {
    pub fn decode(bytes: &[u8]) -> Result<Self, Damage> {
        let mut rest = Bytes::from(decompress(magic_of_entries(bytes), bytes)?);
        let header = msgpack::decode(&take_item(&mut rest)?).map_err(malformed)?;
        let mut pack = Self { header, entries: Vec::new() };
        while !rest.is_empty() {
            pack.entries.push(Entry::unpack(&take_item(&mut rest)?).map_err(malformed)?);
        }
        Ok(pack)
    }
}

/// Decodes only the entries at the sorted indexes `wanted`. It keeps no other entry in memory, and decompresses no
/// further than it must.
pub(super) fn decode_only(bytes: &[u8], wanted: &[Index]) -> Result<Vec<Entry>, Damage> {
    let mut items = BufReader::new(open_frame(magic_of_entries(bytes), bytes)?);
    let mut item = Vec::new();
    let mut entries = Vec::new();
    // The first item is the header.
    read_item(&mut items, &mut item).map_err(malformed)?;
    while read_item(&mut items, &mut item).map_err(malformed)? {
        let index = Entry::packed_index(&item).ok_or_else(|| malformed("an entry has no index"))?;
        if wanted.binary_search(&index).is_ok() {
            entries.push(Entry::unpack(&Bytes::copy_from_slice(&item)).map_err(malformed)?);
        }
        if wanted.last().is_none_or(|&last| index >= last) {
            break;
        }
    }
    Ok(entries)
}

fn magic_of_entries(bytes: &[u8]) -> Magic {
    if bytes.starts_with(&BASE) { BASE } else { SEGMENT }
}

/// Replaces `item` with the next one, and returns whether there was one.
fn read_item(from: &mut impl BufRead, item: &mut Vec<u8>) -> io::Result<bool> {
    if from.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    item.clear();
    from.take(u32::from_be_bytes(length).into()).read_to_end(item)?;
    Ok(true)
}

impl From<DecodedBlob> for Delivery {
    fn from(pack: DecodedBlob) -> Self {
        Self { entries: pack.entries, cursor: pack.header.through }
    }
}

pub fn encode_catalog(catalog: &Catalog) -> Bytes {
    let mut uncompressed = Vec::new();
    msgpack::append(&mut uncompressed, catalog);
    compress_blob(CATALOG, catalog.level(), &uncompressed)
}

pub fn decode_catalog(bytes: &[u8]) -> Result<Catalog, Damage> {
    msgpack::decode(&decompress(CATALOG, bytes)?).map_err(malformed)
}

/// Appends what `write` writes, preceded by its length.
pub(super) fn put_item(into: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let at = into.len();
    into.extend([0; 4]);
    write(into);
    let length = u32::try_from(into.len() - at - 4).expect("the log bounds the size of a record");
    into[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

fn take_item(from: &mut Bytes) -> Result<Bytes, Damage> {
    let length = from.try_get_u32().ok().map(|length| length as usize).filter(|&length| length <= from.len());
    Ok(from.split_to(length.ok_or_else(|| malformed("it ends inside a record"))?))
}

pub(super) fn compress_blob(magic: Magic, level: FormatLevel, uncompressed: &[u8]) -> Bytes {
    let frame =
        zstd::bulk::compress(uncompressed, ZSTD_LEVEL).expect("compressing in memory at a valid level cannot fail");
    [&magic[..], &[level.0], &frame].concat().into()
}

fn open_frame(magic: Magic, bytes: &[u8]) -> Result<impl Read, Damage> {
    let frame = match bytes.strip_prefix(&magic).and_then(<[u8]>::split_first) {
        Some((1..=FORMAT, frame)) => frame,
        Some((&found, _)) if found > FORMAT => return Err(Damage::NewerFormat { found }),
        _ => return Err(malformed("it does not start as it should")),
    };
    Ok(zstd::Decoder::with_buffer(frame).map_err(malformed)?.take(MAX_UNCOMPRESSED_BYTES))
}

fn decompress(magic: Magic, bytes: &[u8]) -> Result<Vec<u8>, Damage> {
    let mut uncompressed = Vec::new();
    match open_frame(magic, bytes)?.read_to_end(&mut uncompressed).map_err(malformed)? as u64 {
        MAX_UNCOMPRESSED_BYTES => Err(malformed("it unpacks to too many bytes")),
        _ => Ok(uncompressed),
    }
}

fn malformed(detail: impl ToString) -> Damage {
    Damage::Malformed(detail.to_string())
}
