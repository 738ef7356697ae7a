//! From fork to exec: turning a child of the keeper into the task's main process.

use std::convert::Infallible;
use std::ffi::CString;
use std::io::{ErrorKind, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::process::{Gid, Pid, Uid};
use rustix::thread::LinkNameSpaceType;

use super::exec::Namespaces;
use super::{command, sandbox};
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::sys::{self, Forked, SingleThreaded};
use crate::{Failure, Launch, User, name};

/// Everything that the child needs between fork and exec, worked out before the fork.
pub struct ChildSetup<'a> {
    launch: &'a Launch,
    args: Vec<CString>,
    env: Vec<CString>,
    user: Option<User>,
    /// The keeper's pid. It is `None` if the task gets a PID namespace, from which the keeper is not visible.
    keeper: Option<Pid>,
    /// The namespaces of an existing sandbox, which the child joins in place of building one.
    namespaces: Option<Namespaces>,
    /// The child's standard input, if it has any. A terminal becomes its controlling terminal.
    stdin: Option<OwnedFd>,
}

fn c_string(what: &str, text: impl Into<Vec<u8>>) -> Result<CString, Failure> {
    CString::new(text).map_err(|_| Failure::new(format_args!("{what} holds a NUL character")))
}

impl<'a> ChildSetup<'a> {
    /// `mark` names the attempt. It goes into the task's environment, so that its processes can be recognised.
    pub fn new(launch: &'a Launch, mark: &str) -> Result<Self, Failure> {
        let args = launch.args.iter().map(|arg| c_string("an argument", arg.as_str())).collect::<Result<_, _>>()?;

        let reserved = [name::TASK_VARIABLE, name::KEEPER_VARIABLE];
        let env = launch.env.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let env = env.filter(|(key, _)| !reserved.contains(key)).chain([(name::TASK_VARIABLE, mark)]);
        let env = env.map(|(key, value)| c_string(&format!("the variable {key:?}"), format!("{key}={value}")));

        let user = launch.user.as_deref().map(User::lookup).transpose()?;
        let user = user.filter(|user| user.uid != rustix::process::geteuid().as_raw());
        let env = env.collect::<Result<_, _>>()?;
        let keeper = launch.sandbox.as_ref().is_none_or(|sandbox| sandbox.host_pid).then(rustix::process::getpid);
        Ok(Self { launch, args, env, user, keeper, namespaces: None, stdin: None })
    }

    pub fn in_namespaces(self, namespaces: Option<Namespaces>) -> Self {
        Self { namespaces, ..self }
    }

    pub fn with_stdin(self, stdin: Option<OwnedFd>) -> Self {
        Self { stdin, ..self }
    }

    /// Returns once the program has replaced the child. After a failure the child may still have to be reaped.
    pub fn spawn(
        self,
        single_thread: SingleThreaded,
        cgroup: &Cgroup,
        output: Option<[PipeWriter; 2]>,
    ) -> Result<Pid, Failure> {
        if self.keeper.is_none() {
            match &self.namespaces {
                Some(namespaces) => namespaces.enter_pid_namespace()?,
                None => sandbox::begin_pid_namespace(single_thread, cgroup)?,
            }
        }
        // The child writes its failure to this pipe. A successful `exec` closes the pipe with nothing written.
        let (mut failure_reader, mut failure_writer) = std::io::pipe().or_could_not("make a pipe")?;
        let unified = cgroup.open_unified().or_could_not("open the task's cgroup")?;
        // Seccomp filters often refuse `clone3`. If it failed for any other reason, the plain fork fails too and
        // reports that.
        let forked_into_cgroup = unified.and_then(|unified| single_thread.fork_into(unified.as_fd()).ok());
        let in_unified = forked_into_cgroup.is_some();
        let Forked::Parent { child } =
            forked_into_cgroup.map_or_else(|| single_thread.fork(), Ok).or_could_not("fork the task")?
        else {
            let joined = cgroup.join(in_unified).or_could_not("join the task's cgroup");
            let Err(failure) = joined.and_then(|()| self.set_up_and_exec(single_thread, output));
            let _ = serde_json::to_vec(&failure).map(|bytes| failure_writer.write_all(&bytes));
            sys::exit_now(127)
        };
        drop(failure_writer);
        let mut failure_json = Vec::new();
        failure_reader.read_to_end(&mut failure_json).or_could_not("learn whether the task started")?;
        serde_json::from_slice(&failure_json).map_or(Ok(child), Err)
    }

    /// Runs in the child, and ends in `exec`. It returns only on failure.
    fn set_up_and_exec(
        &self,
        single_thread: SingleThreaded,
        output: Option<[PipeWriter; 2]>,
    ) -> Result<Infallible, Failure> {
        let Launch { task_dir, work_dir, oom_score_adj, .. } = self.launch;
        rustix::process::setsid().or_could_not("give the task a session")?;
        match std::fs::write("/proc/self/oom_score_adj", oom_score_adj.to_string()) {
            // An unprivileged agent may have a score above zero that it cannot lower. Its tasks then inherit that
            // score.
            Err(error) if *oom_score_adj == 0 && error.kind() == ErrorKind::PermissionDenied => {}
            other => other.or_could_not(format_args!("set oom_score_adj to {oom_score_adj}"))?,
        }
        if let Some(stdin) = &self.stdin {
            rustix::stdio::dup2_stdin(stdin).or_could_not("connect standard input")?;
            if rustix::termios::isatty(stdin) {
                rustix::process::ioctl_tiocsctty(stdin).or_could_not("take the terminal")?;
            }
        }
        if let Some([stdout, stderr]) = &output {
            rustix::stdio::dup2_stdout(stdout).or_could_not("connect standard output")?;
            rustix::stdio::dup2_stderr(stderr).or_could_not("connect standard error")?;
        }
        self.set_cpus_and_network()?;
        let resolver = self.launch.resolver.as_deref();
        match (&self.namespaces, &self.launch.sandbox) {
            (Some(namespaces), _) => namespaces.enter_other_namespaces()?,
            (None, Some(sandbox)) => sandbox::enter(single_thread, sandbox, task_dir, resolver)?,
            (None, None) => resolver.map_or(Ok(()), |file| super::resolver::mount_on_host_file(single_thread, file))?,
        }
        let task_dir = if self.launch.sandbox.is_some() { Path::new("/") } else { task_dir };
        let program = c_string("the command", command::find(self.launch, task_dir)?.into_os_string().into_vec())?;
        std::env::set_current_dir(task_dir).or_could_not(format_args!("enter {}", task_dir.display()))?;
        let change_user = || {
            let name = self.launch.user.as_deref().unwrap_or_default();
            let pipes = || output.iter().flatten().map(AsFd::as_fd).chain(self.stdin.iter().map(AsFd::as_fd));
            let changed = self.user.iter().try_for_each(|user| become_user(user, pipes()));
            changed.or_could_not(format_args!("run as user {name:?}"))
        };
        match &self.launch.sandbox {
            Some(sandbox) => sandbox::drop_privileges(sandbox, change_user)?,
            None => change_user()?,
        }
        if let Some(dir) = work_dir {
            let dir_as_written = self.launch.redaction.work_dir.as_ref().map_or(dir.as_path(), Path::new);
            std::env::set_current_dir(dir).or_could_not(format_args!("enter {}", dir_as_written.display()))?;
        }

        // A change of user clears the parent-death signal, so the signal is set afterwards.
        tie_to_keeper(self.keeper)?;
        single_thread.unblock_all_signals();
        let error = sys::exec(&program, &[std::slice::from_ref(&program), &self.args].concat(), &self.env);
        let what = if error.kind() == ErrorKind::NotFound { "find the interpreter of" } else { "run" };
        Err(Failure::io(format_args!("{what} {:?}", self.launch.command_as_written()), &error))
    }

    fn set_cpus_and_network(&self) -> Result<(), Failure> {
        if !self.launch.cpus.is_empty() {
            let cpus = crate::process::cpu_set(&self.launch.cpus);
            rustix::thread::sched_setaffinity(None, &cpus).or_could_not("move the task to its cores")?;
        }
        if let Some(path) = &self.launch.network_namespace {
            let namespace = std::fs::File::open(path).or_could_not("open the alloc's network")?;
            let joined = rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network));
            joined.or_could_not("join the alloc's network")?;
        }
        Ok(())
    }
}

/// Makes the kernel kill the calling process when its keeper dies. `keeper` is the keeper's pid, or `None` in a PID
/// namespace from which the keeper is not visible.
pub fn tie_to_keeper(keeper: Option<Pid>) -> Result<(), Failure> {
    let death = Some(rustix::process::Signal::KILL);
    rustix::process::set_parent_process_death_signal(death).or_could_not("tie the task to its keeper")?;
    if rustix::process::getppid() == keeper { Ok(()) } else { Err(Failure::new("the keeper has died")) }
}

/// Switches to `user`. The pipes are given to the user too, or the task could not open `/dev/stdout`.
fn become_user<'a>(user: &User, pipes: impl Iterator<Item = BorrowedFd<'a>>) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    for pipe in pipes {
        rustix::fs::fchown(pipe, Some(uid), Some(gid))?;
    }
    rustix::thread::set_thread_groups(&user.groups.iter().map(|&gid| Gid::from_raw(gid)).collect::<Vec<_>>())?;
    rustix::thread::set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_thread_res_uid(uid, uid, uid)
}
