//! What is asked of a node through the API: logs, files, statistics and commands. And the clients that ask.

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

/// Runs a job of one alloc, and gives that alloc's id once it runs.
pub fn run(api: &Api, job: &Value) -> String {
    api.run(job);
    text(&api.wait_for_allocs(text(&job["ID"]), "running", 1)[0]["ID"]).to_owned()
}

/// Bytes of every value, in no order that a lost or doubled piece would keep.
pub fn noise(length: usize) -> Vec<u8> {
    (0..length as u64).map(|at| (at.wrapping_mul(at ^ 0x9e37_79b9_7f4a_7c15) >> 40) as u8).collect()
}

/// A client that runs beside the test, with both of its output streams in one file.
pub struct Client {
    pub process: Process,
    output: PathBuf,
}

impl Client {
    pub fn start(cluster: &Cluster, command: &mut Command) -> Self {
        let made = tempfile::NamedTempFile::new_in(cluster.dir()).expect("a temporary file");
        let (file, output): (File, _) = made.keep().expect("it stays where it is");
        let process = Process::spawn(command.stderr(file.try_clone().expect("a spare descriptor")).stdout(file));
        Self { process, output }
    }

    pub fn said(&self) -> Vec<u8> {
        fs::read(&self.output).expect("it is the test's own")
    }

    #[track_caller]
    pub fn wait_for(&self, words: &str) {
        until(&format!("a client to say {words:?}"), || {
            String::from_utf8_lossy(&self.said()).contains(words).then_some(())
        });
    }

    /// All that it said, once it has succeeded.
    #[track_caller]
    pub fn finish(mut self) -> Vec<u8> {
        let (status, said) = (self.process.wait(), self.said());
        assert!(status.success(), "{}", String::from_utf8_lossy(&said[said.len().saturating_sub(500)..]));
        said
    }
}

/// With the client's input from a file that holds `input`.
pub fn fed<'a>(cluster: &Cluster, command: &'a mut Command, input: &[u8]) -> &'a mut Command {
    let file = tempfile::NamedTempFile::new_in(cluster.dir()).expect("a temporary file");
    fs::write(&file, input).expect("it is writable");
    command.stdin(file.reopen().expect("it is readable"))
}
