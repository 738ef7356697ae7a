//! ACL tokens and policies, as the log stores them. The log holds only the hash of a token's secret.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::id::AccessorId;
use crate::secret::{Secret, from_hex};
use crate::{FormatLevel, Index, Name, Timestamp, is_default};

/// An ACL token.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Token {
    pub accessor: AccessorId,
    pub secret: SecretHash,
    /// The token's name, which is recorded as the actor of its writes.
    pub name: Name,
    pub kind: TokenKind,
    /// Stored only so that Nomad's clients can read it back. It has no effect, because there is one region.
    #[serde(default, skip_serializing_if = "is_default")]
    pub global: bool,
    /// When the token was created.
    pub issued: Timestamp,
    /// When the token expires. Absent if it never does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Timestamp>,
    /// The index at which the token was created. Absent if this record creates it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Index>,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// What a token may do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    /// The token may do anything.
    Management,
    /// The token may do what its policies allow.
    Client {
        /// The policies' names. A policy that does not exist allows nothing.
        policies: Vec<Name>,
    },
}

/// The hash of a token's secret, as `sha256:HEX`. A secret is a random UUID, so it needs neither a salt nor a slow
/// hash.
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

/// An ACL policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Policy {
    pub name: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub description: String,
    /// The rules as the operator wrote them.
    pub text: String,
    /// The rules as they were parsed when the policy was set. These are enforced, and `text` is only shown.
    pub rules: Rules,
    /// The index at which the policy was created. Absent if this record creates it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Index>,
}

impl Policy {
    /// The name of the policy that applies to a request with no token.
    pub const ANONYMOUS: &str = "anonymous";
}

/// The parsed rules of a policy. The keys of its maps are name patterns, in which `*` matches any text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Rules {
    /// What may be done in each namespace.
    pub namespaces: BTreeMap<Name, NamespaceRule>,
    /// What may be done with each node pool.
    pub node_pools: BTreeMap<Name, BTreeSet<PoolCapability>>,
    /// How each host volume may be mounted.
    pub host_volumes: BTreeMap<Name, BTreeSet<VolumeCapability>>,
    /// Access to nodes.
    pub node: Option<Level>,
    /// Access to the agent routes.
    pub agent: Option<Level>,
    /// Access to the operator routes.
    pub operator: Option<Level>,
    /// Access to the audit trail.
    #[serde(skip_serializing_if = "is_default")]
    pub audit: Option<Level>,
}

impl Rules {
    /// The format level that a process must support to understand these rules.
    pub fn level(&self) -> FormatLevel {
        let mut capabilities = self.namespaces.values().flat_map(|rule| &rule.capabilities);
        if self.audit.is_some() || capabilities.any(|&capability| capability >= Capability::RegisterJob) {
            FormatLevel::TWO
        } else {
            FormatLevel::ONE
        }
    }
}

/// What a policy allows in a namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct NamespaceRule {
    pub capabilities: BTreeSet<Capability>,
    /// What may be done with variables, by path pattern.
    pub variables: BTreeMap<Name, BTreeSet<VariableCapability>>,
}

/// Declares enums whose variants are written in kebab case, both in a policy and in the log.
macro_rules! keyword_enums {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[derive(strum::Display, strum::EnumString, strum::VariantNames)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum $name { $($variant),* }
    )*};
}

keyword_enums! {
    /// A level of access. If several policies apply, `deny` overrides `write`, which overrides `read`.
    Level { Read, Write, Deny }

    /// What may be done in a namespace. Capabilities for features that orch lacks are accepted, so that Nomad's
    /// policies can be used unchanged.
    Capability {
        Deny, ListJobs, ParseJob, ReadJob, SubmitJob, DispatchJob, ReadLogs, ReadFs, AllocExec, AllocNodeExec,
        AllocLifecycle, ListScalingPolicies, ReadScalingPolicy, ReadJobScaling, ScaleJob, SubmitRecommendation,
        SentinelOverride, CsiRegisterPlugin, CsiWriteVolume, CsiReadVolume, CsiListVolume, CsiMountVolume,
        HostVolumeCreate, HostVolumeRegister, HostVolumeRead, HostVolumeWrite, HostVolumeDelete,
        // The capabilities from here on need format level 2. Most of them allow one part of `submit-job`.
        RegisterJob, RevertJob, DeregisterJob, PurgeJob, EvaluateJob, PlanJob, TagJobVersion, StableJob,
        FailDeployment, PauseDeployment, PromoteDeployment, UnblockDeployment, CancelDeployment,
        SetAllocHealthDeployment, ForcePeriodicJob, GcAllocation, PauseAllocation, DeleteServiceRegistration,
    }

    /// What may be done with a variable.
    VariableCapability { Deny, List, Read, Write, Destroy }

    /// What may be done with a node pool.
    PoolCapability { Deny, Read, Write, Delete }

    /// How a job may mount a host volume.
    VolumeCapability { Deny, MountReadonly, MountReadwrite }
}
