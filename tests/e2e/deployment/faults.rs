//! The fault test. Each round injects a fault into the compose cluster under load, heals it, and checks the guarantees.
//!
//! `ORCH_FAULT_ROUNDS` sets the number of rounds, and `ORCH_FAULT_SEED` chooses the faults and the load. Odd rounds are
//! [losses](super::losses), which destroy something, and even rounds are temporary [outages](super::outages). No fault
//! repeats until all of its kind have run. So the first five rounds cover every kind of loss, and the first thirty
//! cover every outage.

use std::collections::BTreeSet;

use orch_harness::{TIMEOUT, until};
use orch_tests::cluster::example;

use super::compose::{Compose, NODES};
use super::load::{Rng, WriteOutcome};
use super::losses::Loss;
use super::outages::Outage;
use super::state::FaultTest;
use crate::rounds::number_from_env;

#[test]
fn the_compose_cluster_keeps_its_guarantees_under_faults() {
    let rounds = number_from_env("ORCH_FAULT_ROUNDS", 5);
    let seed = number_from_env("ORCH_FAULT_SEED", 1);
    let Some(cluster) = Compose::up() else { return };
    check_the_setup(&cluster);

    let mut test = FaultTest::begin(&cluster, !seed);
    let mut rng = Rng(seed);
    let mut losses = ShuffleBag::of(Loss::ALL.into());
    let mut outages = ShuffleBag::of(Outage::all());
    for round in 1..=rounds {
        eprint!("seed {seed}, round {round}: ");
        if round % 2 == 1 {
            losses.draw(&mut rng).run(&mut test, &mut rng);
        } else {
            outages.draw(&mut rng).run(&mut test, &mut rng);
        }
        test.check();
    }

    let count = |outcome| test.load.writes.iter().filter(|write| write.outcome == outcome).count();
    let [saved, refused, unknown, undone] =
        [WriteOutcome::Saved, WriteOutcome::NotSaved, WriteOutcome::Unknown, WriteOutcome::Undone].map(count);
    eprintln!(
        "{rounds} rounds: {saved} writes were acknowledged, {refused} refused, {unknown} left unknown and {undone} \
         undone by a restore"
    );
    assert!(saved > 0);
    until("every health check to pass", || (cluster.ps(&["-q", "--filter=health=healthy"]).len() == 11).then_some(()));
    until("a whole control plane", || (cluster.orchctl(&["status"]).code == Some(0)).then_some(()));
}

/// Draws items at random without replacement, and starts again once all have been drawn.
struct ShuffleBag<T> {
    all: Vec<T>,
    remaining: Vec<T>,
}

impl<T: Clone> ShuffleBag<T> {
    fn of(all: Vec<T>) -> Self {
        Self { all, remaining: Vec::new() }
    }

    fn draw(&mut self, rng: &mut Rng) -> T {
        if self.remaining.is_empty() {
            self.remaining.clone_from(&self.all);
        }
        self.remaining.swap_remove(rng.below(self.remaining.len()))
    }
}

fn check_the_setup(cluster: &Compose) {
    let ports = cluster.ps(&["--format={{.Ports}}"]);
    let published: Vec<_> = ports.iter().filter(|ports| ports.contains("->")).collect();
    assert!(published.len() == 2 && published.iter().all(|port| port.starts_with("127.0.0.1:")), "{ports:?}");
    let anonymous = cluster.client(TIMEOUT).anonymous();
    until("an anonymous request to be refused", || {
        anonymous.call(1, "GET", "jobs", "").filter(|(status, _)| *status == 403)
    });
    assert!(anonymous.call_until_ok(0, "GET", "metrics", "").contains("orch_nodes{status=\"ready\"} 3\n"));
    // The health message would mention too few replicas, or servers whose fsync setting cannot be checked.
    until("health with no warning", || {
        anonymous.call(0, "GET", "agent/health", "").filter(|(_, health)| health.contains(r#""message":"ok""#))
    });

    // This is the example that `deploy/up` suggests.
    until("the example", || {
        cluster.orchctl(&["job", "run", "--detach", &example("everywhere.nomad.hcl")]).code.filter(|&code| code == 0)
    });
    let nodes = || cluster.running().into_iter().map(|task| task.node).collect::<BTreeSet<_>>();
    until("the example to run on every node", || (nodes().len() == NODES.len()).then_some(()));
    cluster.client(TIMEOUT).call_until_ok(0, "DELETE", "job/everywhere?purge=true", "");
}
