//! What the fault test carries from round to round.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_harness::TIMEOUT;
use orch_tests::cluster::{Job, text};
use serde_json::{Value, json};

use super::compose::{Client, Compose, NODES, Running};
use super::load::{COPIES, Load, job};
use super::promises::{self, BYSTANDER};

/// How long the load waits for an answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// The job whose tasks may run on any node.
pub const MOVABLE: &str = "movable";

pub struct Trial<'a> {
    pub cluster: &'a Compose,
    pub client: Client,
    pub load: Load,
    /// The tasks of the jobs that no write touches. They have to stay the same processes.
    pub bystanders: Vec<Running>,
    /// The allocs that a round was allowed to lose.
    pub excused: BTreeSet<String>,
    /// An alloc for each time that its machine was killed under it, and came back before it was lost.
    pub revived: Vec<String>,
    /// Every alloc that was placed, also those that a restore has taken out of the log since.
    pub placed: BTreeSet<String>,
}

impl<'a> Trial<'a> {
    pub fn begin(cluster: &'a Compose, seed: u64) -> Self {
        let (client, load) = (cluster.client(TIMEOUT), Load::new(cluster.client(CLIENT_TIMEOUT), seed));
        let (bystanders, excused, revived, placed) = Default::default();
        let mut trial = Self { cluster, client, load, bystanders, excused, revived, placed };
        let apart = json!([{"Operand": "distinct_hosts", "RTarget": "true"}]);
        trial.submit(&job(BYSTANDER, "").count(NODES.len()).set("Constraints", apart));
        trial.submit(&job(MOVABLE, "").count(COPIES));
        trial.check();
        assert_eq!(trial.bystanders.iter().map(|it| it.node).collect::<BTreeSet<_>>(), NODES.into());
        trial
    }

    pub fn submit(&self, job: &Job) {
        self.client.insist(0, "PUT", "jobs", &json!({"Job": **job}).to_string());
    }

    /// The job's allocs that the API shows as running.
    pub fn running_allocs(&self, job: &str) -> Vec<Value> {
        let mut allocs: Vec<Value> = self.client.get(&format!("job/{job}/allocations"));
        allocs.retain(|alloc| alloc["ClientStatus"] == "running");
        allocs
    }

    /// Waits for the cluster to settle, and checks every promise. Gives all that runs.
    pub fn check(&mut self) -> Vec<Running> {
        let running = promises::settle(self.cluster, &self.client);
        assert!(self.bystanders.iter().all(|it| running.contains(it)), "{:?} became {running:?}", self.bystanders);
        let untouched = [BYSTANDER, MOVABLE].map(|job| self.running_allocs(job)).concat();
        let is_untouched = |task: &&Running| untouched.iter().any(|alloc| text(&alloc["ID"]) == task.alloc);
        self.bystanders = running.iter().filter(is_untouched).cloned().collect();

        self.placed.extend(promises::placed(&self.client));
        promises::check_writes(&self.client, &self.load.writes);
        promises::check_starts(self.cluster, &self.placed, &self.revived);
        promises::check_losses(&self.client, &self.excused);
        running
    }
}
