//! The keys that the cluster's secrets are encrypted with.

use orch_model::Index;
use orch_model::secret::{KeyId, KeySet};
use serde::{Deserialize, Serialize};

/// A key of the keyring.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct KeyInfo {
    #[serde(rename = "KeyID")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub id: KeyId,
    pub state: KeyState,
    pub modify_index: Index,
    /// Nanoseconds since 1970.
    pub modify_time: i64,
    /// Whether the api service that replies has the key.
    pub held: bool,
    /// How many live secrets the key seals.
    pub secrets: usize,
    /// If this service does not have the key, the names of up to 1,000 of the secrets that it seals.
    pub unreadable: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum KeyState {
    /// New secrets are sealed with it.
    Active,
    /// It is only used to decrypt the secrets that it sealed earlier.
    Retired,
    /// It is retired, and an operator chose to continue without it.
    Lost,
    Removed,
}

/// The result of rotating or removing a key.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct KeyChangeReply {
    #[serde(rename = "KeyID")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub key: KeyId,
    /// One for each api service that could not store or erase the key.
    pub warnings: Vec<String>,
}

/// The keys that one api service has.
#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct KeyExport {
    /// The text of a key file.
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub key_file: KeySet,
    /// The keys that the cluster needs and this service lacks.
    #[cfg_attr(feature = "schema", schemars(with = "Vec<String>"))]
    pub missing: Vec<KeyId>,
}
