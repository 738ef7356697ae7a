//! The node on which one test case runs, and helpers that read `/proc` without using the crate under test.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use orch_keeper::{
    AttemptId, AttemptState, Config, Exit, Keepers, Kill, Launch, Logs, Signal, SpawnerCommand, Started,
};
use rustix::process::Pid;

const DEADLINE: Duration = Duration::from_secs(60);

/// A shell script that starts three processes which try to escape: by `setsid`, by forking twice, and by clearing their
/// environment. All three ignore the signals that can be ignored.
pub const ESCAPING_SLEEPERS: &str = r#"
    (trap '' INT TERM HUP; exec setsid sleep $TOKEN) &
    (trap '' INT TERM HUP; setsid sleep $TOKEN &)
    (trap '' INT TERM HUP; env -i "$(command -v setsid)" "$(command -v sleep)" $TOKEN &)
"#;
pub const KILL_AT_ONCE: Kill = Kill { signal: Signal::KILL, timeout: Duration::ZERO };
/// A timeout that no test outlasts, so that only the signal can have ended the task.
pub const NEVER: Duration = Duration::from_secs(3600);

pub struct Node {
    /// The mode of tracking, as named in `MODES`.
    pub mode: String,
    pub dir: PathBuf,
    /// A number of seconds that is unique to the case. Its tasks run `sleep $TOKEN`, and are found by that.
    pub token: String,
    keepers: Option<Keepers>,
}

pub fn config(mode: &str, dir: &Path, node: &str) -> Config {
    let tracking = crate::MODES.iter().find(|known| known.0 == mode).unwrap().1;
    Config {
        records: dir.join("records"),
        node: node.into(),
        spawner: SpawnerCommand::this_program("keeper"),
        tracking,
    }
}

impl Node {
    pub fn at(mode: &str, dir: PathBuf, token: &str) -> Self {
        let mut node = Self { mode: mode.into(), dir, token: token.into(), keepers: None };
        node.open();
        node
    }

    pub fn id(&self) -> String {
        format!("test-{}", self.token.replace('.', "-"))
    }

    /// Opens new `Keepers` on the node's directory, as a starting agent does.
    pub fn open(&mut self) {
        self.keepers = Some(Keepers::open(config(&self.mode, &self.dir, &self.id())).unwrap());
    }

    /// Drops the `Keepers`, as an agent that exits does. The tasks run on.
    pub fn close(&mut self) {
        self.keepers = None;
    }

    pub fn keepers(&self) -> &Keepers {
        self.keepers.as_ref().unwrap()
    }

    /// A shell script as the one task of an alloc.
    pub fn shell_launch(&self, alloc: &str, script: &str) -> Launch {
        let id = AttemptId { alloc: alloc.into(), task: "task".into(), number: 1 };
        let mut launch = Launch::new(id, "epoch", "sh", self.dir.clone());
        launch.args = vec!["-c".into(), script.into()];
        launch.env = [("PATH".into(), std::env::var("PATH").unwrap()), ("TOKEN".into(), self.token.clone())].into();
        launch.logs = Some(Logs { dir: self.dir.clone(), stem: alloc.into(), max_files: 10, max_file_bytes: 1 << 20 });
        launch.kill.timeout = NEVER;
        launch
    }

    pub fn start(&self, launch: &Launch) -> Started {
        match self.keepers().start(launch).unwrap().state {
            AttemptState::Running(started) => started,
            other => panic!("{} did not start: {other:?}", launch.id),
        }
    }

    pub fn run(&self, launch: &Launch) -> Exit {
        self.keepers().start(launch).unwrap();
        self.await_exit(&launch.id)
    }

    pub fn stop(&self, id: &AttemptId, kill: Option<Kill>) {
        self.keepers().stop(id, kill).unwrap().unwrap();
    }

    /// Waits for the update that reports an attempt's end. It does not scan, so a lost update fails the test.
    pub fn await_end(&self, id: &AttemptId) -> AttemptState {
        loop {
            let update = self.keepers().next_update(DEADLINE).unwrap_or_else(|| panic!("{id} did not end"));
            if update.id == *id && update.state.has_ended() {
                return update.state;
            }
        }
    }

    pub fn await_exit(&self, id: &AttemptId) -> Exit {
        match self.await_end(id) {
            AttemptState::Exited(exit) => exit,
            other => panic!("{id} ended as {other:?}"),
        }
    }

    pub fn state(&self, id: &AttemptId) -> Option<AttemptState> {
        self.keepers().scan().unwrap().into_iter().find(|attempt| attempt.id == *id).map(|attempt| attempt.state)
    }

    pub fn record_path(&self, id: &AttemptId) -> PathBuf {
        self.dir.join(format!("records/{}.{}.{}", id.alloc, id.number, id.task))
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap_or_default()
    }

    /// The case's `sleep $TOKEN` processes that are alive.
    pub fn sleepers(&self) -> Vec<u32> {
        pids().filter(|&pid| proc(pid, "cmdline").split('\0').skip(1).eq([self.token.as_str(), ""])).collect()
    }

    pub fn await_sleepers(&self, count: usize) {
        wait_for(&format!("{count} sleepers"), || self.sleepers().len() == count);
    }

    /// Every case ends with no process, no keeper and no cgroup left.
    pub fn assert_clean(&self) {
        assert_eq!(self.sleepers(), [0; 0]);
        wait_for("the keepers to go", || pids().all(|pid| !proc(pid, "environ").contains(&self.id())));
        let attempts = self.keepers().scan().unwrap();
        assert!(attempts.iter().all(|attempt| attempt.state.has_ended()), "{attempts:?}");
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        for mount in mounts.lines().filter(|line| line.contains(" cgroup")).filter_map(|line| line.split(' ').nth(1)) {
            assert!(!Path::new(mount).join(format!("orch-{}", self.id())).exists(), "a cgroup is left in {mount}");
        }
    }
}

/// Cleans up after a case that failed.
impl Drop for Node {
    fn drop(&mut self) {
        if let Ok(keepers) = Keepers::open(config(&self.mode, &self.dir, &self.id())) {
            for attempt in keepers.scan().unwrap_or_default() {
                let _ = keepers.stop(&attempt.id, Some(KILL_AT_ONCE));
            }
        }
    }
}

pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// A file of `/proc/PID`, empty if the process is gone.
pub fn proc(pid: u32, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default()).into_owned()
}

/// A field of `/proc/PID/status`.
pub fn status(pid: u32, field: &str) -> String {
    let status = proc(pid, "status");
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().trim().into()
}

pub fn parent(pid: u32) -> u32 {
    status(pid, "PPid").parse().unwrap()
}

pub fn is_alive(pid: u32) -> bool {
    !matches!(status(pid, "State").chars().next(), None | Some('Z' | 'X'))
}

pub fn pid(pid: u32) -> Pid {
    Pid::from_raw(pid.try_into().unwrap()).unwrap()
}

pub fn send(to: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(pid(to), signal).unwrap();
}

pub fn freeze(pid: u32) {
    send(pid, rustix::process::Signal::STOP);
    wait_for("a process to freeze", || status(pid, "State").starts_with('T'));
}

pub fn kill(pid: u32) {
    send(pid, rustix::process::Signal::KILL);
    wait_for("a process to die", || !is_alive(pid));
}
