//! The requests that the API forwards to a node (logs, files, statistics and commands), and the clients that send them.

mod clients;
pub mod exec;
mod files;
mod logs;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use orch_harness::{Process, until};
use orch_tests::cluster::{Api, Cluster, text};
use serde_json::Value;

/// Runs a job with one alloc, and returns the alloc's id once it is running.
pub fn run(api: &Api, job: &Value) -> String {
    api.run(job);
    text(&api.wait_for_allocs(text(&job["ID"]), "running", 1)[0]["ID"]).to_owned()
}

/// Returns pseudo-random bytes, in which a lost or duplicated piece would be noticed.
pub fn noise(length: usize) -> Vec<u8> {
    (0..length as u64).map(|at| (at.wrapping_mul(at ^ 0x9e37_79b9_7f4a_7c15) >> 40) as u8).collect()
}

/// A client program that runs in the background, with both of its output streams in one file.
pub struct Client {
    pub process: Process,
    output: PathBuf,
}

impl Client {
    pub fn start(cluster: &Cluster, command: &mut Command) -> Self {
        let temporary = tempfile::NamedTempFile::new_in(cluster.dir()).expect("a temporary file");
        let (file, output): (File, _) = temporary.keep().expect("it stays where it is");
        let process = Process::spawn(command.stderr(file.try_clone().expect("a spare descriptor")).stdout(file));
        Self { process, output }
    }

    pub fn printed(&self) -> Vec<u8> {
        fs::read(&self.output).expect("it is the test's own")
    }

    #[track_caller]
    pub fn wait_for(&self, expected: &str) {
        until(&format!("a client to say {expected:?}"), || {
            String::from_utf8_lossy(&self.printed()).contains(expected).then_some(())
        });
    }

    /// Waits for the client to succeed, and returns everything that it printed.
    #[track_caller]
    pub fn finish(mut self) -> Vec<u8> {
        let status = self.process.wait();
        let printed = self.printed();
        assert!(status.success(), "{}", String::from_utf8_lossy(&printed[printed.len().saturating_sub(500)..]));
        printed
    }
}

/// Gives the command a file that holds `input` as its standard input.
pub fn with_stdin<'a>(cluster: &Cluster, command: &'a mut Command, input: &[u8]) -> &'a mut Command {
    let file = tempfile::NamedTempFile::new_in(cluster.dir()).expect("a temporary file");
    fs::write(&file, input).expect("it is writable");
    command.stdin(file.reopen().expect("it is readable"))
}
