//! A node's agent dies at the worst moments. Allocs that have ended stay ended, and running tasks are left alone.

use orch_harness::{free_port, until};
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, Signal, group, task, text};
use serde_json::json;

use crate::recovery::{DAMAGE, run_barrier_job};

/// A script that listens on its port. When it is told to stop, it keeps the port until the test sets the marker
/// `exit-ALLOC`.
const LISTENER: &str = r#"exec perl -MIO::Socket::INET -e '
    my $alloc = $ENV{NOMAD_ALLOC_ID};
    sub note { open my $file, ">>", "$ENV{MARKERS}/$_[0]"; print $file "$_[1]\n"; close $file }
    $SIG{INT} = $SIG{TERM} = sub { note "signalled-$alloc", "yes" };
    my $socket = IO::Socket::INET->new(LocalAddr => $ENV{NOMAD_ADDR_main}, Listen => 1);
    note "listeners", $socket ? $alloc : "the port is taken";
    for (1 .. 12000) { last if -e "$ENV{MARKERS}/exit-$alloc"; select undef, undef, undef, 0.05 }'"#;

/// A poststop script that runs until the test sets the marker `tidied-ALLOC`.
const POSTSTOP: &str = "echo yes >> $MARKERS/tidying-$NOMAD_ALLOC_ID; \
                      until [ -e $MARKERS/tidied-$NOMAD_ALLOC_ID ]; do sleep 0.05; done";

/// How far the stop of an alloc has got. An `Unseen` exit is one that the agent has not yet noticed.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum StopStep {
    Ordered,
    Acknowledged,
    Signalled,
    ExitedUnseen,
    InPoststop,
    PoststopExitedUnseen,
    Reported,
}

/// Stops the alloc, and lets the stop proceed only as far as `step`. For a step that the agent must not notice, the
/// agent is frozen first and stays frozen.
fn stop_as_far_as(cluster: &mut Cluster, alloc: &str, step: StopStep) {
    let api = cluster.api();
    let wait_for_event = |kind: &str, count: usize| {
        until(kind, || (api.events(&format!("alloc={alloc}&type={kind}")).len() >= count).then_some(()));
    };
    let let_exit = |cluster: &mut Cluster, marker: &str, unseen: bool| {
        let tasks = cluster.tasks("web");
        if unseen {
            cluster.service("n1").freeze();
        }
        cluster.set_marker(&format!("{marker}-{alloc}"));
        until("the task to exit", || tasks.iter().all(|task| !task.is_alive()).then_some(()));
    };
    if step == StopStep::Ordered {
        cluster.service("n1").freeze();
    }
    api.put(&format!("allocation/{alloc}/stop"), &json!({}));
    wait_for_event("AllocStopOrdered", 1);
    if step >= StopStep::Acknowledged {
        wait_for_event("AllocAcked", 2);
    }
    if step >= StopStep::Signalled {
        cluster.wait_for_marker(&format!("signalled-{alloc}"), 1);
    }
    if step >= StopStep::ExitedUnseen {
        let_exit(cluster, "exit", step == StopStep::ExitedUnseen);
    }
    if step >= StopStep::InPoststop {
        cluster.wait_for_marker(&format!("tidying-{alloc}"), 1);
    }
    if step >= StopStep::PoststopExitedUnseen {
        let_exit(cluster, "tidied", step == StopStep::PoststopExitedUnseen);
    }
    if step == StopStep::Reported {
        wait_for_event("AllocEnded", 1);
    }
}

/// Kills the agent with `signal` at each step of a stop, and checks that the alloc still ends, exactly once.
fn kill_agent_at_each_step_of_a_stop(signal: Signal) {
    use StopStep::*;
    let steps = [Ordered, Acknowledged, Signalled, ExitedUnseen, InPoststop, PoststopExitedUnseen, Reported];
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let mut poststop = task("tidier", POSTSTOP);
    poststop["Lifecycle"] = json!({ "Hook": "poststop" });
    let job =
        Job::service("web", FOREVER).set("TaskGroups", json!([group("group", [task("task", LISTENER), poststop])]));
    api.run(&job.static_port(free_port()).kill_timeout_secs(600).set_in_groups("ShutdownDelay", 300_000_000));

    for (round, step) in steps.into_iter().enumerate() {
        let alloc = cluster.wait_for_marker("listeners", round + 1).remove(round);
        stop_as_far_as(&mut cluster, &alloc, step);
        let agent = cluster.service("n1");
        agent.process().signal(signal);
        // The agent may be frozen, and handles SIGINT only once it continues.
        agent.end_with(Signal::CONT);
        agent.start();

        cluster.wait_for_marker(&format!("signalled-{alloc}"), 1);
        for marker in ["exit", "tidied"] {
            cluster.set_marker(&format!("{marker}-{alloc}"));
        }
        api.wait_for(&format!("allocation/{alloc}"), |alloc| alloc["ClientStatus"] == "complete");
        assert!(cluster.tasks("web").iter().all(|task| task.alloc != alloc), "{step:?}");
        assert_eq!(cluster.marker(&format!("tidying-{alloc}")), ["yes"], "{step:?}");
    }

    // Each alloc has started once, and found the port free.
    let listeners = cluster.wait_for_marker("listeners", steps.len() + 1);
    assert_eq!(listeners, api.allocs("web").iter().map(|alloc| text(&alloc["ID"])).collect::<Vec<_>>());
    api.wait_for_allocs("web", "complete", steps.len());
    assert_eq!(cluster.tasks("web").len(), 1);
}

#[test]
fn zombie_after_sigint() {
    kill_agent_at_each_step_of_a_stop(Signal::INT);
}

#[test]
fn zombie_after_sigkill() {
    kill_agent_at_each_step_of_a_stop(Signal::KILL);
}

#[test]
fn tasks_are_adopted_whatever_became_of_the_agents_state() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::service("web", "echo start >> $MARKERS/starts; exec sleep 600").count(3));
    api.run(&Job::batch("done", "echo ran >> $MARKERS/done"));
    api.wait_for_allocs("web", "running", 3);
    api.wait_for_allocs("done", "complete", 1);
    let tasks = cluster.tasks("web");

    let no_damage: fn(&std::path::Path) = |_| {};
    for (kind, damage) in [no_damage].iter().chain(&DAMAGE).enumerate() {
        let node = cluster.service("n1");
        assert!(node.end_with(Signal::TERM).success());
        damage(&node.data_dir().join("state"));
        node.start();
        run_barrier_job(&api, &format!("probe-{kind}"));
        assert_eq!(cluster.tasks("web"), tasks, "after damage {kind}");
    }
    assert_eq!((cluster.marker("starts").len(), cluster.marker("done").len()), (3, 1));

    // The stop is ordered while the node has no state for the job.
    cluster.service("n1").kill().delete_state();
    api.purge("web");
    cluster.service("n1").start();
    api.wait_for_allocs("web", "complete", 3);
    assert_eq!(cluster.tasks("web"), []);
}

#[test]
fn what_ended_while_the_agent_was_away_is_reported_as_it_was() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let port = free_port();
    let waiter = "until [ -e $MARKERS/go ]; do sleep 0.05; done; exit 7";
    api.run(&Job::service("web", LISTENER).static_port(port).no_restarts().no_reschedules());
    api.run(&Job::batch("exiting", waiter).no_restarts().no_reschedules());
    let web = cluster.wait_for_marker("listeners", 1).remove(0);
    api.wait_for_allocs("exiting", "running", 1);

    cluster.service("n1").kill();
    cluster.processes().iter().find(|process| process.is_keeper_of(&web)).unwrap().signal(Signal::KILL);
    cluster.set_marker("go");
    cluster.wait_for_tasks("exiting", 0);
    cluster.service("n1").start();

    let exited = api.wait_for_allocs("exiting", "failed", 1).remove(0);
    assert!(exited["TaskStates"]["task"]["Events"].as_array().unwrap().iter().any(|event| event["ExitCode"] == 7));
    api.wait_for_allocs("web", "failed", 1);
    api.run(&Job::service("successor", LISTENER).static_port(port));
    assert_eq!(api.wait_for_allocs("successor", "running", 1)[0]["ID"], cluster.wait_for_marker("listeners", 2)[1]);
}

#[test]
fn a_node_that_returns_ends_its_lost_allocs_and_restarts_none() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &["--node-grace=8s"]);
    let mut cluster = cluster.with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    api.run(&Job::service("web", "echo $NOMAD_ALLOC_ID >> $MARKERS/starts; exec sleep 600").count(2).quick_restarts());
    cluster.wait_for_marker("starts", 2);
    let old = cluster.tasks("web");

    cluster.service("n1").kill();
    old[0].signal(Signal::KILL);
    cluster.add(Role::Node, "n2", &[]).start();
    api.wait_for_allocs("web", "lost", 2);
    api.wait_for_allocs("web", "running", 2);

    cluster.service("n1").start();
    cluster.wait_until_ready();
    api.run(&Job::batch("probe", "true").only_on("n1"));
    api.wait_for_allocs("probe", "complete", 1);
    assert!(cluster.wait_for_tasks("web", 2).iter().all(|task| old.iter().all(|old| old.alloc != task.alloc)));
    let starts = cluster.marker("starts");
    assert!(old.iter().all(|old| starts.iter().filter(|alloc| **alloc == old.alloc).count() == 1), "{starts:?}");
}

#[test]
fn a_port_passes_on_only_once_its_holder_has_exited() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let job = Job::service("web", LISTENER).static_port(free_port()).kill_timeout_secs(600);
    api.run(&job);
    let old = cluster.wait_for_marker("listeners", 1).remove(0);

    api.run(&job.set_in_tasks("Env", json!({ "VERSION": "2" })));
    cluster.wait_for_marker(&format!("signalled-{old}"), 1);
    run_barrier_job(&api, "probe");
    assert_eq!(cluster.tasks("web").len(), 1);
    assert!(api.get(&format!("allocation/{old}"))["Waiting"][0]["Until"].is_string());

    cluster.set_marker(&format!("exit-{old}"));
    let new = cluster.wait_for_marker("listeners", 2).remove(1);
    assert_eq!(cluster.wait_for_tasks("web", 1)[0].alloc, new);
}
