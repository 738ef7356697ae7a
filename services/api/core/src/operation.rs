//! The commands that operate on an existing job, deployment or node, or on the scheduler, and their rejections.

use orch_model::eval::SchedulerSettings;
use orch_model::job::{ScalingNote, VersionTag};
use orch_model::node::Drain;
use orch_model::rebalance::Hindrance;
use orch_model::{AllocId, DeploymentId, Index, JobKey, Name, NodeId, Version};

use crate::{DeploymentAction, RebalanceOrder};

#[derive(Debug, Clone, PartialEq)]
pub enum Operation {
    /// Promotes, pauses or fails a deployment, or sets the health of its allocs.
    DeploymentAction {
        deployment: DeploymentId,
        /// What to do to the deployment.
        action: DeploymentAction,
    },
    /// Registers an earlier version again.
    Revert {
        job: JobKey,
        to: Version,
        /// If set, the revert is rejected unless this is the job's latest version.
        from: Option<Version>,
    },
    SetStability {
        job: JobKey,
        version: Version,
        stable: bool,
    },
    /// Tags `version`, or the latest version if that is `None`.
    Tag {
        job: JobKey,
        version: Option<Version>,
        tag: VersionTag,
    },
    Untag {
        job: JobKey,
        name: Name,
    },
    /// Records the note, and scales the group if the note has a count. The core fills in the note's
    /// `previous_count` and `eval`.
    Scale {
        job: JobKey,
        note: Box<ScalingNote>,
        /// If set, the job's latest version must be at this index.
        check_index: Option<Index>,
    },
    Rebalance {
        job: JobKey,
        order: RebalanceOrder,
    },
    CancelRebalance {
        job: JobKey,
    },
    /// Starts a drain, or replaces the one that is under way.
    Drain {
        node: NodeId,
        drain: Drain,
    },
    CancelDrain {
        node: NodeId,
        make_eligible: bool,
    },
    PurgeNode(NodeId),
    ConfigureScheduler {
        settings: SchedulerSettings,
        /// If set, the command is rejected unless the settings were last changed at this index.
        check_index: Option<Index>,
    },
}

/// Why an [`Operation`] was rejected. Nomad's autoscaler matches the first words of `ScalingBlocked`, so keep them.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum OperationRejection {
    #[error("deployment not found: there is no deployment {0}; it may have been collected")]
    UnknownDeployment(DeploymentId),
    #[error("deployment {} has ended, so it cannot be changed; run or revert its job to start another", .0.short())]
    DeploymentOver(DeploymentId),
    #[error(
        "the deployment has no canaries to promote{}",
        .0.as_ref().map(|group| format!(" in group {group:?}")).unwrap_or_default()
    )]
    NoCanaries(Option<Name>),
    #[error("group {group:?} has {healthy} of {of} healthy canaries; promote it once all are healthy")]
    CanariesUnhealthy { group: Name, healthy: u32, of: u32 },
    #[error("{0} is not a live alloc of this deployment")]
    NotInDeployment(AllocId),
    #[error("job {job} has no version {version}; `orchctl job history` lists those that are kept")]
    UnknownVersion { job: JobKey, version: Version },
    #[error("tag {name:?} not found on job {job}; `orchctl job history` lists its tags")]
    UnknownTag { job: JobKey, name: Name },
    #[error("tag {name:?} already exists on version {version} of job {job}; unset it first, or use another name")]
    TagTaken { job: JobKey, name: Name, version: Version },
    #[error("version {0} is the job's current version, so there is nothing to revert")]
    RevertToCurrent(Version),
    #[error("the job is at version {found}, and not at {expected}; review it, and revert again")]
    StaleVersion { expected: Version, found: Version },
    #[error("job {job} has no group {group:?}")]
    UnknownGroup { job: JobKey, group: Name },
    #[error("group {group:?} may have a count from {min} to {max}, and not {count}")]
    CountOutOfBounds { group: Name, count: u32, min: u32, max: u32 },
    #[error("job scaling blocked due to active deployment {}; wait for it to end, or fail it", .0.short())]
    ScalingBlocked(DeploymentId),
    #[error("job {job} cannot be rebalanced: {hindrance}")]
    CannotRebalance { job: JobKey, hindrance: Hindrance },
    #[error("the job or its allocs have changed since the moves were planned; run `orchctl rebalance` again")]
    StaleMoves,
    #[error("alloc {} is on that node already, or its slot is moved twice; leave that move out", .0.short())]
    PointlessMove(AllocId),
    #[error("node {} is being drained, so it cannot be made eligible; cancel the drain first", .0.short())]
    Draining(NodeId),
    #[error("node {} is not down, and would only register again; stop its agent first", .0.short())]
    NodeIsUp(NodeId),
    #[error("node {} still has allocs that wait for it to come back; stop them, or drain the node", .0.short())]
    NodeHasAllocs(NodeId),
    #[error("the scheduler's settings are at index {0}; read them, and set them again")]
    StaleSettings(Index),
}
