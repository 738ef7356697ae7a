//! How one api service hands keys to another, over a bus on which anyone may listen and send requests.
//!
//! The two services must already share a key, which is their *credential*. The requester sends an ephemeral X25519
//! public key, with a MAC of it under each key that it holds. The responder verifies one of the MACs, and encrypts its
//! reply under a key that is derived from both the credential and a fresh key agreement. As a result:
//!
//! - Only a holder of the credential can make a request or a reply.
//! - A replayed request gets a reply that only the original requester could decrypt.
//! - A credential that leaks later cannot decrypt an earlier reply.

use std::sync::Arc;

use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::agreement::{self, EphemeralPrivateKey, UnparsedPublicKey, X25519};
use ring::hmac;
use ring::rand::SystemRandom;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Key, KeyId, KeySet};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyRequest {
    pub wanted: Vec<KeyId>,
    /// The requester's ephemeral public key.
    public: Bytes,
    /// A MAC of the request under each key that the requester holds.
    proofs: Vec<(KeyId, Bytes)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyReply {
    credential: KeyId,
    /// The responder's ephemeral public key.
    public: Bytes,
    ciphertext: Bytes,
}

/// The requester's side of one handover, which can decrypt one reply.
pub struct KeyRequester {
    private: EphemeralPrivateKey,
    public: Bytes,
    credentials: KeySet,
}

impl KeyRequester {
    pub fn new(credentials: KeySet, wanted: Vec<KeyId>) -> (Self, KeyRequest) {
        let (private, public) = key_pair();
        let mut request = KeyRequest { wanted, public: public.clone(), proofs: Vec::new() };
        let signed_bytes = request.signed_bytes();
        let proof =
            |key: &Arc<Key>| (key.id, Bytes::copy_from_slice(hmac::sign(&key.handover_key, &signed_bytes).as_ref()));
        request.proofs = credentials.iter().map(proof).collect();
        (Self { private, public, credentials }, request)
    }

    /// Decrypts the reply. Returns `None` unless a holder of one of the credentials made it for this request.
    pub fn open<T: DeserializeOwned>(self, reply: &KeyReply) -> Option<T> {
        let credential = self.credentials.get(reply.credential)?;
        let cipher = cipher(credential, self.private, &reply.public, [&self.public, &reply.public])?;
        let mut bytes = reply.ciphertext.to_vec();
        crate::msgpack::decode(cipher.open_in_place(fixed_nonce(), Aad::empty(), &mut bytes).ok()?).ok()
    }
}

impl KeyRequest {
    /// Whether the requester claims to hold this key. The claim is not verified.
    pub fn names(&self, key: KeyId) -> bool {
        self.proofs.iter().any(|&(id, _)| id == key)
    }

    /// One of `credentials` that the requester has proved that it holds.
    pub fn proven_by<'a>(&self, credentials: &'a KeySet) -> Option<&'a Arc<Key>> {
        let signed_bytes = self.signed_bytes();
        credentials.iter().find(|key| {
            let proof = self.proofs.iter().find(|&&(id, _)| id == key.id);
            proof.is_some_and(|(_, tag)| hmac::verify(&key.handover_key, &signed_bytes, tag).is_ok())
        })
    }

    /// Encrypts `content` for the requester, if it has proved that it holds one of `credentials`.
    pub fn answer(&self, credentials: &KeySet, content: &impl Serialize) -> Option<KeyReply> {
        let credential = self.proven_by(credentials)?;
        let (private, public) = key_pair();
        let cipher = cipher(credential, private, &self.public, [&self.public, &public])?;
        let mut bytes = crate::msgpack::encode(content).ok()?;
        cipher.seal_in_place_append_tag(fixed_nonce(), Aad::empty(), &mut bytes).ok()?;
        Some(KeyReply { credential: credential.id, public, ciphertext: bytes.into() })
    }

    /// The bytes that each proof is a MAC of.
    fn signed_bytes(&self) -> Vec<u8> {
        let wanted: String = self.wanted.iter().map(KeyId::to_string).collect();
        [b"request ", wanted.as_bytes(), b" ", &self.public].concat()
    }
}

fn key_pair() -> (EphemeralPrivateKey, Bytes) {
    let private = EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).expect("Linux always has random bytes");
    let public = private.compute_public_key().expect("every X25519 key has a public half");
    (private, Bytes::copy_from_slice(public.as_ref()))
}

/// Derives the cipher for one reply. The last argument is the two sides' public keys.
fn cipher(
    credential: &Key,
    own: EphemeralPrivateKey,
    other: &[u8],
    [requester, responder]: [&[u8]; 2],
) -> Option<LessSafeKey> {
    let derive =
        |shared: &[u8]| hmac::sign(&credential.handover_key, &[b"reply ", shared, requester, responder].concat());
    let material = agreement::agree_ephemeral(own, &UnparsedPublicKey::new(&X25519, other), derive).ok()?;
    UnboundKey::new(&CHACHA20_POLY1305, material.as_ref()).ok().map(LessSafeKey::new)
}

/// Each cipher encrypts one message, so its nonce can be fixed.
fn fixed_nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys() -> KeySet {
        Key::generate().into()
    }

    #[test]
    fn only_the_requester_opens_the_reply_and_nothing_on_the_bus_shows_a_key() {
        let (shared, new) = (keys(), keys());
        let (requester, request) = KeyRequester::new(keys().union(&shared), new.ids());
        let reply = request.answer(&shared.union(&new), &new).unwrap();
        let wire = rmp_serde::to_vec_named(&(&request, &reply)).unwrap();
        for key in shared.union(&new).iter() {
            let text = hex::encode(key.material);
            assert!(!hex::encode(&wire).contains(&text) && !String::from_utf8_lossy(&wire).contains(&text));
        }
        assert_eq!(KeyRequester::new(shared, new.ids()).0.open::<KeySet>(&reply), None);
        assert_eq!(requester.open(&reply), Some(new));
    }

    #[test]
    fn a_request_without_a_shared_key_gets_no_reply() {
        let held = keys();
        let (_, outsider) = KeyRequester::new(keys(), held.ids());
        let (_, captured) = KeyRequester::new(held.clone(), held.ids());
        let with_captured_proofs = KeyRequest { proofs: captured.proofs, ..outsider.clone() };
        assert!(outsider.answer(&held, &held).is_none() && with_captured_proofs.answer(&held, &held).is_none());
    }

    #[test]
    fn a_reply_made_without_the_credential_is_refused() {
        let (held, other) = (keys(), keys());
        let (requester, request) = KeyRequester::new(held.clone(), Vec::new());
        let (private, public) = key_pair();
        let cipher = cipher(other.iter().next().unwrap(), private, &request.public, [&request.public, &public]);
        let mut bytes = rmp_serde::to_vec_named(&other).unwrap();
        cipher.unwrap().seal_in_place_append_tag(fixed_nonce(), Aad::empty(), &mut bytes).unwrap();
        let reply = KeyReply { credential: held.ids()[0], public, ciphertext: bytes.into() };
        assert_eq!(requester.open::<KeySet>(&reply), None);
    }
}
