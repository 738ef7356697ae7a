//! What the host provides to a task of any driver: directories, environment, volumes, DNS and storage for secrets.
//!
//! Where that differs between drivers, it follows from the [`Isolation`] that the driver declares.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use orch_keeper::{Limit, Mask, User};
use orch_model::Name;
use orch_model::job::{Dns, Isolation, Privilege, SandboxOptions, Task, VolumeMount};
use orch_model::node::NodeInfo;
use orch_node_core::environment::{Environment, HostView, Variables};
use orch_node_core::{AttemptSpec, StartFailure, TaskDirs};

use super::keepers::start_failure;
use crate::host::confined::Owner;
use crate::host::directories::{self, Directories};
use crate::host::memory::{self, EngineMounts, SecretsStorage};
use crate::host::network::{Networks, resolver};
use crate::host::prestart_record::PrestartRecord;
use crate::host::task_layout::{TaskLayout, fill_known_path};
use crate::host::{masking, payload, privacy};
use crate::{Config, Error, HostVolume};

pub const MIB: u64 = 1 << 20;

/// The node's settings and directories, from which drivers and hooks prepare a task. Its methods block on the disk.
pub struct TaskHost {
    /// The node's capacity, attributes and allowed privileges. It lists no drivers.
    pub(super) info: NodeInfo,
    pub(super) networks: Networks,
    pub(super) directories: Directories,
    pub(super) engine_mounts: EngineMounts,
    volumes: BTreeMap<Name, HostVolume>,
    /// The agent's environment variables that tasks with no isolation inherit.
    inherited: Variables,
    secrets: SecretsStorage,
}

/// A task's `volume_mount`, resolved against this node's host volumes.
pub struct ResolvedMount<'a> {
    pub source: &'a Path,
    pub target: PathBuf,
    /// True if the mount, the group's volume or the host volume is read-only.
    pub read_only: bool,
    pub spec: &'a VolumeMount,
}

impl TaskHost {
    pub(super) fn new(
        config: &Config,
        info: NodeInfo,
        directories: Directories,
        networks: Networks,
        inherited: Variables,
    ) -> Result<Self, Error> {
        let secrets = SecretsStorage::choose(config.secrets_mb).map_err(|reason| Error::Config(reason.into()))?;
        let mut volumes = config.host_volumes.clone();
        for volume in volumes.values_mut() {
            volume.path = volume.path.canonicalize().map_err(Error::file("find the host volume", &volume.path))?;
        }
        let engine_mounts = EngineMounts::new(&config.docker_socket);
        Ok(Self { info, networks, directories, engine_mounts, volumes, inherited, secrets })
    }

    pub fn host_view(&self) -> HostView {
        HostView { inherited: self.inherited.clone(), allocs: self.directories.allocs().into() }
    }

    pub(super) fn inherited_variables(&self) -> &Variables {
        &self.inherited
    }

    /// Creates the task's directories, and returns where its artifacts and templates go.
    pub fn layout(&self, attempt_spec: &AttemptSpec) -> Result<TaskLayout, StartFailure> {
        let task = attempt_spec.task();
        let isolation = task.driver.isolation();
        let user = user_on_host(task)?;
        let directories = self.create_directories(attempt_spec, user.as_ref())?;
        let has_own_root = isolation.has_own_root();
        Ok(TaskLayout {
            attempt_spec: attempt_spec.clone(),
            root: self.directories.of_alloc(attempt_spec.attempt.alloc),
            staging_dir: self.staging_dir(attempt_spec),
            owner: user.map(|user| (user.uid, user.gid)).or_else(|| numeric_owner(task)),
            // Under Nomad, an `exec` task has capabilities that let it change files that it does not own. orch does not
            // grant those, so it makes the task the owner of its artifacts instead.
            always_chown_artifacts: isolation == Isolation::Sandbox,
            has_own_root,
            visible_dirs: if has_own_root { TaskDirs::as_mounted() } else { directories },
            inherited: if has_own_root { Variables::new() } else { self.inherited.clone() },
        })
    }

    fn staging_dir(&self, attempt_spec: &AttemptSpec) -> PathBuf {
        self.directories.staging_dir(attempt_spec.attempt.alloc, &attempt_spec.attempt.task)
    }

    /// Creates what is missing of the task's directories, and writes its dispatch payload.
    ///
    /// Every start passes through here, so this also checks that the node offers the task's driver and privileges. The
    /// scheduler has checked both, but the agent may have been restarted with other flags since.
    pub(super) fn create_directories(
        &self,
        attempt_spec: &AttemptSpec,
        user: Option<&User>,
    ) -> Result<TaskDirs, StartFailure> {
        let task = attempt_spec.task();
        let driver = task.driver.name();
        if !attempt_spec.node().drivers.contains(driver) {
            return Err(StartFailure::permanent(&format!("this node no longer offers the {driver} driver")));
        }
        self.check_privileges(task.privileges())?;

        let root = self.directories.of_alloc(attempt_spec.attempt.alloc);
        let directories = TaskDirs::new(root.clone(), &task.name)
            .ok_or_else(|| StartFailure::permanent("the task's name cannot be the name of a directory"))?;
        directories::create_task_dirs(&directories, user)
            .and_then(|()| privacy::admit_only(&root, unisolated_users(attempt_spec)))
            .and_then(|()| self.mount_secrets(attempt_spec, &directories, user))
            .map_err(|error| directory_failure(&error))?;

        let payload =
            attempt_spec.job().spec.dispatch().map(|dispatch| &dispatch.payload.0).filter(|bytes| !bytes.is_empty());
        if let Some((file, bytes)) = task.payload_file.as_ref().zip(payload) {
            payload::deliver(&directories.task, file, bytes, user)
                .map_err(|error| StartFailure::transient(&format!("could not write the dispatch payload: {error}")))?;
        }
        Ok(directories)
    }

    /// Mounts a tmpfs on the task's `secrets` directory, if the node keeps secrets in memory. A task whose files have
    /// already been written to disk keeps them there.
    fn mount_secrets(&self, attempt_spec: &AttemptSpec, directories: &TaskDirs, user: Option<&User>) -> io::Result<()> {
        let task = attempt_spec.task();
        let staging_dir = self.staging_dir(attempt_spec);
        if PrestartRecord::is_on_disk(&staging_dir) {
            return Ok(());
        }
        if !task.templates.is_empty() || !task.artifacts.is_empty() {
            self.secrets.mount_if_wanted(None, |_| PrestartRecord::keep_in_memory(&staging_dir))?;
        }
        let engine = (task.driver.isolation() == Isolation::Image).then_some(&self.engine_mounts);
        let owner = user.map(|user| (user.uid, user.gid));
        self.secrets.mount_if_wanted(engine, |size_mb| memory::mount(&directories.secrets, Some(size_mb), owner))
    }

    pub(super) fn check_privileges(&self, needed: BTreeSet<Privilege>) -> Result<(), StartFailure> {
        match needed.into_iter().find(|privilege| !self.info.allows(privilege)) {
            Some(missing) => {
                Err(StartFailure::permanent(&format!("the task needs a node started with --allow {missing}")))
            }
            None => Ok(()),
        }
    }

    /// The environment of a process in the task: `base`, then the job's variables, then those of its templates.
    ///
    /// `directories` has the paths of the task's directories as the task sees them.
    pub(super) fn environment<'a>(
        &self,
        attempt_spec: &'a AttemptSpec,
        directories: &TaskDirs,
        base: Variables,
    ) -> Result<Environment<'a>, StartFailure> {
        let mut environment = Environment::new(attempt_spec, attempt_spec.node(), directories, base);
        if attempt_spec.task().templates.iter().any(|template| template.env) {
            let record = PrestartRecord::load(&self.staging_dir(attempt_spec))?;
            environment.variables.extend(record.templates.into_iter().flat_map(|rendered| rendered.variables));
        }
        Ok(environment)
    }

    pub(super) fn volume_mounts<'a>(
        &'a self,
        attempt_spec: &'a AttemptSpec,
        environment: &Environment,
    ) -> Result<Vec<ResolvedMount<'a>>, StartFailure> {
        let mut resolved = Vec::new();
        for spec in &attempt_spec.task().volume_mounts {
            let missing = || StartFailure::permanent(&format!("this node no longer has the volume {:?}", spec.volume));
            let volume =
                attempt_spec.group().volumes.iter().find(|volume| volume.name == spec.volume).ok_or_else(missing)?;
            let host_volume = self.volumes.get(&volume.source).ok_or_else(missing)?;
            resolved.push(ResolvedMount {
                source: &host_volume.path,
                target: Path::new("/").join(fill_known_path(environment, &spec.destination)?),
                read_only: spec.read_only || volume.read_only || host_volume.read_only,
                spec,
            });
        }
        Ok(resolved)
    }

    /// Writes the task's own `resolv.conf` and returns its path. `None` means that the host's file will do.
    pub(super) fn resolver_file(&self, attempt_spec: &AttemptSpec) -> Result<Option<PathBuf>, StartFailure> {
        let dns = fill_dns(attempt_spec, &Environment::in_own_root(attempt_spec))?;
        let Some(text) = resolver::for_task(&dns, attempt_spec.group().network.mode) else { return Ok(None) };
        self.networks.store_resolver(attempt_spec, &text).map(Some).map_err(|error| directory_failure(&error))
    }

    /// A mask for the values that can be interpolated into the task's settings and are not part of its job: the
    /// variables of its templates, and those that it inherits from the agent.
    pub(super) fn mask_of_variables(&self, attempt_spec: &AttemptSpec) -> Result<Mask, StartFailure> {
        let task = attempt_spec.task();
        let inherited = if task.driver.isolation().has_own_root() { &Variables::new() } else { &self.inherited };
        masking::of_variables(task, &self.staging_dir(attempt_spec), inherited)
    }

    /// A mask for all of the task's secrets: its variables, and the values that its templates have read.
    pub fn mask(&self, attempt_spec: &AttemptSpec) -> Result<Mask, StartFailure> {
        masking::with_readings(self.mask_of_variables(attempt_spec)?, &self.staging_dir(attempt_spec))
    }
}

/// The name of the host's user that the task runs as. `None` if it runs as the agent, or as a user of its image.
pub fn user_name(task: &Task) -> Option<&str> {
    match task.driver.isolation() {
        Isolation::None => task.user.as_deref(),
        Isolation::Sandbox => Some(task.user.as_deref().unwrap_or(SandboxOptions::DEFAULT_USER)),
        Isolation::Image => None,
    }
}

/// Looks up the [`user_name`] in the host's user database.
pub fn user_on_host(task: &Task) -> Result<Option<User>, StartFailure> {
    user_name(task).map(User::lookup).transpose().map_err(|failure| start_failure(&failure))
}

/// The owner of a container's files, if its `user` is `UID` or `UID:GID`. A name means something only inside the image,
/// and only an agent that runs as root can change a file's owner.
fn numeric_owner(task: &Task) -> Option<Owner> {
    let user = task.user.as_deref().filter(|_| rustix::process::geteuid().is_root())?;
    let (uid, gid) = user.split_once(':').unwrap_or((user, "0"));
    uid.parse().ok().zip(gid.parse().ok())
}

/// The users of the group's unisolated tasks. Those open their files by the host's paths, so they need access to the
/// alloc's directory. An unknown user is skipped here, and fails only its own task.
fn unisolated_users(attempt_spec: &AttemptSpec) -> Vec<Owner> {
    let unisolated = attempt_spec.group().tasks.iter().filter(|task| !task.driver.isolation().has_own_root());
    unisolated.filter_map(|task| user_on_host(task).ok()?).map(|user| (user.uid, user.gid)).collect()
}

/// Interpolates one of a driver's settings. An unknown `${...}` fails the start.
pub fn fill(environment: &Environment, text: &str) -> Result<String, StartFailure> {
    environment.fill_setting(text).map_err(|error| StartFailure::permanent(&error.to_string()))
}

/// Like [`fill`], for a setting that is a path.
pub fn fill_path(environment: &Environment, text: &str) -> Result<String, StartFailure> {
    environment.as_path(text, fill(environment, text)?).map_err(|error| StartFailure::permanent(&error.to_string()))
}

/// Interpolates the group's `dns` block. Each value must stay one word, or it could add a line to `resolv.conf`.
pub fn fill_dns(attempt_spec: &AttemptSpec, environment: &Environment) -> Result<Dns, StartFailure> {
    let word = |text: &String| match fill(environment, text)? {
        word if word.is_empty() || word.contains(char::is_whitespace) => {
            Err(StartFailure::permanent(&format!("{text:?} in dns does not come out as one word")))
        }
        word => Ok(word),
    };
    let words = |texts: &[String]| texts.iter().map(word).collect::<Result<_, _>>();
    let Dns { servers, searches, options } = &attempt_spec.group().network.dns;
    Ok(Dns { servers: words(servers)?, searches: words(searches)?, options: words(options)? })
}

pub fn directory_failure(error: &io::Error) -> StartFailure {
    let advice = Limit::of(error).map(|limit| format!("; {}", limit.advice())).unwrap_or_default();
    StartFailure::transient(&format!("could not create the task's directories: {error}{advice}"))
}
