//! Tests of the files in `deploy`: the release archive, and the compose cluster under faults.

mod compose;
mod faults;
mod guarantees;
mod load;
mod losses;
mod outages;
mod shop;
mod state;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use orch_harness::{Process, free_port, until};
use orch_tests::cluster::{Output, orchd};

pub fn deploy(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy").join(file)
}

/// Returns a command for a script in `deploy`, set to use the programs under test instead of building its own.
fn script(name: &str) -> Command {
    let mut command = Command::new(deploy(name));
    command.env("ORCH_PROGRAMS", Path::new(orchd().get_program()).parent().expect("orchd lies in a directory"));
    command
}

/// Runs a command that may take minutes, asserts that it succeeds, and returns its standard output.
#[track_caller]
fn run_to_end(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Stops `orchd dev` with SIGTERM when dropped, so that it ends its tasks even if the test fails.
struct Dev(Process);

impl Drop for Dev {
    fn drop(&mut self) {
        if self.0.exit_status().is_none() {
            self.0.terminate();
        }
    }
}

#[test]
fn the_release_archive_runs_the_example_outside_the_checkout() {
    let dir = tempfile::tempdir().expect("a temporary directory");
    // Debug binaries are large, so the fastest compression is used.
    let archive = run_to_end(script("release").arg(dir.path()).env("GZIP", "-1"));
    let archive = archive.trim();
    run_to_end(Command::new("sha256sum").args(["--check", &format!("{archive}.sha256")]).current_dir(&dir));
    run_to_end(Command::new("tar").args(["-xf", archive]).current_dir(&dir));
    let home = Path::new(archive.trim_end_matches(".tar.gz"));
    assert!(!home.join("deploy/secrets").exists() && home.join("docs/operate/deployment.md").exists());
    let unit = fs::read_to_string(home.join("deploy/systemd/orch-node.service")).expect("the unit is there");
    assert!(unit.contains("\nKillMode=process\n"));

    let address = format!("127.0.0.1:{}", free_port());
    let program = |name: &str| {
        let mut command = Command::new(home.join("bin").join(name));
        command.current_dir(home).env_clear().env("PATH", "/usr/bin:/bin").env("ORCH_ADDR", &address);
        command
    };
    let flags = ["dev", "--disable-docker", "--log-level=warn", "--http", &address, "deploy/examples/hello.nomad.hcl"];
    let _dev = Dev(Process::spawn(program("orchd").args(flags)));
    let orchctl = |args: &[&str]| Output::of(program("orchctl").args(args)).stdout;
    until("the greeting", || {
        let placed = orchctl(&["events", "tail", "--no-follow", "--json"]);
        let placed = placed.lines().find(|line| line.contains("AllocPlaced"))?;
        let placed: serde_json::Value = serde_json::from_str(placed).ok()?;
        let alloc = placed["data"]["alloc"].as_str()?;
        orchctl(&["alloc", "logs", alloc]).contains("hello from hello.greeter").then_some(())
    });
}
