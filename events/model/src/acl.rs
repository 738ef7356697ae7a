//! Tokens and policies, as the log holds them. A token's secret is there only as a hash.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::id::AccessorId;
use crate::secret::{Secret, from_hex};
use crate::{FormatLevel, Index, Name, Timestamp, is_default};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Token {
    pub accessor: AccessorId,
    pub secret: SecretHash,
    pub name: Name,
    pub kind: TokenKind,
    /// Nomad's clients set it and read it back. There is one region, so it changes nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub global: bool,
    pub issued: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
    /// The index at which it was first set. `None` when that is this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Index>,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    /// May do anything.
    Management,
    /// May do what its policies allow. One that does not exist allows nothing.
    Client { policies: Vec<Name> },
}

/// A secret is a random UUID, which needs neither salt nor a slow hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(into = "String", try_from = "String")]
pub struct SecretHash([u8; 32]);

impl SecretHash {
    pub fn of(secret: &Secret) -> Self {
        Self(Sha256::digest(secret.expose().to_ascii_lowercase()).into())
    }
}

impl From<SecretHash> for String {
    fn from(hash: SecretHash) -> Self {
        format!("sha256:{}", hex::encode(hash.0))
    }
}

impl TryFrom<String> for SecretHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.strip_prefix("sha256:").and_then(from_hex).map(Self).ok_or("not a SHA-256 hash")
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Policy {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// As it was written.
    pub text: String,
    /// As it was understood then. This is what counts.
    pub rules: Rules,
    /// The index at which it was first set. `None` when that is this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Index>,
}

impl Policy {
    /// The one that applies to a request with no token.
    pub const ANONYMOUS: &str = "anonymous";
}

/// The keys of the maps are names, in which `*` stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Rules {
    pub namespaces: BTreeMap<Name, NamespaceRule>,
    pub node_pools: BTreeMap<Name, BTreeSet<PoolCapability>>,
    pub host_volumes: BTreeMap<Name, BTreeSet<VolumeCapability>>,
    pub node: Option<Level>,
    pub agent: Option<Level>,
    pub operator: Option<Level>,
}

impl Rules {
    /// The level that a process must read to understand all of them.
    pub fn level(&self) -> FormatLevel {
        let mut capabilities = self.namespaces.values().flat_map(|rule| &rule.capabilities);
        if capabilities.any(|&it| it >= Capability::RegisterJob) { FormatLevel::TWO } else { FormatLevel::ONE }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct NamespaceRule {
    pub capabilities: BTreeSet<Capability>,
    /// By path.
    pub variables: BTreeMap<Name, BTreeSet<VariableCapability>>,
}

macro_rules! words {
    ($($(#[$doc:meta])* $name:ident { $($word:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[derive(strum::Display, strum::EnumString, strum::VariantNames)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum $name { $($word),* }
    )*};
}

words! {
    /// Of several, the greatest counts.
    Level { Read, Write, Deny }

    /// What may be done in a namespace. Those for what orch does not have are kept, so that Nomad's policies apply.
    Capability {
        Deny, ListJobs, ParseJob, ReadJob, SubmitJob, DispatchJob, ReadLogs, ReadFs, AllocExec, AllocNodeExec,
        AllocLifecycle, ListScalingPolicies, ReadScalingPolicy, ReadJobScaling, ScaleJob, SubmitRecommendation,
        SentinelOverride, CsiRegisterPlugin, CsiWriteVolume, CsiReadVolume, CsiListVolume, CsiMountVolume,
        HostVolumeCreate, HostVolumeRegister, HostVolumeRead, HostVolumeWrite, HostVolumeDelete,
        // The rest need format level 2. Most are single parts of what `submit-job` allows.
        RegisterJob, RevertJob, DeregisterJob, PurgeJob, EvaluateJob, PlanJob, TagJobVersion, StableJob,
        FailDeployment, PauseDeployment, PromoteDeployment, UnblockDeployment, CancelDeployment,
        SetAllocHealthDeployment, ForcePeriodicJob, GcAllocation, PauseAllocation, DeleteServiceRegistration,
    }

    VariableCapability { Deny, List, Read, Write, Destroy }

    PoolCapability { Deny, Read, Write, Delete }

    VolumeCapability { Deny, MountReadonly, MountReadwrite }
}
