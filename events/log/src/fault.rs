//! The faults of a cluster's storage. Health checks, `orchctl status`, `orchctl log verify` and the metrics all show
//! the same faults.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Fault {
    pub kind: FaultKind,
    pub severity: Severity,
    /// The cause and the remedy. This is served without a token, so it must not hold the name of a job or a variable.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Nothing is lost and everything works, but the next failure may cost data.
    Risk,
    /// Some data, or a copy of it, is missing. Everything else works.
    Damage,
    /// The service cannot do its work.
    Failure,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    /// orch has not been able to check that NATS fsyncs every write, and no operator has vouched for it with
    /// `--trust-nats-sync`.
    SyncUnchecked,
    /// A NATS server acknowledges writes before they are on its disk.
    NotSyncing,
    /// The log or the archive has fewer replicas than the NATS cluster could hold.
    FewReplicas,
    /// A replica is offline, or behind.
    ReplicaBehind,
    /// One server's copy is damaged, and another server's is intact.
    DamagedReplica,
    StoreFull,
    /// The log refuses writes that it should take.
    WritesRefused,
    /// No copy is left of some records in the log.
    LogHole,
    /// Some of the archive is missing or damaged.
    ArchiveDamaged,
    /// An operator has decided to go on without a span of the history.
    AcceptedHole,
    /// The log has lost its end, or was replaced.
    LogRewound,
    /// An api service lacks a key of the keyring.
    MissingKey,
}

impl FaultKind {
    pub fn severity(self) -> Severity {
        use FaultKind::*;
        match self {
            SyncUnchecked | FewReplicas | ReplicaBehind | AcceptedHole => Severity::Risk,
            DamagedReplica | LogHole | ArchiveDamaged => Severity::Damage,
            NotSyncing | StoreFull | WritesRefused | LogRewound | MissingKey => Severity::Failure,
        }
    }
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, severity: kind.severity(), message: message.into() }
    }
}
