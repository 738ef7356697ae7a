//! A password in a job, which is plaintext only until an api service has sealed it.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::secret::{Sealed, Secret};

/// A password. In an event it is always sealed, as `sealed:1:KEY:CIPHERTEXT`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String"))]
pub enum Password {
    /// Plaintext, as the user submitted it.
    Clear(Secret),
    /// Encrypted. A node that needs the password asks an api service to decrypt it.
    Sealed(Sealed),
}

impl From<String> for Password {
    fn from(text: String) -> Self {
        text.parse().map_or_else(|_| Self::Clear(Secret::new(text)), Self::Sealed)
    }
}

/// JSON can hold a job that has not been submitted yet, so it keeps a plaintext password. MessagePack is for records,
/// which must never hold plaintext, so there it becomes an empty string.
impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Sealed(sealed) => sealed.serialize(serializer),
            Self::Clear(secret) if serializer.is_human_readable() => secret.serialize(serializer),
            Self::Clear(_) => serializer.serialize_str(""),
        }
    }
}

impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}
