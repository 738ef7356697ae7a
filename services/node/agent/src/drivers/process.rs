//! The driver behind every task that is a plain process. A driver's own module only says what to run.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use orch_keeper::{Launch, Redaction, Usage};
use orch_model::job::{Isolation, Labels, Privilege, SandboxOptions, Task};
use orch_node_core::environment::{self, Environment};
use orch_node_core::{Attempt, AttemptSpec, Exec, StartFailure, TaskDirs};
use orch_rpc::exec::ExecCommand;

use super::driver::{Driver, DriverContext, FromTask};
use super::keepers::{AsyncKeepers, base_launch};
use super::session::TERMINAL_TYPE;
use super::task_host::{MIB, fill, fill_path, user_name, user_on_host};
use super::{DriverError, ExecOutcome, ExecStreams, TaskHost, sandbox};

/// What a task runs. Text is given as the job wrote it, and `${...}` in it is interpolated later.
///
/// The process gets a sandbox if its driver declares [`Isolation::Sandbox`]. Otherwise `sandbox` and `host_directories`
/// are ignored.
#[derive(Debug, Default)]
pub struct ProcessSpec {
    pub command: String,
    pub args: Vec<String>,
    /// The settings that are paths and that the driver has put into `args`. As with `command` and `work_dir`, the task
    /// fails if dispatched text puts `..` into one.
    pub paths_in_args: Vec<String>,
    pub work_dir: Option<String>,
    pub oom_score_adj: u16,
    /// Glob patterns for the names of environment variables that the process does not get.
    pub denied_envvars: Vec<String>,
    pub sandbox: SandboxOptions,
    /// Directories of the host that a sandbox shows read-only, beside the system directories such as `/usr`. A driver
    /// lists the ones that it needs, such as a language runtime in `/opt`. They must never come from the job.
    pub host_directories: Vec<PathBuf>,
}

/// Makes a driver that runs, for each task, the process that `describe` derives from the task's config.
///
/// `fingerprint` is as in [`Driver::fingerprint`].
pub fn driver<C: FromTask>(
    context: &DriverContext,
    fingerprint: Option<Labels>,
    describe: impl Fn(&C) -> ProcessSpec + Send + Sync + 'static,
) -> Box<dyn Driver> {
    let launcher =
        Launcher { host: Arc::clone(context.task_host), describe: Box::new(move |task| describe(C::from_task(task))) };
    Box::new(ProcessDriver { keepers: Arc::clone(context.keepers), launcher: Arc::new(launcher), fingerprint })
}

struct ProcessDriver {
    keepers: Arc<AsyncKeepers>,
    launcher: Arc<Launcher>,
    fingerprint: Option<Labels>,
}

#[async_trait]
impl Driver for ProcessDriver {
    fn fingerprint(&self) -> Option<Labels> {
        self.fingerprint.clone()
    }

    async fn start(&self, attempt_spec: AttemptSpec) -> Result<Attempt, StartFailure> {
        let launcher = Arc::clone(&self.launcher);
        self.keepers
            .start(self.keepers.start_pool(), attempt_spec.attempt.clone(), move || launcher.task(&attempt_spec))
            .await
    }

    async fn exec(&self, exec: Exec) -> Result<ExecOutcome, DriverError> {
        let launcher = Arc::clone(&self.launcher);
        self.keepers.exec(exec.timeout, move || launcher.script(&exec)).await
    }

    async fn open_session(&self, task: AttemptSpec, command: ExecCommand) -> Result<ExecStreams, DriverError> {
        let launcher = Arc::clone(&self.launcher);
        self.keepers.open_session(command.terminal, move || launcher.session(&task, command)).await
    }

    async fn usage(&self, task: AttemptSpec) -> Result<Usage, DriverError> {
        self.keepers.usage(task.attempt).await
    }

    async fn set_cores(&self, task: AttemptSpec) -> Result<(), DriverError> {
        self.keepers.set_cores(task).await
    }
}

/// Builds the keepers' requests for one driver. Its methods block on the disk.
struct Launcher {
    host: Arc<TaskHost>,
    describe: Box<dyn Fn(&Task) -> ProcessSpec + Send + Sync>,
}

impl Launcher {
    /// Creates the task's directories, and returns the launch of its main process.
    fn task(&self, attempt_spec: &AttemptSpec) -> Result<Launch, StartFailure> {
        let host = &self.host;
        let task = attempt_spec.task();
        let spec = (self.describe)(task);
        let is_sandboxed = match task.driver.isolation() {
            Isolation::None => false,
            Isolation::Sandbox => true,
            Isolation::Image => return Err(StartFailure::permanent("a driver of processes cannot run an image")),
        };
        let user = user_on_host(task)?;
        // Running a sandboxed task as root needs a privilege. The scheduler sees only the user's name, and any name can
        // map to uid 0 on this host, so the uid is checked here.
        if is_sandboxed && user.as_ref().is_some_and(|user| user.uid == 0) {
            host.check_privileges([Privilege::Privileged].into())?;
        }
        let directories = host.create_directories(attempt_spec, user.as_ref())?;

        let mut variables = if is_sandboxed { sandbox::base_variables() } else { host.inherited_variables().clone() };
        if let Some((user, name)) = user.zip(user_name(task)) {
            variables.extend([("HOME".into(), user.home), ("USER".into(), name.into())]);
        }
        let visible_directories = if is_sandboxed { &TaskDirs::as_mounted() } else { &directories };
        let environment = host.environment(attempt_spec, visible_directories, variables)?;

        let sandbox = is_sandboxed.then(|| sandbox::describe(host, attempt_spec, &spec, &directories, &environment));
        for path in &spec.paths_in_args {
            fill_path(&environment, path)?;
        }
        let denied = fill_each(&environment, &spec.denied_envvars)?;
        let work_dir = spec.work_dir.as_ref().map(|path| fill_path(&environment, path));
        let mut launch = Launch {
            sandbox: sandbox.transpose()?,
            command: fill_path(&environment, &spec.command)?,
            args: fill_each(&environment, &spec.args)?,
            work_dir: work_dir.transpose()?.map(PathBuf::from),
            env: environment.variables,
            user: user_name(task).map(str::to_owned),
            oom_score_adj: spec.oom_score_adj.into(),
            memory_limit_bytes: Some(task.memory_max_mb.unwrap_or(task.memory_mb).saturating_mul(MIB)),
            cpu_shares: is_sandboxed.then(|| attempt_spec.cpu_mhz()),
            cpus: attempt_spec.allowed_cores().to_vec(),
            redaction: Redaction {
                command: Some(spec.command),
                work_dir: spec.work_dir,
                mask: host.mask_of_variables(attempt_spec)?,
            },
            network_namespace: host.networks.namespace(attempt_spec),
            resolver: host.resolver_file(attempt_spec)?,
            ..base_launch(attempt_spec, &directories)
        };
        launch.env.retain(|name, _| !denied.iter().any(|pattern| environment::matches(pattern, name)));
        Ok(launch)
    }

    /// The launch of a script inside the task. Its command line is interpolated from the task's final environment.
    fn script(&self, exec: &Exec) -> Result<Launch, StartFailure> {
        let launch = self.task(&exec.task)?;
        let mut environment = Environment::of_group(&exec.task);
        environment.variables.clone_from(&launch.env);
        Ok(Launch {
            command: environment.fill_known(&exec.command),
            args: exec.args.iter().map(|arg| environment.fill_known(arg)).collect(),
            logs: None,
            redaction: Redaction { command: Some(exec.command.clone()), ..launch.redaction },
            ..launch
        })
    }

    /// The launch of a user's command inside the task.
    fn session(&self, task: &AttemptSpec, command: ExecCommand) -> Result<Launch, StartFailure> {
        let mut launch = self.task(task)?;
        launch.redaction.command = None;
        if command.terminal {
            launch.env.entry("TERM".into()).or_insert_with(|| TERMINAL_TYPE.into());
        }
        Ok(Launch { command: command.program, args: command.args, logs: None, ..launch })
    }
}

fn fill_each(environment: &Environment, texts: &[String]) -> Result<Vec<String>, StartFailure> {
    texts.iter().map(|text| fill(environment, text)).collect()
}
