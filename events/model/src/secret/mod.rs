//! Secrets, and the keys that seal (encrypt) and open (decrypt) them. A secret is plaintext only in memory, and is
//! sealed in the log.
//!
//! Sealing is deterministic: the nonce is a MAC of the value and its context, as in SIV. So submitting a job again
//! gives an equal job, and no nonce is ever used for two values. This reveals only whether two values with the same
//! context are equal.

mod handover;
mod key_set;

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Deserialize, Serialize};

pub use self::handover::{KeyReply, KeyRequest, KeyRequester};
pub use self::key_set::KeySet;

/// A plaintext secret. Its `Debug` hides the value. It must never be put in an event.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Cryptographically secure random bytes. [`Entropy`](crate::Entropy) is predictable, so it must not be used for
/// secrets.
pub fn secure_random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("Linux always has random bytes");
    bytes
}

/// The id of a key in the keyring, in hexadecimal. It reveals nothing about the key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct KeyId([u8; 8]);

/// An encrypted value, as `sealed:1:KEY:CIPHERTEXT`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct Sealed {
    key: KeyId,
    /// The nonce, the ciphertext and the tag.
    bytes: Bytes,
}

impl Sealed {
    /// The key that the value was sealed with.
    pub fn key(&self) -> KeyId {
        self.key
    }

    /// The length of the nonce, the ciphertext and the tag, in bytes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum SealError {
    #[error("the value is not a sealed secret that this orch can read")]
    Malformed,
    #[error(
        "the secret was sealed with the key {sealed_with}, which is not this cluster's; submit the plaintext instead"
    )]
    OtherKey { sealed_with: KeyId },
    #[error(
        "the secret was sealed with the key {sealed_with}, which was lost or removed; submit the plaintext instead"
    )]
    FormerKey { sealed_with: KeyId },
    #[error("the secret was sealed for another use, or is damaged; submit the plaintext instead")]
    OtherContext,
    #[error("the secret is from a job that was purged or collected; submit the plaintext instead")]
    Purged,
}

/// How the text of a sealed value starts.
const PREFIX: &str = "sealed:1:";

/// One key of the log's keyring.
pub struct Key {
    /// The bytes in the key file, from which all the other fields are derived.
    material: [u8; 32],
    id: KeyId,
    nonce_key: hmac::Key,
    cipher: LessSafeKey,
    /// Authenticates the messages with which api services hand keys to each other.
    handover_key: hmac::Key,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum KeyFileError {
    #[error("it is not a key file of orch's, which starts with the line `orch-key 1`")]
    Foreign,
    #[error("key {0} in it is damaged: expected 64 hexadecimal digits")]
    Damaged(usize),
    #[error("it has format {0}, and this orch reads up to format 1; upgrade orch")]
    NewerFormat(u32),
}

impl Key {
    pub fn generate() -> Self {
        Self::from_material(secure_random_bytes())
    }

    fn from_material(material: [u8; 32]) -> Self {
        let derive = |purpose: &str| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &material), purpose.as_bytes());
        let cipher = UnboundKey::new(&CHACHA20_POLY1305, derive("cipher").as_ref());
        Self {
            material,
            id: KeyId(std::array::from_fn(|index| derive("id").as_ref()[index])),
            nonce_key: hmac::Key::new(hmac::HMAC_SHA256, derive("nonce").as_ref()),
            cipher: LessSafeKey::new(cipher.expect("SHA-256 gives as many bytes as ChaCha20 takes")),
            handover_key: hmac::Key::new(hmac::HMAC_SHA256, derive("handover").as_ref()),
        }
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    /// Encrypts `secret`. `context` says what the value is for, such as a variable's namespace and path, and
    /// [`Self::open`] needs the same context.
    pub fn seal(&self, context: &[&str], secret: &Secret) -> Sealed {
        let context = encode_context(context);
        let mut body = secret.0.clone().into_bytes();
        let mac = hmac::sign(
            &self.nonce_key,
            &[&context.len().to_string().into_bytes(), &b":"[..], &context, &body].concat(),
        );
        let nonce: [u8; NONCE_LEN] = std::array::from_fn(|index| mac.as_ref()[index]);
        (self.cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut body))
            .expect("encryption fails only for hundreds of gigabytes");
        Sealed { key: self.id, bytes: [&nonce[..], &body].concat().into() }
    }

    pub fn open(&self, context: &[&str], sealed: &Sealed) -> Result<Secret, SealError> {
        if sealed.key != self.id {
            return Err(SealError::OtherKey { sealed_with: sealed.key });
        }
        let (&nonce, body) = sealed.bytes.split_first_chunk().ok_or(SealError::Malformed)?;
        let mut body = body.to_vec();
        let opened = self.cipher.open_in_place(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(encode_context(context)),
            &mut body,
        );
        let text = str::from_utf8(opened.map_err(|_| SealError::OtherContext)?);
        text.map(Secret::new).map_err(|_| SealError::Malformed)
    }

    /// The text of a key file that holds this key alone.
    pub fn to_file(&self) -> Secret {
        KeySet::from(Self::from_material(self.material)).to_file()
    }
}

/// Prefixes each part with its length, so that no two contexts give the same bytes.
fn encode_context(context: &[&str]) -> Vec<u8> {
    context.iter().flat_map(|part| format!("{}:{part}", part.len()).into_bytes()).collect()
}

pub(crate) fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    hex::decode(text).ok()?.try_into().ok()
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.id)
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl From<KeyId> for String {
    fn from(id: KeyId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for KeyId {
    type Error = SealError;

    fn try_from(text: String) -> Result<Self, SealError> {
        from_hex(&text).map(Self).ok_or(SealError::Malformed)
    }
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sealed({})", self.key)
    }
}

impl From<Sealed> for String {
    fn from(sealed: Sealed) -> Self {
        format!("{PREFIX}{}:{}", sealed.key, BASE64.encode(sealed.bytes))
    }
}

impl FromStr for Sealed {
    type Err = SealError;

    fn from_str(text: &str) -> Result<Self, SealError> {
        let parse = || {
            let (key, bytes) = text.strip_prefix(PREFIX)?.split_once(':')?;
            Some(Self { key: KeyId(from_hex(key)?), bytes: BASE64.decode(bytes).ok()?.into() })
        };
        parse().ok_or(SealError::Malformed)
    }
}

impl TryFrom<String> for Sealed {
    type Error = SealError;

    fn try_from(text: String) -> Result<Self, SealError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "orch-key 1\n0707070707070707070707070707070707070707070707070707070707070707\n";

    fn key() -> std::sync::Arc<Key> {
        KeySet::from_file(FILE).unwrap().iter().next().unwrap().clone()
    }

    #[test]
    fn the_formats_of_key_and_value_stay_as_they_are() {
        let key = key();
        assert_eq!(key.to_file().expose(), FILE);
        let text = "sealed:1:ee3532246f33f6a2:vndikNlhbOrlWAYRGs1Qr9lm31maKfRlcUGiMp3WDbsurpw";
        assert_eq!(String::from(key.seal(&["a", "b"], &Secret::new("hunter2"))), text);
        assert_eq!(key.open(&["a", "b"], &text.parse().unwrap()), Ok(Secret::new("hunter2")));
        assert_eq!(KeySet::from_file("orch-key 2\nanything").err(), Some(KeyFileError::NewerFormat(2)));
        assert_eq!(KeySet::from_file("orch-key 1\n07").err(), Some(KeyFileError::Damaged(1)));
    }

    #[test]
    fn a_value_opens_only_with_its_key_in_its_context() {
        let key = Key::generate();
        let sealed = key.seal(&["ab", "c"], &Secret::new("hunter2"));
        assert_eq!(key.open(&["a", "bc"], &sealed), Err(SealError::OtherContext));
        assert_eq!(Key::generate().open(&["ab", "c"], &sealed), Err(SealError::OtherKey { sealed_with: key.id() }));
        let truncated = Sealed { bytes: sealed.bytes.slice(..5), ..sealed };
        assert_eq!(key.open(&["ab", "c"], &truncated), Err(SealError::Malformed));
    }

    #[test]
    fn nothing_that_is_printed_shows_a_value_or_a_key() {
        let (key, secret) = (key(), Secret::new("hunter2"));
        let sealed = key.seal(&[], &secret);
        let shown = format!("{key:?} {secret:?} {sealed:?} {}", serde_json::to_string(&sealed).unwrap());
        assert!(!shown.contains("hunter2") && !shown.contains("070707"), "{shown}");
    }
}
