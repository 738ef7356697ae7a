//! The programs under test, as cargo has built them for this run.

use std::env;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use orch_harness::Process;
use serde_json::Value;

use super::Api;

/// Returns a command for `orchd` that ignores the settings in the caller's environment.
pub fn orchd() -> Command {
    program("orchd")
}

/// Returns a command for `orchctl` that runs as the user `tester`, and ignores the settings in the caller's
/// environment.
pub fn orchctl() -> Command {
    let mut command = program("orchctl");
    command.env("USER", "tester");
    command
}

/// Returns a command for the stock `nomad` that ignores the settings in the caller's environment, and makes no update
/// check.
pub(super) fn nomad() -> Command {
    let mut command = without_inherited_settings(Command::new(orch_harness::nomad()));
    command.env("CHECKPOINT_DISABLE", "1").env("NOMAD_CLI_NO_COLOR", "1").env("NOMAD_CLI_SHOW_HINTS", "false");
    command
}

/// The path of a file in `deploy/examples`.
pub fn example(file: &str) -> String {
    format!("{}/../deploy/examples/{file}", env!("CARGO_MANIFEST_DIR"))
}

fn program(name: &str) -> Command {
    // Cargo passes the programs' paths to the tests of their own package. A test that is run by hand finds the programs
    // in the parent of its `deps` directory.
    let beside_test = || Some(env::current_exe().ok()?.parent().and_then(Path::parent)?.join(name));
    let path = env::var_os(format!("CARGO_BIN_EXE_{name}")).map(PathBuf::from).or_else(beside_test);
    without_inherited_settings(Command::new(
        path.filter(|path| path.exists()).expect("run this with `cargo test -p orch`"),
    ))
}

/// Removes the `ORCH_*` and `NOMAD_*` variables from the command's environment, and gives it an empty stdin.
pub(super) fn without_inherited_settings(mut command: Command) -> Command {
    for (variable, _) in env::vars_os() {
        if ["ORCH_", "NOMAD_"].iter().any(|prefix| variable.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(variable);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// The programs of an earlier release, which `tests/upgrade` builds.
#[derive(Debug, Clone)]
pub struct Release(PathBuf);

impl Release {
    /// Finds the programs in the directory that `ORCH_TEST_RELEASE` names.
    pub fn built() -> Self {
        Self(env::var_os("ORCH_TEST_RELEASE").expect("run this with `tests/upgrade`").into())
    }

    pub fn orchd(&self) -> Command {
        without_inherited_settings(Command::new(self.0.join("orchd")))
    }

    /// Runs the release's `orchctl` against `api`, and waits for it to exit.
    #[track_caller]
    pub fn orchctl(&self, api: &Api, args: &[&str]) -> Output {
        let mut command = without_inherited_settings(Command::new(self.0.join("orchctl")));
        Output::of(command.env("USER", "tester").env("ORCH_ADDR", api.url()).args(args))
    }
}

/// The exit code and output of a program that has exited.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal killed the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs the command until it exits, and panics if that takes longer than the harness's timeout.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().expect("a temporary file"));
        let shared = |file: &File| file.try_clone().expect("a spare descriptor");
        let code = Process::spawn(command.stdout(shared(&stdout)).stderr(shared(&stderr))).wait().code();
        let read = |mut file: File| {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).expect("the temporary file is readable");
            String::from_utf8_lossy(&bytes).into_owned()
        };
        Self { code, stdout: read(stdout), stderr: read(stderr) }
    }

    /// Asserts that the program succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).expect("the output is JSON")
    }
}
