//! The relay: a keeper's child that stands in for a container.
//!
//! It creates and starts the container, writes its output, passes signals on to it, and exits when the container has
//! exited. To its keeper it is a task like any other, so a container gets the same claim, logs and exit record as a
//! process.

use std::fs::File;
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cgroup::Cgroup;
use crate::engine::{EngineError, Escaped, Frames, container_name};
use crate::error::Context;
use crate::sys::{self, Forked, SignalQueue, SingleThreaded};
use crate::{AttemptId, Container, Failure, Limit, Outcome, Signal, name};

/// The pause before a request to the engine is retried.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// The read timeout on an output stream that was attached again, and that the engine may never close.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(3);
/// How many times a keeper tries to remove its container, before it leaves that to the agent.
const REMOVE_TRIES: usize = 3;
const CHUNK_BYTES: usize = 32 * 1024;

/// How the container ended.
#[derive(Serialize, Deserialize)]
pub struct ContainerExit {
    pub outcome: Outcome,
    pub out_of_memory: bool,
}

/// The keeper's end of a pipe on which the relay writes two lines of JSON: whether the container started, and how it
/// ended.
pub struct RelayReports(BufReader<PipeReader>);

impl RelayReports {
    /// Forks the relay, and returns once the container runs. After a failure the relay may still have to be reaped.
    pub fn spawn(
        single_thread: SingleThreaded,
        id: &AttemptId,
        container: &Container,
        cgroup: &Cgroup,
        output: Option<[PipeWriter; 2]>,
    ) -> Result<(Pid, Self), Failure> {
        let (reports, report_writer) = std::io::pipe().or_could_not("make a pipe")?;
        let keeper = rustix::process::getpid();
        let Forked::Parent { child } = single_thread.fork().or_could_not("fork the container's relay")? else {
            // The pipe moves to descriptor 0, so that every descriptor inherited from the keeper can be closed, above
            // all the locked record.
            let moved = rustix::stdio::dup2_stdin(&report_writer).or_could_not("keep the relay's pipe");
            let started = moved
                .and_then(|()| become_relay(single_thread, keeper, cgroup, output.as_ref()))
                .and_then(|()| Relay::start(id, container));
            report_to_keeper(&started.as_ref().map(drop));
            if let Ok(relay) = started {
                report_to_keeper(&relay.follow());
            }
            sys::exit_now(0)
        };
        drop(report_writer);
        let mut reports = Self(BufReader::with_capacity(512, reports));
        let started = reports.next().unwrap_or_else(|| Err(Failure::new("the container was stopped while it started")));
        started.map(|()| (child, reports))
    }

    fn next<T: for<'a> Deserialize<'a>>(&mut self) -> Option<T> {
        let mut line = String::new();
        self.0.read_line(&mut line).ok()?;
        serde_json::from_str(&line).ok()
    }

    /// Call it once the relay has exited. It returns `None` if the relay was killed before the container ended.
    pub fn container_exit(mut self) -> Option<ContainerExit> {
        self.next()
    }
}

/// Removes the container, and kills it if it has outlived its relay. Call it once the exit is recorded.
pub fn remove(node: &str, id: &AttemptId, container: &Container) {
    for _ in 0..REMOVE_TRIES {
        if container.engine.remove(node, id).is_ok() {
            let _ = std::fs::remove_file(&container.marker);
            return;
        }
        std::thread::sleep(RETRY_PAUSE);
    }
}

/// Writes one line to the keeper, through the pipe on descriptor 0.
fn report_to_keeper(what: &impl Serialize) {
    let line = serde_json::to_string(what).unwrap_or_default() + "\n";
    let _ = rustix::io::write(rustix::stdio::stdin(), line.as_bytes());
}

/// Turns the forked child into the relay: it stops counting as a keeper, joins the task's cgroup, takes over the task's
/// output pipes and closes all else.
fn become_relay(
    single_thread: SingleThreaded,
    keeper: Pid,
    cgroup: &Cgroup,
    output: Option<&[PipeWriter; 2]>,
) -> Result<(), Failure> {
    single_thread.overwrite_variable(name::KEEPER_VARIABLE, name::ENDED);
    rustix::thread::set_name(c"orch-relay").or_could_not("name the relay")?;
    cgroup.join(false).or_could_not("join the task's cgroup")?;
    if let Some([stdout, stderr]) = output {
        rustix::stdio::dup2_stdout(stdout)
            .and_then(|()| rustix::stdio::dup2_stderr(stderr))
            .or_could_not("connect the output")?;
    }
    single_thread.close_inherited().or_could_not("close the keeper's files")?;
    super::child::tie_to_keeper(Some(keeper))
}

struct Relay<'a> {
    container: &'a Container,
    /// `/containers/ID`
    path: String,
    signals: SignalQueue,
    /// Signals that have not been delivered to the engine yet.
    unsent: Vec<i32>,
    output: Option<Stream>,
}

impl<'a> Relay<'a> {
    fn start(id: &AttemptId, container: &'a Container) -> Result<Self, Failure> {
        let forwarded: Vec<_> = (1..32).filter(|&signal| signal != libc::SIGPIPE).collect();
        let signals = SignalQueue::new(&forwarded).or_could_not("take signals")?;
        let create = format!("/containers/create?name={}", container_name(id));
        let created = container.engine.call("POST", &create, Some(&container.spec)).inspect_err(|error| {
            if matches!(error, EngineError::Unreachable(..)) {
                let _ = std::fs::remove_file(&container.marker);
            }
        });
        let created = created.map_err(|error| failure("create", &error))?;
        let path = format!("/containers/{}", Escaped(created["Id"].as_str().unwrap_or_default()));
        let mut relay = Self { container, path, signals, unsent: Vec::new(), output: None };
        // The relay attaches before it starts the container, so that it misses no output.
        relay.attach().and_then(|()| relay.post("start")).map_err(|error| failure("start", &error))?;
        Ok(relay)
    }

    fn post(&self, action: &str) -> Result<UnixStream, EngineError> {
        self.container.engine.open("POST", &format!("{}/{action}", self.path), None)
    }

    fn inspect(&self) -> Result<Option<Value>, EngineError> {
        self.container.engine.find(&format!("{}/json", self.path))
    }

    fn attach(&mut self) -> Result<(), EngineError> {
        let socket = self.post("attach?stream=1&stdout=1&stderr=1")?;
        self.output = Some(Stream { socket, frames: (self.container.spec["Tty"] != true).then(Frames::default) });
        Ok(())
    }

    /// Forwards output and signals until the engine says that the container has ended. While the engine is unreachable,
    /// the container counts as running.
    fn follow(mut self) -> ContainerExit {
        let mut pause = Duration::ZERO;
        loop {
            let is_running = match self.inspect() {
                Ok(None) => return ContainerExit { outcome: Outcome::Unknown, out_of_memory: false },
                Ok(Some(found)) if found["State"]["Running"] == false => {
                    // The engine closes the stream after the last byte.
                    while self.pump() {}
                    return container_exit(&found["State"]);
                }
                response => response.is_ok(),
            };
            std::thread::sleep(std::mem::replace(&mut pause, RETRY_PAUSE));
            self.forward_signals();
            if is_running
                && self.attach_again().is_ok()
                && let Ok(exit) = self.post("wait")
            {
                self.watch(&exit);
            }
        }
    }

    /// Reattaches after the stream was lost. If the container exits just before, the new stream stays open with no
    /// data, so it gets a read timeout.
    fn attach_again(&mut self) -> Result<(), EngineError> {
        if self.output.is_none() {
            self.attach()?;
            if let Some(stream) = &self.output {
                stream.socket.set_read_timeout(Some(LAST_OUTPUT_TIMEOUT))?;
            }
        }
        Ok(())
    }

    /// Forwards output and signals until the response to the `wait` request arrives on `exit`, or that connection
    /// closes.
    fn watch(&mut self, exit: &UnixStream) {
        loop {
            let output = self.output.as_ref().map(|stream| stream.socket.as_fd());
            let sources = [exit.as_fd(), self.signals.0.as_fd()].into_iter().chain(output);
            let mut sources: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let retry = Timespec::try_from(RETRY_PAUSE).ok().filter(|_| !self.unsent.is_empty());
            let _ = poll(&mut sources, retry.as_ref());
            let [exited, _, has_output] =
                [0, 1, 2].map(|index| sources.get(index).is_some_and(|source| !source.revents().is_empty()));
            if has_output {
                self.pump();
            }
            if exited {
                return;
            }
            self.forward_signals();
        }
    }

    fn forward_signals(&mut self) {
        while let Some((signal, _)) = self.signals.take() {
            if !self.unsent.contains(&signal) {
                self.unsent.push(signal);
            }
        }
        while let Some(&signal) = self.unsent.first() {
            match self.send(signal) {
                Ok(()) | Err(EngineError::Refused { .. }) => drop(self.unsent.remove(0)),
                Err(_) => return,
            }
        }
    }

    fn send(&self, signal: i32) -> Result<(), EngineError> {
        let mut name = signal.to_string();
        if signal == Signal::CONTAINER_STOP.number() {
            let found = self.inspect()?.unwrap_or_default();
            found["Config"]["StopSignal"].as_str().unwrap_or("SIGTERM").clone_into(&mut name);
        }
        self.post(&format!("kill?signal={}", Escaped(&name))).map(drop)
    }

    /// Forwards one chunk of output. Returns whether the stream is still open.
    fn pump(&mut self) -> bool {
        self.output.take_if(|stream| !stream.pump());
        self.output.is_some()
    }
}

fn failure(action: &str, error: &EngineError) -> Failure {
    let mut failure = match error {
        EngineError::Unreachable(_, cause) => Failure::io("reach the Docker engine", cause),
        _ => Failure::new(format_args!("could not {action} the container: {error}")),
    };
    failure.limit = failure.limit.or((!error.is_permanent()).then_some(Limit::Engine));
    failure
}

fn container_exit(state: &Value) -> ContainerExit {
    let code = state["ExitCode"].as_i64().and_then(|code| i32::try_from(code).ok());
    ContainerExit { outcome: code.map_or(Outcome::Unknown, Outcome::Code), out_of_memory: state["OOMKilled"] == true }
}

/// A container's output. With a terminal it has no frames, and is all standard output.
struct Stream {
    socket: UnixStream,
    frames: Option<Frames>,
}

impl Stream {
    fn pump(&mut self) -> bool {
        let mut chunk = [0; CHUNK_BYTES];
        let Ok(length @ 1..) = self.socket.read(&mut chunk) else { return false };
        let write = |is_stderr: bool, bytes: &[u8]| {
            let target = if is_stderr { rustix::stdio::stderr() } else { rustix::stdio::stdout() };
            let _ = target.try_clone_to_owned().and_then(|target| File::from(target).write_all(bytes));
        };
        match &mut self.frames {
            Some(frames) => frames.split(&chunk[..length], write),
            None => write(false, &chunk[..length]),
        }
        true
    }
}
