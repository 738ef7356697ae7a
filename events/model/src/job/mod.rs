//! The job model: what a user wants to run, with every default filled in.
//!
//! It holds only what orch acts on. Nomad's JSON is translated at the API's edge, where anything else is refused.

mod artifact;
mod constraint;
mod credential;
mod cron;
mod dependency;
mod driver;
mod launch;
mod network;
pub mod origin;
mod password;
pub mod pattern;
mod policy;
mod privilege;
mod rollout;
mod scaling;
mod service;
mod tag;
mod template;
mod version_range;
mod volume;

use std::collections::BTreeMap;
use std::time::Duration;

pub use artifact::{Artifact, ArtifactMode};
pub use constraint::{Affinity, Constraint, Operator, Spread};
pub use credential::Credential;
pub use cron::{Cron, InvalidCron};
pub use dependency::{Condition, Dependency, JobOutcome, UnmetReason};
pub use driver::*;
pub use launch::{Dispatch, Origin, Parameterized, Payload, PayloadRule, Periodic, SlotFate};
pub use network::{Dns, Network, NetworkMode, Port};
pub use password::Password;
pub use pattern::compile_pattern;
pub use policy::{Backoff, ReschedulePolicy, RestartMode, RestartPolicy, RetryLimit};
pub use privilege::{CAPABILITIES, DEFAULT_CAPABILITIES, Privilege, capability, effective_capabilities};
pub use rollout::{Disconnect, DiskPolicy, HealthCheck, HealthRule, MigrateStrategy, Reconcile, UpdateStrategy};
pub use scaling::{Scaling, ScalingNote};
use serde::{Deserialize, Serialize};
pub use service::{
    AddressMode, Check, CheckRestart, HttpProbe, Listing, OnUpdate, Probe, Provider, Service, Thresholds, Tls, Weights,
};
pub use tag::VersionTag;
pub use template::{ChangeScript, OnChange, Quiescence, Template, TemplateSource};
pub use version_range::{InvalidRange, VersionRange};
pub use volume::{Propagation, Volume, VolumeMount};

use crate::alloc::Resources;
use crate::{FormatLevel, Incarnation, JobKey, Name, Version, is_default};

/// The most bytes that one job may take in a record. It leaves room beside the job for its orders.
pub const MAX_JOB_BYTES: usize = 256 * 1024;

/// How long poststop tasks may run after a stop order. Without a bound, one could make its alloc unstoppable.
const POSTSTOP_TIMEOUT: Duration = Duration::from_secs(300);

/// Users' keys and values, such as `meta` and `env`.
pub type Labels = BTreeMap<Name, String>;

/// One version of one incarnation of a job. It never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobVersion {
    pub job: JobKey,
    pub incarnation: Incarnation,
    pub version: Version,
    pub spec: JobSpec,
}

/// Its `Default`, like that of its parts, is empty. Nomad's defaults are filled in where a job is read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobSpec {
    pub name: Name,
    pub kind: JobKind,
    pub region: Name,
    /// From 1 to 100. Higher is planned first.
    pub priority: u8,
    /// Patterns, in which `*` stands for any text.
    pub datacenters: Vec<Name>,
    /// The pool `all` holds every node.
    pub node_pool: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ui: Option<Ui>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spreads: Vec<Spread>,
    /// Kept only to be shown again. It asks that a plan never land in part, and none ever does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub all_at_once: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub periodic: Option<Periodic>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameterized: Option<Parameterized>,
    /// `None` for a job that a user submitted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<Origin>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependencies: Vec<Dependency>,
    /// The level that a process must read to understand all of this job. Whoever fills in a field or a variant of a
    /// later level raises it, which keeps the job away from older nodes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: FormatLevel,
    pub groups: Vec<Group>,
}

impl JobSpec {
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// The level that the job's own settings call for. Sealing its credentials can raise it further.
    pub fn level_of_settings(&self) -> FormatLevel {
        let has_grpc_check = |group: &Group| {
            let mut checks = group.all_services().flat_map(|(_, service)| &service.checks);
            checks.any(|check| matches!(check.probe, Probe::Grpc { .. }))
        };
        let of_checks = if self.groups.iter().any(has_grpc_check) { FormatLevel::TWO } else { FormatLevel::ONE };
        let tasks = self.groups.iter().flat_map(|group| &group.tasks);
        tasks.map(|task| task.driver.level()).fold(of_checks, FormatLevel::max)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    #[default]
    Service,
    Batch,
    System,
    Sysbatch,
}

impl JobKind {
    /// Whether a task that exits with 0 is done, and not to be started again.
    pub fn runs_to_completion(self) -> bool {
        matches!(self, Self::Batch | Self::Sysbatch)
    }

    /// Whether each group runs once on every node that suits it, in place of a count.
    pub fn runs_on_every_node(self) -> bool {
        matches!(self, Self::System | Self::Sysbatch)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Batch => "batch",
            Self::System => "system",
            Self::Sysbatch => "sysbatch",
        }
    }
}

/// Tasks that are placed together, as one alloc.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Group {
    pub name: Name,
    /// For a job that runs on every node, 1 or 0.
    pub count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaling: Option<Scaling>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
    /// What the tasks inherited. Each task holds its own policy whole, and that is the one in force.
    pub restart: RestartPolicy,
    /// `None` for a job that runs on every node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reschedule: Option<ReschedulePolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spreads: Vec<Spread>,
    /// Merged with the job's. `None` for a batch job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Option<UpdateStrategy>,
    /// `None` for all but a service.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrate: Option<MigrateStrategy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disconnect: Disconnect,
    pub disk_mb: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_policy: DiskPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Network,
    /// Its own, and those of its tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<Port>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    /// How long an alloc of a batch job may run, from the start of its first task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_run_duration: Option<Duration>,
    /// How long a stop waits before it touches any task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shutdown_delay: Duration,
    pub tasks: Vec<Task>,
}

impl Group {
    pub const MAX_COUNT: u32 = 1_000_000;

    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// What one alloc holds. A task that runs only before or after the others shares their room.
    pub fn resources(&self) -> Resources {
        let during = |hook: Option<Hook>| -> Resources {
            let lasting = |task: &Task| task.lifecycle.filter(|order| !order.sidecar && order.hook != Hook::Poststart);
            self.tasks.iter().filter(|task| lasting(task).map(|order| order.hook) == hook).map(Task::resources).sum()
        };
        let sidecars = self.tasks.iter().filter(|task| task.lifecycle.is_some_and(|order| order.sidecar));
        let before = during(Some(Hook::Prestart)) + sidecars.map(Task::resources).sum();
        let busiest = before.max_each(during(None)).max_each(during(Some(Hook::Poststop)));
        Resources { disk_mb: self.disk_mb, ..busiest }
    }

    /// How many whole cores one alloc reserves. Its tasks get them in the order in which they are listed.
    pub fn cores(&self) -> usize {
        self.tasks.iter().map(|task| usize::from(task.cores)).sum()
    }

    /// The `update` block, unless it switches rollouts off.
    pub fn rollout(&self) -> Option<&UpdateStrategy> {
        self.update.as_ref().filter(|update| update.max_parallel > 0)
    }

    /// The longest that a stop may take when every task uses all the time that it is given, one after another.
    pub fn stop_allowance(&self) -> Duration {
        self.poststop_deadline().saturating_add(self.time_to_stop(true))
    }

    /// How long after a stop order its poststop tasks are stopped too.
    pub fn poststop_deadline(&self) -> Duration {
        let patience = if self.tasks.iter().any(Task::is_poststop) { POSTSTOP_TIMEOUT } else { Duration::ZERO };
        self.shutdown_delay.saturating_add(self.time_to_stop(false)).saturating_add(patience)
    }

    fn time_to_stop(&self, poststop: bool) -> Duration {
        let tasks = self.tasks.iter().filter(|task| task.is_poststop() == poststop);
        let each = tasks.map(|task| task.shutdown_delay.saturating_add(task.kill_timeout));
        each.fold(Duration::ZERO, Duration::saturating_add)
    }

    /// Its own services and then its tasks', each with the place of its task.
    pub fn all_services(&self) -> impl Iterator<Item = (Option<usize>, &Service)> {
        let tasks = self.tasks.iter().enumerate();
        let of_tasks = tasks.flat_map(|(at, task)| task.services.iter().map(move |service| (Some(at), service)));
        self.services.iter().map(|service| (None, service)).chain(of_tasks)
    }
}

/// The `ui` block. It is kept for clients to show.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Ui {
    pub description: String,
    /// Each is a label and a URL.
    pub links: Vec<(String, String)>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Task {
    pub name: Name,
    pub driver: Driver,
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    /// Zero for a task that reserves `cores`.
    pub cpu_mhz: u64,
    /// Whole cores that no other task may reserve.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cores: u16,
    pub memory_mb: u64,
    /// Its memory limit, where that is above what it reserves.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_max_mb: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_mounts: Vec<VolumeMount>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub templates: Vec<Template>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    pub restart: RestartPolicy,
    /// A name such as `SIGTERM`. Without one, the driver's default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kill_signal: Option<Name>,
    pub kill_timeout: Duration,
    /// How long a stop waits before it signals this task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shutdown_delay: Duration,
    pub logs: Logs,
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: Vec<TaskAction>,
    /// When the leader ends, so do the others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leader: bool,
    /// The file below its `local` directory that gets a dispatch's payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload_file: Option<Name>,
    /// `None` for a main task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifecycle: Option<Lifecycle>,
}

impl Task {
    pub fn is_poststop(&self) -> bool {
        self.lifecycle.is_some_and(|order| order.hook == Hook::Poststop)
    }

    pub fn resources(&self) -> Resources {
        Resources { cpu_mhz: self.cpu_mhz, memory_mb: self.memory_mb, disk_mb: 0 }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Logs {
    pub max_files: u32,
    pub max_file_mb: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
}

/// A command that users can run inside a task by its name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskAction {
    pub name: Name,
    pub command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
}

/// When a task runs, relative to the group's main tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Lifecycle {
    pub hook: Hook,
    /// Whether it keeps running for as long as the main tasks do.
    pub sidecar: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    Prestart,
    Poststart,
    Poststop,
}
