//! A running hash of every record, and its short form, the checkpoint, which an operator keeps outside the cluster.
//!
//! The hash depends only on the records' indexes, subjects and stored bytes. So it is the same whether they are in the
//! log, the archive or a backup, and however they are packed into segments.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Digest;
use crate::secret::from_hex;
use crate::{Delivery, Index};

/// A checkpoint that differs from the right one in at most this many of its 32 digits was mistyped. Two unrelated
/// hashes are that close with a probability below 2^-95.
const MISTYPED_DIGITS: usize = 4;

/// The hash of all records up to an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RunningHash {
    /// The last index that the hash covers.
    pub through: Index,
    pub hash: Digest,
}

impl RunningHash {
    /// The hash of no records, which the records after `index` are added to.
    pub fn empty_at(index: Index) -> Self {
        Self { through: index, hash: Digest::of(b"") }
    }

    /// Adds the next records. Each step is the SHA-256 of the previous hash followed by the packed entry.
    #[must_use]
    pub fn extended(self, delivery: &Delivery) -> Self {
        let mut bytes = Vec::new();
        let hash = delivery.entries.iter().fold(self.hash, |hash, entry| {
            bytes.clear();
            bytes.extend(hash.as_bytes());
            entry.pack(&mut bytes);
            Digest::of(&bytes)
        });
        Self { through: delivery.cursor.index, hash }
    }

    pub fn checkpoint(self) -> Checkpoint {
        Checkpoint { index: self.through, hash: std::array::from_fn(|byte| self.hash.as_bytes()[byte]) }
    }
}

/// An index and the first 128 bits of the hash of all records up to it, as `INDEX-HASH`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(into = "String", try_from = "String")]
pub struct Checkpoint {
    pub index: Index,
    hash: [u8; 16],
}

impl Checkpoint {
    /// Whether the two hashes are so alike that one must be a faulty copy of the other.
    pub fn is_mistyped_copy_of(&self, other: &Self) -> bool {
        let [own, others] = [self.hash, other.hash].map(hex::encode);
        (1..=MISTYPED_DIGITS).contains(&own.bytes().zip(others.bytes()).filter(|(one, other)| one != other).count())
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.index, hex::encode(self.hash))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a checkpoint is an index, a dash and 32 hexadecimal digits, as `orchctl log checkpoint` prints it")]
pub struct ParseCheckpointError;

impl FromStr for Checkpoint {
    type Err = ParseCheckpointError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (index, hash) = text.trim().split_once('-').ok_or(ParseCheckpointError)?;
        let index = index.parse().map(Index).map_err(|_| ParseCheckpointError)?;
        Ok(Self { index, hash: from_hex(hash).ok_or(ParseCheckpointError)? })
    }
}

impl From<Checkpoint> for String {
    fn from(checkpoint: Checkpoint) -> Self {
        checkpoint.to_string()
    }
}

impl TryFrom<String> for Checkpoint {
    type Error = ParseCheckpointError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
