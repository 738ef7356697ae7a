//! The embedded log's stored format: three fjall keyspaces. Numbers are big-endian, so that keys sort by them.
//!
//! | Keyspace | Key | Value |
//! |---|---|---|
//! | `meta` | `head` | format (1 byte), epoch (16), first index (8), last index (8), bytes held (8) |
//! | `meta` | `holes` | for each hole, its first index (8) and its last (8); only a salvaged log has it |
//! | `meta` | `restoring` | empty; the key exists while a restore has not yet written the first record |
//! | `messages` | index (8) | 0 if it is the last of its batch, else 1; the subject; a space; the record |
//! | `subjects` | the subject; a space; index (8) | nothing |

use bytes::{Buf, BufMut, Bytes};
use orch_model::{Epoch, Index, Subject};

use super::error::StoreError;
use crate::message::Message;
use crate::spans::Span;
use crate::{Extent, LogError};

const FORMAT: u8 = 1;

pub const HEAD: &str = "head";
pub const HOLES: &str = "holes";
pub const RESTORING: &str = "restoring";

/// The log's epoch and extent, which every write stores beside its messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub epoch: Epoch,
    pub extent: Extent,
}

/// Whole batches that were lost to damage.
pub type Hole = Span;

impl Head {
    /// The head of an empty log whose first record is to be at `first`.
    pub fn empty(epoch: Epoch, first: Index) -> Self {
        Self { epoch, extent: Extent { first, last: Index(first.0.saturating_sub(1)), bytes: 0 } }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut head = vec![FORMAT];
        head.put_u128(self.epoch.as_u128());
        for number in [self.extent.first.0, self.extent.last.0, self.extent.bytes] {
            head.put_u64(number);
        }
        head
    }

    pub fn decode(head: &[u8]) -> Result<Self, StoreError> {
        match head.split_first() {
            Some((&FORMAT, mut rest)) if rest.len() == 40 => {
                let epoch = Epoch::from_u128(rest.get_u128());
                let first = Index(rest.get_u64());
                let last = Index(rest.get_u64());
                let bytes = rest.get_u64();
                Ok(Self { epoch, extent: Extent { first, last, bytes } })
            }
            Some((&found, _)) if found > FORMAT => Err(StoreError::Log(LogError::Unusable(format!(
                "the embedded log has format {found}, and this orch reads up to format {FORMAT}; upgrade orch"
            )))),
            _ => Err(StoreError::damaged("its head cannot be read")),
        }
    }
}

pub fn encode_holes(holes: &[Hole]) -> Vec<u8> {
    holes.iter().flat_map(|hole| [hole.first, hole.last]).flat_map(message_key).collect()
}

pub fn decode_holes(bytes: &[u8]) -> Vec<Hole> {
    bytes.chunks_exact(16).map(|mut hole| Hole { first: Index(hole.get_u64()), last: Index(hole.get_u64()) }).collect()
}

/// No other kind of key is eight bytes long. A salvage reads files without knowing their keyspace, and recognises a
/// message by that length.
pub fn message_key(index: Index) -> [u8; 8] {
    index.0.to_be_bytes()
}

pub fn subject_key(subject: Subject, index: Index) -> Vec<u8> {
    let mut key = format!("{subject} ").into_bytes();
    key.put_u64(index.0);
    key
}

/// Reads the index at the end of a message key or a subject key.
pub fn decode_index(key: &[u8]) -> Result<Index, StoreError> {
    let index = key.last_chunk().map(|bytes| Index(u64::from_be_bytes(*bytes)));
    index.ok_or_else(|| StoreError::damaged("a key holds no index"))
}

/// `continues` says whether the next message belongs to the same batch.
pub fn encode_message(continues: bool, subject: Subject, payload: &[u8]) -> Vec<u8> {
    [&[u8::from(continues)], subject.to_string().as_bytes(), b" ", payload].concat()
}

pub fn decode_message(index: Index, value: impl AsRef<[u8]> + Send + 'static) -> Result<Message, StoreError> {
    let value = Bytes::from_owner(value);
    let space = value.iter().position(|&byte| byte == b' ').filter(|&space| space > 0);
    let space = space.ok_or_else(|| StoreError::damaged(format!("the record at index {index} has no subject")))?;
    let subject = str::from_utf8(&value[1..space]).ok().and_then(|text| text.parse().ok());
    Ok(Message { index, subject, payload: value.slice(space + 1..), continues: value[0] == 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_is_fixed() {
        let head = Head { epoch: Epoch::from_u128(0xe), extent: Extent { first: Index(1), last: Index(2), bytes: 3 } };
        let golden = "01 0000000000000000000000000000000e 0000000000000001 0000000000000002 0000000000000003";
        assert_eq!(hex::encode(head.encode()), golden.replace(' ', ""));
        assert_eq!(Head::decode(&head.encode()).unwrap(), head);
        let holes = [Hole { first: Index(4), last: Index(5) }];
        assert_eq!(hex::encode(encode_holes(&holes)), "00000000000000040000000000000005");
        assert_eq!(decode_holes(&encode_holes(&holes)), holes);
        assert_eq!(subject_key(Subject::Plan, Index(258)), b"orch.plan \0\0\0\0\0\0\x01\x02");
        assert_eq!(encode_message(true, Subject::Gc, b"a b"), b"\x01orch.gc a b");
        let message = decode_message(Index(1), b"\x01orch.gc a b").unwrap();
        assert_eq!((message.subject, &*message.payload, message.continues), (Some(Subject::Gc), &b"a b"[..], true));
    }
}
