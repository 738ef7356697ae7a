//! The names and hashes of blobs, which are the archive's files.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest as _, Sha256};

use crate::{Entropy, Epoch, Index};

const MAX_NAME_BYTES: usize = 160;

/// A blob's name, as `CONTENT_EPOCH_PARENT_NONCE`. `CONTENT` says what the blob holds, and the other parts identify the
/// compaction attempt that wrote it. It has only lower-case letters, digits, `-` and `_`, so it is safe as a file name
/// and in a NATS subject.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String")]
pub struct BlobName(String);

impl BlobName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The compaction attempt that wrote the blob. Returns `None` for a name that orch did not generate.
    pub fn attempt(&self) -> Option<CompactionAttempt> {
        let [_, epoch, parent, nonce] = self.0.split('_').collect::<Vec<_>>()[..] else { return None };
        Some(CompactionAttempt {
            epoch: Epoch::from_u128(u128::from_str_radix(epoch, 16).ok()?),
            parent: Index(parent.parse().ok()?),
            nonce: u64::from_str_radix(nonce, 16).ok()?,
        })
    }
}

impl TryFrom<String> for BlobName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
        let valid = (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(allowed);
        if valid { Ok(Self(text)) } else { Err("not the name of a blob") }
    }
}

impl fmt::Display for BlobName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One attempt to write a new catalog. The names of its blobs include it, so two attempts never write the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CompactionAttempt {
    pub epoch: Epoch,
    /// The index of the `LogCompacted` that the attempt builds on, or zero for the first compaction. The attempt can
    /// commit only while that event is the latest `LogCompacted`.
    pub parent: Index,
    nonce: u64,
}

impl CompactionAttempt {
    pub fn new(epoch: Epoch, parent: Index, entropy: &mut Entropy) -> Self {
        Self { epoch, parent, nonce: entropy.below(u64::MAX) }
    }

    pub fn name_segment(self, first: Index, last: Index) -> BlobName {
        self.name(format_args!("segment-{:012}-{:012}", first.0, last.0))
    }

    pub fn name_base(self, cut: Index, part: usize) -> BlobName {
        self.name(format_args!("base-{:012}-{part:04}", cut.0))
    }

    pub fn name_catalog(self) -> BlobName {
        self.name(format_args!("catalog"))
    }

    fn name(self, what: fmt::Arguments<'_>) -> BlobName {
        BlobName(format!("{what}_{:032x}_{}_{:016x}", self.epoch.as_u128(), self.parent, self.nonce))
    }
}

/// A SHA-256 hash, in hexadecimal.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(String::deserialize(deserializer)?, &mut bytes).map_err(serde::de::Error::custom)?;
        Ok(Self(bytes))
    }
}

/// A reference to a file in the archive, with the size and hash that its content must have.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Blob {
    pub name: BlobName,
    pub bytes: u64,
    pub sha256: Digest,
}

impl Blob {
    pub fn describe(name: BlobName, content: &[u8]) -> Self {
        Self { name, bytes: content.len() as u64, sha256: Digest::of(content) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_identifies_its_attempt_and_cannot_leave_its_directory() {
        let attempt = CompactionAttempt::new(Epoch::from_u128(u128::MAX), Index(u64::MAX), &mut Entropy::from_seed(1));
        let longest = attempt.name_segment(Index(u64::MAX), Index(u64::MAX));
        assert_eq!(BlobName::try_from(longest.to_string()).unwrap().attempt(), Some(attempt));
        assert_eq!(BlobName::try_from("notes".to_owned()).unwrap().attempt(), None);
        for text in ["", "..", "a/b", "a.b", "*"] {
            assert!(BlobName::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
