//! From a task to what its keeper needs: directories, environment, limits and, for `exec`, a sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use orch_keeper as keeper;
use orch_keeper::{Bind, Launch, Limit, Sandbox, User, Wording};
use orch_model::Name;
use orch_model::job::{
    self, CAPABILITIES, Dns, Exec, Privilege, Propagation, RawExec, VolumeMount, effective_capabilities,
};
use orch_model::node::{ISOLATED_CGROUP, NodeInfo};
use orch_node_core::environment::{self, Environment, HostView, Variables};
use orch_node_core::{Kill, Start, StartFailure, TaskDirs};

use super::keepers::{keeper_id, keeper_kill, start_failure};
use crate::HostVolume;
use crate::host::directories::{self, Directories};
use crate::host::memory::{EngineMounts, Storage};
use crate::host::network::{Networks, resolver};
use crate::host::task_layout::fill_known_path;
use crate::host::{payload, privacy};

pub const MIB: u64 = 1 << 20;
/// What an `exec` task sees of the host, read-only, where the host has it.
const SYSTEM_DIRECTORIES: [&str; 9] =
    ["/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr", "/run/resolvconf", "/run/systemd/resolve"];
pub const SANDBOX_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const SANDBOX_USER: &str = "nobody";

/// Its methods block on the disk.
pub struct TaskHost {
    pub info: Arc<NodeInfo>,
    pub networks: Networks,
    pub(super) directories: Directories,
    volumes: BTreeMap<Name, HostVolume>,
    pub(super) inherited: Variables,
    pub(super) secrets: Storage,
    pub(super) engine_mounts: EngineMounts,
}

/// A `volume_mount`, as it comes out on this node.
pub struct Mounted<'a> {
    pub source: &'a Path,
    pub target: PathBuf,
    pub read_only: bool,
    pub asked: &'a VolumeMount,
}

impl TaskHost {
    pub fn new(
        info: Arc<NodeInfo>,
        directories: Directories,
        volumes: BTreeMap<Name, HostVolume>,
        networks: Networks,
        inherited: Variables,
        secrets: Storage,
        engine_mounts: EngineMounts,
    ) -> Self {
        Self { info, networks, directories, volumes, inherited, secrets, engine_mounts }
    }

    pub fn host_view(&self) -> HostView {
        HostView { inherited: self.inherited.clone(), allocs: self.directories.allocs().into() }
    }

    pub fn process(&self, start: &Start) -> Result<Launch, StartFailure> {
        let mut launch = match &start.task().driver {
            job::Driver::RawExec(config) => self.raw_exec(start, config)?,
            job::Driver::Exec(config) => self.exec(start, config)?,
            job::Driver::Docker(_) => return Err(StartFailure::permanent("a container is no process")),
        };
        launch.wording.mask = self.mask_of_variables(start)?;
        launch.network_namespace = self.networks.namespace(start);
        launch.resolver = self.resolver(start)?;
        let task = start.task();
        let memory_mb = task.memory_max_mb.unwrap_or(task.memory_mb);
        Ok(Launch {
            memory_limit_bytes: Some(memory_mb.saturating_mul(MIB)),
            cpus: start.allowed_cores().to_vec(),
            ..launch
        })
    }

    /// The task's own launch, with another command. That sees the task's variables, so it is filled in from those.
    pub fn visit(&self, exec: &orch_node_core::Exec) -> Result<Launch, StartFailure> {
        let launch = self.process(&exec.task)?;
        let mut environment = Environment::of_group(&exec.task);
        environment.variables.clone_from(&launch.env);
        let args = exec.args.iter().map(|arg| environment.fill_known(arg)).collect();
        let wording = Wording { command: Some(exec.command.clone()), ..launch.wording };
        Ok(Launch { command: environment.fill_known(&exec.command), args, logs: None, wording, ..launch })
    }

    fn resolver(&self, start: &Start) -> Result<Option<PathBuf>, StartFailure> {
        let dns = dns(start, &Environment::in_own_root(start))?;
        let Some(text) = resolver::for_task(&dns, start.group().network.mode) else { return Ok(None) };
        self.networks.store_resolver(start, &text).map(Some).map_err(|error| directory_failure(&error))
    }

    fn raw_exec(&self, start: &Start, config: &RawExec) -> Result<Launch, StartFailure> {
        let name = start.task().user.as_deref();
        let user = name.map(User::lookup).transpose().map_err(|failure| start_failure(&failure))?;
        let directories = self.make_directories(start, user.as_ref())?;
        let mut inherited = self.inherited.clone();
        if let Some((user, name)) = user.zip(name) {
            inherited.extend(variables([("HOME", &user.home), ("USER", name)]));
        }
        let environment = self.environment(start, &directories, inherited)?;
        let denied = config.denied_envvars.iter().map(|pattern| fill(&environment, pattern));
        let (denied, base) = (denied.collect::<Result<Vec<_>, _>>()?, base(start, &directories));
        let mut launch = command(base, environment, &config.command, &config.args, config.work_dir.as_deref())?;
        launch.env.retain(|name, _| !denied.iter().any(|pattern| environment::matches(pattern, name)));
        Ok(Launch { user: name.map(str::to_owned), oom_score_adj: config.oom_score_adj.into(), ..launch })
    }

    fn exec(&self, start: &Start, config: &Exec) -> Result<Launch, StartFailure> {
        let name = start.task().user.as_deref().unwrap_or(SANDBOX_USER);
        let user = User::lookup(name).map_err(|failure| start_failure(&failure))?;
        self.check_consents(config.sandbox().privileges((user.uid == 0).then_some("root")))?;
        let directories = self.make_directories(start, Some(&user))?;
        let own = variables([("PATH", SANDBOX_PATH), ("HOME", &user.home), ("USER", name), ("TMPDIR", "/tmp")]);
        let environment = self.environment(start, &TaskDirs::as_mounted(), own)?;

        let bind = |source: &Path, target: &Path, read_only| Bind {
            source: source.into(),
            target: target.into(),
            read_only,
            follows_host: false,
        };
        let mut binds = vec![bind(&directories.shared, &TaskDirs::as_mounted().shared, false)];
        for Mounted { source, target, read_only, asked } in self.mounted(start, &environment)? {
            binds.push(Bind {
                follows_host: asked.propagation != Propagation::Private,
                ..bind(source, &target, read_only)
            });
        }
        let bounding = effective_capabilities(&config.cap_add, &config.cap_drop);
        let is_added = |name: &str| config.cap_add.iter().any(|added| added == name || added == "all");
        let sandbox = Sandbox {
            system: SYSTEM_DIRECTORIES.into_iter().map(PathBuf::from).filter(|directory| directory.exists()).collect(),
            binds,
            cgroup: ISOLATED_CGROUP.into(),
            host_pid: config.host_pid,
            host_ipc: config.host_ipc,
            bounding_capabilities: capability_bits(|name| bounding.contains(name)),
            // A task that listens on port 80 under Nomad does so here too, unless it drops the capability.
            capabilities: capability_bits(|name| is_added(name) || name == "net_bind_service"),
        };
        let base = base(start, &directories);
        let launch = command(base, environment, &config.command, &config.args, config.work_dir.as_deref())?;
        Ok(Launch { user: Some(name.into()), sandbox: Some(sandbox), cpu_shares: Some(start.cpu_mhz()), ..launch })
    }

    /// The scheduler has checked the driver and the consents, but the agent may have been restarted without them.
    pub fn make_directories(&self, start: &Start, user: Option<&User>) -> Result<TaskDirs, StartFailure> {
        let (task, driver) = (start.task(), start.task().driver.name());
        if !start.node().drivers.contains(driver) {
            return Err(StartFailure::permanent(&format!("this node no longer offers the {driver} driver")));
        }
        self.check_consents(task.privileges())?;
        let root = self.directories.of_alloc(start.attempt.alloc);
        let directories = TaskDirs::new(root.clone(), &task.name)
            .ok_or_else(|| StartFailure::permanent("the task's name cannot be the name of a directory"))?;
        let made = directories::create_task_dirs(&directories, user)
            .and_then(|()| privacy::admit_only(&root, users_on_host(start)));
        let made = made.and_then(|()| self.shelter_secrets(start, &directories, user));
        made.map_err(|error| directory_failure(&error))?;
        let payload = start.job().spec.dispatch().map(|dispatch| &dispatch.payload.0).filter(|bytes| !bytes.is_empty());
        if let Some((file, bytes)) = task.payload_file.as_ref().zip(payload) {
            payload::deliver(&directories.task, file, bytes, user)
                .map_err(|error| StartFailure::passing(&format!("could not write the dispatch payload: {error}")))?;
        }
        Ok(directories)
    }

    pub fn check_consents(&self, needed: BTreeSet<Privilege>) -> Result<(), StartFailure> {
        match needed.into_iter().find(|consent| !self.info.allows(consent)) {
            Some(missing) => {
                Err(StartFailure::permanent(&format!("the task needs a node started with --allow {missing}")))
            }
            None => Ok(()),
        }
    }

    pub fn mounted<'a>(
        &'a self,
        start: &'a Start,
        environment: &Environment,
    ) -> Result<Vec<Mounted<'a>>, StartFailure> {
        let resolve = |asked: &'a VolumeMount| {
            let volume = start.group().volumes.iter().find(|volume| volume.name == asked.volume);
            let offered = volume.and_then(|volume| Some((volume, self.volumes.get(&volume.source)?)));
            let missing = || StartFailure::permanent(&format!("this node no longer has the volume {:?}", asked.volume));
            let (volume, host) = offered.ok_or_else(missing)?;
            let target = Path::new("/").join(fill_known_path(environment, &asked.destination)?);
            Ok(Mounted {
                source: &host.path,
                target,
                read_only: asked.read_only || volume.read_only || host.read_only,
                asked,
            })
        };
        start.task().volume_mounts.iter().map(resolve).collect()
    }
}

/// What is the same for every driver.
pub fn base(start: &Start, directories: &TaskDirs) -> Launch {
    let task = start.task();
    let logs = (!task.logs.disabled).then(|| keeper::Logs {
        dir: directories.logs.clone(),
        stem: task.name.to_string(),
        max_files: task.logs.max_files,
        max_file_bytes: u64::from(task.logs.max_file_mb) * MIB,
    });
    let launch = Launch::new(keeper_id(&start.attempt), start.epoch().to_string(), "", directories.task.clone());
    Launch { logs, kill: keeper_kill(&Kill::of(task)), ..launch }
}

fn command(
    base: Launch,
    environment: Environment,
    command: &str,
    args: &[String],
    work_dir: Option<&str>,
) -> Result<Launch, StartFailure> {
    Ok(Launch {
        command: fill_path(&environment, command)?,
        args: args.iter().map(|arg| fill(&environment, arg)).collect::<Result<_, _>>()?,
        work_dir: work_dir.map(|path| fill_path(&environment, path)).transpose()?.map(PathBuf::from),
        env: environment.variables,
        wording: Wording { command: Some(command.into()), work_dir: work_dir.map(Into::into), ..Wording::default() },
        ..base
    })
}

pub fn fill(environment: &Environment, text: &str) -> Result<String, StartFailure> {
    environment.fill_setting(text).map_err(|error| StartFailure::permanent(&error.to_string()))
}

pub fn fill_path(environment: &Environment, text: &str) -> Result<String, StartFailure> {
    environment.as_path(text, fill(environment, text)?).map_err(|error| StartFailure::permanent(&error.to_string()))
}

/// The users of the group's tasks that reach their directories by the host's paths. One that is unknown fails its own task.
fn users_on_host(start: &Start) -> Vec<(u32, u32)> {
    let on_host = start.group().tasks.iter().filter(|task| matches!(task.driver, job::Driver::RawExec(_)));
    on_host.filter_map(|task| User::lookup(task.user.as_deref()?).ok()).map(|user| (user.uid, user.gid)).collect()
}

/// The group's `dns`, filled in.
pub fn dns(start: &Start, environment: &Environment) -> Result<Dns, StartFailure> {
    let word = |text: &String| match fill(environment, text)? {
        word if word.is_empty() || word.contains(char::is_whitespace) => {
            Err(StartFailure::permanent(&format!("{text:?} in dns does not come out as one word")))
        }
        word => Ok(word),
    };
    let words = |texts: &[String]| texts.iter().map(word).collect::<Result<_, _>>();
    let Dns { servers, searches, options } = &start.group().network.dns;
    Ok(Dns { servers: words(servers)?, searches: words(searches)?, options: words(options)? })
}

fn variables<const N: usize>(pairs: [(&str, &str); N]) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn capability_bits(has: impl Fn(&str) -> bool) -> u64 {
    CAPABILITIES.split(' ').enumerate().filter(|(_, name)| has(name)).map(|(number, _)| 1 << number).sum()
}

pub fn set_mode(directory: &Path, mode: u32) -> Result<(), StartFailure> {
    directories::set_mode(directory, mode).map_err(|error| directory_failure(&error))
}

pub fn directory_failure(error: &io::Error) -> StartFailure {
    let limit = Limit::of(error).map(|limit| format!("; {}", limit.advice())).unwrap_or_default();
    StartFailure::passing(&format!("could not create the task's directories: {error}{limit}"))
}
