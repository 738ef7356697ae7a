//! The job model: what a user wants to run, with every default filled in.
//!
//! It holds only what orch acts on. `orch-jobspec` translates Nomad's JSON into it, fills in Nomad's defaults, and
//! refuses anything else. The `Default` implementations here give empty values, and not Nomad's defaults.

mod artifact;
pub mod artifact_source;
mod constraint;
mod credential;
mod cron;
mod dependency;
mod driver;
mod launch;
mod network;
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
pub use cron::{Cron, CronError};
pub use dependency::{Condition, Dependency, JobOutcome, UnmetReason};
pub use driver::*;
pub use launch::{Dispatch, LaunchOutcome, Origin, Parameterized, Payload, PayloadRule, Periodic};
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
pub use template::{ChangeScript, OnChange, Template, TemplateSource, TemplateWait};
pub use version_range::{VersionRange, VersionRangeError};
pub use volume::{Propagation, Volume, VolumeMount};

use crate::alloc::Resources;
use crate::{FormatLevel, Incarnation, JobKey, Name, Version, is_default};

/// The most bytes that one job may take in a record. The rest of the record is left for the job's orders.
pub const MAX_JOB_BYTES: usize = 256 * 1024;

/// How long poststop tasks may run after a stop order. Without a limit, one could keep its alloc from ever stopping.
const POSTSTOP_TIMEOUT: Duration = Duration::from_secs(300);

/// Key-value pairs from users, such as `meta` and `env`.
pub type Labels = BTreeMap<Name, String>;

/// One version of one incarnation of a job. It never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobVersion {
    pub job: JobKey,
    pub incarnation: Incarnation,
    pub version: Version,
    #[serde(with = "crate::msgpack::compiled_once")]
    #[cfg_attr(feature = "schema", schemars(with = "JobSpec"))]
    pub spec: JobSpec,
}

/// The `job` block, with every default filled in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct JobSpec {
    pub name: Name,
    pub kind: JobKind,
    pub region: Name,
    /// From 1 to 100. A job of higher priority is planned first.
    pub priority: u8,
    /// Name patterns, in which `*` matches any text.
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
    /// Stored only so that it can be read back. In Nomad it asks for an atomic plan, and in orch every plan is atomic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub all_at_once: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub periodic: Option<Periodic>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameterized: Option<Parameterized>,
    /// Set for a child of a periodic or parameterized job. Absent for a job that a user submitted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Option<Origin>,
    /// The jobs that each version waits for before it starts. Nomad has no such block.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependencies: Vec<Dependency>,
    /// The format level that a process must support to understand all of this job. The job is not placed on a node
    /// below that level. Absent means level 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: FormatLevel,
    pub groups: Vec<Group>,
}

impl JobSpec {
    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.name == name)
    }

    /// The format level that the job's settings need. When you add a field or variant at a new format level, check for
    /// it here. Sealing the job's credentials can raise it further.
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

/// The job's `type`.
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
    /// Whether a task that exits with 0 has finished, and is not restarted.
    pub fn runs_to_completion(self) -> bool {
        matches!(self, Self::Batch | Self::Sysbatch)
    }

    /// Whether each group runs once on every suitable node, instead of having a count.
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

/// The `group` block: tasks that are placed together, as one alloc.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Group {
    pub name: Name,
    /// How many allocs to run. For a job that runs on every node, it is 1 or 0.
    pub count: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaling: Option<Scaling>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
    /// The default for the group's tasks. Each task holds its own effective policy.
    pub restart: RestartPolicy,
    /// Absent for a job that runs on every node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reschedule: Option<ReschedulePolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spreads: Vec<Spread>,
    /// The `update` block, merged with the job's. Absent for a batch job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Option<UpdateStrategy>,
    /// Present only for a service job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub migrate: Option<MigrateStrategy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disconnect: Disconnect,
    /// The size of the `ephemeral_disk`.
    pub disk_mb: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_policy: DiskPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Network,
    /// The ports of the group and of its tasks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<Port>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: Vec<Volume>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    /// How long an alloc of a batch job may run, from the start of its first task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_run_duration: Option<Duration>,
    /// How long a stop waits before it stops any task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shutdown_delay: Duration,
    pub tasks: Vec<Task>,
}

impl Group {
    pub const MAX_COUNT: u32 = 1_000_000;

    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| task.name == name)
    }

    /// What one alloc reserves: the most that its tasks need at any one time. A prestart or poststop task that is not a
    /// sidecar never runs together with the main tasks, so it shares their resources.
    pub fn resources(&self) -> Resources {
        let mut prestart = Resources::default();
        let mut main = Resources::default();
        let mut poststop = Resources::default();
        for task in &self.tasks {
            let needed = task.resources();
            match task.lifecycle {
                Some(Lifecycle { sidecar: true, .. }) => {
                    prestart = prestart + needed;
                    main = main + needed;
                }
                Some(Lifecycle { hook: LifecycleHook::Prestart, .. }) => prestart = prestart + needed,
                Some(Lifecycle { hook: LifecycleHook::Poststart, .. }) | None => main = main + needed,
                Some(Lifecycle { hook: LifecycleHook::Poststop, .. }) => poststop = poststop + needed,
            }
        }
        Resources { disk_mb: self.disk_mb, ..prestart.max_each(main).max_each(poststop) }
    }

    /// How many whole cores one alloc reserves. Its tasks get them in the order in which they are listed.
    pub fn cores(&self) -> usize {
        self.tasks.iter().map(|task| usize::from(task.cores)).sum()
    }

    /// The `update` block, unless it turns deployments off with `max_parallel = 0`.
    pub fn rollout(&self) -> Option<&UpdateStrategy> {
        self.update.as_ref().filter(|update| update.max_parallel > 0)
    }

    /// The longest that stopping an alloc can take, if its tasks stop one after another and each uses all of its time.
    pub fn max_stop_duration(&self) -> Duration {
        self.poststop_deadline().saturating_add(time_to_stop(self.tasks.iter().filter(|task| task.is_poststop())))
    }

    /// How long after an alloc's stop order any poststop tasks that still run are stopped too.
    pub fn poststop_deadline(&self) -> Duration {
        let poststop_timeout = if self.tasks.iter().any(Task::is_poststop) { POSTSTOP_TIMEOUT } else { Duration::ZERO };
        let other_tasks = self.tasks.iter().filter(|task| !task.is_poststop());
        self.shutdown_delay.saturating_add(time_to_stop(other_tasks)).saturating_add(poststop_timeout)
    }

    /// The group's own services and then its tasks'. A task's service comes with that task's position in `tasks`.
    pub fn all_services(&self) -> impl Iterator<Item = (Option<usize>, &Service)> {
        let tasks = self.tasks.iter().enumerate();
        let of_tasks =
            tasks.flat_map(|(position, task)| task.services.iter().map(move |service| (Some(position), service)));
        self.services.iter().map(|service| (None, service)).chain(of_tasks)
    }
}

/// The longest that `tasks` can take to stop, one after another.
fn time_to_stop<'a>(tasks: impl Iterator<Item = &'a Task>) -> Duration {
    let per_task = tasks.map(|task| task.shutdown_delay.saturating_add(task.kill_timeout));
    per_task.fold(Duration::ZERO, Duration::saturating_add)
}

/// The `ui` block, which is stored for clients to show.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Ui {
    pub description: String,
    /// Each link is a label and a URL.
    pub links: Vec<(String, String)>,
}

/// The `task` block.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Task {
    pub name: Name,
    pub driver: Driver,
    /// The user that the task runs as. If absent, the driver chooses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<Name>,
    /// Environment variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    /// The CPU that the task reserves. It is 0 for a task that reserves `cores`.
    pub cpu_mhz: u64,
    /// How many whole cores the task reserves for itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cores: u16,
    /// The memory that the task reserves.
    pub memory_mb: u64,
    /// The task's memory limit, if that is above what it reserves.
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
    /// The signal that stops the task, such as `SIGTERM`. If absent, the driver's default is used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kill_signal: Option<Name>,
    /// How long after the kill signal the task is killed.
    pub kill_timeout: Duration,
    /// How long a stop waits before it signals this task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shutdown_delay: Duration,
    pub logs: Logs,
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: Vec<TaskAction>,
    /// Whether the group's other tasks are stopped when this one ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leader: bool,
    /// The file in the task's `local` directory that gets a dispatch's payload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload_file: Option<Name>,
    /// Absent for a main task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifecycle: Option<Lifecycle>,
}

impl Task {
    pub fn is_poststop(&self) -> bool {
        self.lifecycle.is_some_and(|lifecycle| lifecycle.hook == LifecycleHook::Poststop)
    }

    pub fn resources(&self) -> Resources {
        Resources { cpu_mhz: self.cpu_mhz, memory_mb: self.memory_mb, disk_mb: 0 }
    }
}

/// The `logs` block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Logs {
    /// How many rotated files are kept for each stream.
    pub max_files: u32,
    /// The size at which a file is rotated.
    pub max_file_mb: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disabled: bool,
}

/// The `action` block: a named command that users can run inside a task.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TaskAction {
    pub name: Name,
    pub command: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
}

/// The `lifecycle` block: when a task runs, relative to the group's main tasks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Lifecycle {
    pub hook: LifecycleHook,
    /// Whether the task keeps running for as long as the main tasks do.
    pub sidecar: bool,
}

/// When a task with a `lifecycle` block starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum LifecycleHook {
    Prestart,
    Poststart,
    Poststop,
}
