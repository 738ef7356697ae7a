//! A job's row: the versions of one incarnation that have not been collected.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::job::{JobSpec, JobVersion, VersionTag};
use orch_model::record::Stamp;
use orch_model::secret::Sealed;
use orch_model::{Actor, Incarnation, Index, JobKey, Version};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The index of the incarnation's first version.
    pub created: Index,
    pub latest: Revision,
    pub earlier: BTreeMap<Version, Revision>,
}

/// One version of a job, with who submitted it and when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub definition: Arc<JobVersion>,
    pub desire: Desire,
    pub submitted: Stamp,
    pub actor: Actor,
    /// Whether a failed deployment may revert to this version.
    pub stable: bool,
    /// The text of the job file that the version was submitted from, if the client sent it.
    #[serde(default)]
    pub source: Option<Sealed>,
    /// Whether the version is released to start, because `DependenciesMet` is in the log. It stays false for a version
    /// that has no dependencies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
    /// The version's tag, and when it was set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<(VersionTag, Stamp)>,
}

/// Whether a version of a job is to run or to be stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Desire {
    Run,
    Stop { purge: bool, skip_shutdown_delay: bool },
}

impl Desire {
    /// A plain stop, which keeps the job's name and waits out its shutdown delays.
    pub const STOP: Self = Self::Stop { purge: false, skip_shutdown_delay: false };

    /// Translates the `Stop` field of a submitted job.
    pub fn from_stop_flag(stop: bool) -> Self {
        if stop { Self::STOP } else { Self::Run }
    }
}

/// A job's status, with the same meanings as in Nomad.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobStatus {
    Pending,
    Running,
    Dead,
}

impl Revision {
    /// Whether the version has no dependency left to wait for.
    pub fn may_start(&self) -> bool {
        self.released || self.definition.spec.dependencies.is_empty()
    }
}

impl Job {
    pub fn key(&self) -> &JobKey {
        &self.latest.definition.job
    }

    pub fn incarnation(&self) -> Incarnation {
        self.latest.definition.incarnation
    }

    pub fn version(&self) -> Version {
        self.latest.definition.version
    }

    pub fn spec(&self) -> &JobSpec {
        &self.latest.definition.spec
    }

    pub fn is_stopped(&self) -> bool {
        self.latest.desire != Desire::Run
    }

    /// A purged job has given up its name. Its row stays only until its allocs have been collected.
    pub fn is_purged(&self) -> bool {
        matches!(self.latest.desire, Desire::Stop { purge: true, .. })
    }

    pub fn revision(&self, version: Version) -> Option<&Revision> {
        if version == self.version() { Some(&self.latest) } else { self.earlier.get(&version) }
    }

    pub(super) fn revision_mut(&mut self, version: Version) -> Option<&mut Revision> {
        if version == self.version() { Some(&mut self.latest) } else { self.earlier.get_mut(&version) }
    }

    /// Returns the version that the scheduler acts on, which is normally the latest.
    ///
    /// While the latest version waits for its dependencies, the newest earlier version that is a stop or may start
    /// stays in force. So a stopped job stays stopped, and a service keeps running. Returns `None` if there is no such
    /// version, or if it would make a batch job run earlier work again.
    pub fn in_force(&self) -> Option<&Revision> {
        let found = self.revisions().rfind(|revision| revision.desire != Desire::Run || revision.may_start())?;
        let is_earlier_batch_work = self.spec().kind.runs_to_completion() && found.definition.version != self.version();
        (found.desire != Desire::Run || !is_earlier_batch_work).then_some(found)
    }

    /// The version that the scheduler compares the job's allocs with: the one [in force](Self::in_force) if that is to
    /// run, and otherwise the latest.
    pub fn planned_version(&self) -> Version {
        self.in_force().filter(|revision| revision.desire == Desire::Run).unwrap_or(&self.latest).definition.version
    }

    /// The version that a failed deployment goes back to.
    pub fn last_stable(&self) -> Option<&Revision> {
        self.revisions().rev().find(|revision| revision.stable)
    }

    /// The version that has the tag `name`.
    pub fn tagged(&self, name: &str) -> Option<&Revision> {
        self.revisions().find(|revision| revision.tag.as_ref().is_some_and(|(tag, _)| tag.name == name))
    }

    /// Whether a tag keeps the job from being collected. A purge overrides that.
    pub fn is_kept_by_a_tag(&self) -> bool {
        !self.is_purged() && self.revisions().any(|revision| revision.tag.is_some())
    }

    /// Returns the versions that have not been collected, oldest first.
    pub fn revisions(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        self.earlier.values().chain([&self.latest])
    }
}
