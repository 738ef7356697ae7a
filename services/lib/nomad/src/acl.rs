//! ACL tokens and policies.

use orch_model::id::AccessorId;
use orch_model::secret::Secret;
use orch_model::{Index, Name, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// An ACL token.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Token {
    #[serde(rename = "AccessorID")]
    pub accessor: AccessorId,
    pub name: Name,
    /// `client` or `management`.
    #[serde(rename = "Type")]
    pub kind: Name,
    /// Null for a management token.
    pub policies: Option<Vec<Name>>,
    /// Always null.
    #[serde(skip_deserializing)]
    pub roles: (),
    pub global: bool,
    pub create_time: Timestamp,
    pub expiration_time: Option<Timestamp>,
    pub create_index: Index,
    pub modify_index: Index,
    #[serde(default)]
    pub hash: String,
    /// The token's secret. Lists leave it out. Only its hash is stored, so it is empty unless the request created the
    /// token or was sent with it.
    #[serde(rename = "SecretID", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub secret: Option<Secret>,
    /// A duration such as `8h0m0s`, or empty if the token does not expire. Lists leave it out.
    #[serde(rename = "ExpirationTTL", skip_serializing_if = "Option::is_none")]
    pub expiration_ttl: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct BootstrapRequest {
    /// A UUID to use as the token's secret. By default it is random.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub bootstrap_secret: Option<Secret>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TokenRequest {
    /// If it is set, the request updates that token.
    #[serde(rename = "AccessorID")]
    pub accessor: Option<String>,
    pub name: Option<Name>,
    /// `client` or `management`.
    #[serde(rename = "Type")]
    pub kind: Option<String>,
    pub policies: Option<Vec<Name>>,
    /// Not supported. It must be empty.
    pub roles: Option<Vec<Value>>,
    pub global: Option<bool>,
    pub expiration_time: Option<Timestamp>,
    /// Nanoseconds, or text such as `8h`.
    #[serde(rename = "ExpirationTTL", default)]
    pub expiration_ttl: Value,
}

/// An ACL policy.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Policy {
    pub name: Name,
    pub description: String,
    /// The policy's text, in HCL or JSON. Lists leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<String>,
    #[serde(default)]
    pub hash: String,
    /// Always null.
    #[serde(rename = "JobACL", skip_deserializing)]
    pub job_acl: (),
    pub create_index: Index,
    pub modify_index: Index,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PolicyRequest {
    pub name: Option<String>,
    pub description: Option<String>,
    /// The policy's text, in HCL or JSON.
    pub rules: Option<String>,
    /// Not supported. Its values must be empty.
    #[serde(rename = "JobACL")]
    pub job_acl: Option<Map<String, Value>>,
}
