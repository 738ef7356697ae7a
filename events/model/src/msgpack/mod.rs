//! MessagePack with named fields, which is the encoding of records, stored rows and the requests between services.
//!
//! Serde compiles a type's code anew for each encoder and decoder, and in each crate that uses the pair. For orch's
//! several hundred types that is most of a release build. So every crate goes through the one encoder and the one
//! decoder here, and the largest types are [`compiled_once`].

mod decode;
pub(crate) mod edit;
mod encode;
#[cfg(test)]
mod tests;

pub use self::decode::{Error, decode};
pub use self::encode::{EncodeError, append, encode, measure};

/// For `#[serde(with)]` on a field of a large type. A crate does not compile an `#[inline(never)]` generic function again
/// if one of its dependencies has compiled it for the same types, and so it does not compile what that calls either.
pub(crate) mod compiled_once {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    #[inline(never)]
    pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
        value.serialize(serializer)
    }

    #[inline(never)]
    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        T::deserialize(deserializer)
    }
}
