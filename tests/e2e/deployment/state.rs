//! The state that the fault test keeps from round to round.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_harness::TIMEOUT;
use orch_tests::cluster::{Job, text};
use serde_json::{Value, json};

use super::compose::{Client, Compose, NODES, TaskProcess};
use super::guarantees::{self, BYSTANDER};
use super::load::{COPIES, Load, job};

/// How long the load waits for an answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// The job whose tasks may run on any node.
pub const MOVABLE: &str = "movable";

pub struct FaultTest<'a> {
    pub cluster: &'a Compose,
    pub client: Client,
    pub load: Load,
    /// The tasks of the jobs that the load does not write to. Their processes must never change.
    pub bystanders: Vec<TaskProcess>,
    /// The allocs that may be lost or failed, because a round's fault explains it.
    pub excused: BTreeSet<String>,
    /// The allocs whose machine was killed and came back before they were declared lost, so that their task started
    /// again. An alloc is listed once for each time that this happened.
    pub restarted_with_node: Vec<String>,
    /// Every alloc that was ever placed, including those that a restore has since removed from the log.
    pub placed: BTreeSet<String>,
}

impl<'a> FaultTest<'a> {
    pub fn begin(cluster: &'a Compose, seed: u64) -> Self {
        let client = cluster.client(TIMEOUT);
        let load = Load::new(cluster.client(CLIENT_TIMEOUT), seed);
        let (bystanders, excused, restarted_with_node, placed) = Default::default();
        let mut test = Self { cluster, client, load, bystanders, excused, restarted_with_node, placed };
        let distinct_hosts = json!([{"Operand": "distinct_hosts", "RTarget": "true"}]);
        test.submit(&job(BYSTANDER, "").count(NODES.len()).set("Constraints", distinct_hosts));
        test.submit(&job(MOVABLE, "").count(COPIES));
        test.check();
        assert_eq!(test.bystanders.iter().map(|task| task.node).collect::<BTreeSet<_>>(), NODES.into());
        test
    }

    pub fn submit(&self, job: &Job) {
        self.client.call_until_ok(0, "PUT", "jobs", &json!({"Job": **job}).to_string());
    }

    /// Returns the job's allocs that the API shows as running.
    pub fn running_allocs(&self, job: &str) -> Vec<Value> {
        let mut allocs: Vec<Value> = self.client.get(&format!("job/{job}/allocations"));
        allocs.retain(|alloc| alloc["ClientStatus"] == "running");
        allocs
    }

    /// Waits for the cluster to settle, checks every guarantee, and returns all running tasks.
    pub fn check(&mut self) -> Vec<TaskProcess> {
        let running = guarantees::settle(self.cluster, &self.client);
        assert!(self.bystanders.iter().all(|task| running.contains(task)), "{:?} became {running:?}", self.bystanders);
        let untouched = [BYSTANDER, MOVABLE].map(|job| self.running_allocs(job)).concat();
        let is_untouched = |task: &&TaskProcess| untouched.iter().any(|alloc| text(&alloc["ID"]) == task.alloc);
        self.bystanders = running.iter().filter(is_untouched).cloned().collect();

        self.placed.extend(guarantees::placed(&self.client));
        guarantees::check_writes(&self.client, &self.load.writes);
        guarantees::check_starts(self.cluster, &self.placed, &self.restarted_with_node);
        guarantees::check_losses(&self.client, &self.excused);
        running
    }
}
