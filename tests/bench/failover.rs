//! Measures how long a cluster on three NATS servers stalls when it loses a leader. Each trial has a cluster of its
//! own.

use orch_harness::{Process, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, text};

use crate::load::{simulate_nodes, summary_count};
use crate::measure::{poll, seconds};
use crate::table::Figure;

const SCHEDULERS: [&str; 2] = ["scheduler-1", "scheduler-2"];

#[derive(Clone, Copy)]
enum Fault {
    /// The process dies, so its connections close at once.
    Killed,
    /// The process stops responding, as when its host loses power.
    Frozen,
}

pub fn run(trials: usize) -> Vec<Figure> {
    let worst = |trial: fn(Fault) -> f64, fault| (0..trials).map(|_| trial(fault)).fold(0.0, f64::max);
    let figure = |name: &str, took| Figure::new(format!("{name}, worst of {trials}"), took, "s");
    vec![
        figure("scheduler killed to placing again", worst(lose_scheduler, Fault::Killed)).at_most(3.0),
        figure("scheduler frozen to placing again", worst(lose_scheduler, Fault::Frozen)).at_most(3.0),
        figure("NATS leader killed to a write acknowledged", worst(lose_nats_leader, Fault::Killed)).at_most(15.0),
        figure("NATS leader frozen to a write acknowledged", worst(lose_nats_leader, Fault::Frozen)).at_most(15.0),
    ]
}

fn lose_scheduler(fault: Fault) -> f64 {
    let (mut cluster, _nodes) = working_cluster();
    let api = cluster.api();
    let active = cluster.service(text(&api.get("status/leader")));
    seconds(|| {
        match fault {
            Fault::Killed => active.process().kill(),
            Fault::Frozen => active.freeze(),
        }
        place(&api, "after");
    })
}

fn lose_nats_leader(fault: Fault) -> f64 {
    let (mut cluster, _nodes) = working_cluster();
    let api = cluster.api();
    let nats = cluster.nats();
    let leader = nats.stream_leader("ORCH");
    seconds(|| {
        match fault {
            Fault::Killed => nats.kill(leader),
            Fault::Frozen => nats.freeze(leader),
        }
        api.run(&Job::service("after", FOREVER));
    })
}

fn working_cluster() -> (Cluster, Process) {
    let cluster = Cluster::on_nats(3).with(Role::Api, "api", &[]);
    let mut cluster = SCHEDULERS.iter().fold(cluster, |cluster, name| cluster.with(Role::Scheduler, name, &[])).ready();
    let nodes = simulate_nodes(&mut cluster, 10, &[]);
    let api = cluster.api();
    place(&api, "before");
    let all_answer = || api.try_get("orch/projections")?["Processes"].get(SCHEDULERS.len()).map(drop);
    until("the api service and both schedulers", all_answer);
    (cluster, nodes)
}

fn place(api: &Api, id: &str) {
    api.run(&Job::service(id, FOREVER));
    poll("a placement", 5, || summary_count(api, id, "Starting") + summary_count(api, id, "Running") > 0);
}
