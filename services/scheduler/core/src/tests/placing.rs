//! Tests of where allocs are placed, and of the reasons that a plan gives when they fit nowhere.

use std::collections::BTreeSet;

use orch_model::alloc::{Outcome, Resources, StopCause};
use orch_model::eval::{Algorithm, Obstacle, SchedulerSettings, WaitReason};
use orch_model::job::{Affinity, Group, JobKind, JobSpec, Operator, Spread, UpdateStrategy};
use orch_model::live::DryRun;
use orch_model::node::NodeInfo;
use orch_model::{Event, Index, Subject};

use super::fixtures::{ONE_BY_ONE, condition, job, node, port, service, with_group, with_new_env};
use super::world::World;

fn obstacles(world: &World, id: &str) -> Vec<(Obstacle, u32)> {
    match &world.waiting(id)[..] {
        [(_, WaitReason::NoRoom(shortfall))] => shortfall.obstacles.clone(),
        other => panic!("the job waits for {other:?}"),
    }
}

fn in_datacenter(datacenter: &str) -> NodeInfo {
    NodeInfo { datacenter: datacenter.into(), ..node("n") }
}

#[test]
fn jobs_are_packed_and_the_allocs_of_one_job_are_spread() {
    let (mut world, nodes) = World::with_nodes(3);
    let packed: BTreeSet<_> = ["a", "b", "c", "d"]
        .map(|id| {
            world.run(id, job(JobKind::Service, 1));
            world.active_allocs(id)[0].node()
        })
        .into();
    assert_eq!(packed.len(), 1);

    world.run("web", job(JobKind::Service, 6));
    assert_eq!(world.count_on("web", &nodes), [2, 2, 2]);
}

#[test]
fn the_spread_algorithm_takes_the_emptiest_node_for_each_alloc() {
    let (mut world, nodes) = World::with_nodes(3);
    world.run(
        "heavy",
        service(1, |group| {
            group.tasks[0].cpu_mhz = 2_000;
            group.tasks[0].memory_mb = 500;
        }),
    );
    let settings = SchedulerSettings { algorithm: Algorithm::Spread, ..SchedulerSettings::default() };
    world.append_and_settle(Subject::Intent, Event::SchedulerConfigured(settings));
    let busy = world.active_allocs("heavy")[0].node();
    let mut others = Vec::new();
    for id in ["a", "b", "c", "d"] {
        world.run(id, job(JobKind::Service, 1));
        others.push(world.active_allocs(id)[0].node());
    }
    for node in nodes {
        assert_eq!(others.iter().filter(|&&other| other == node).count(), if node == busy { 0 } else { 2 });
    }
    // Spreading still uses all the capacity that there is.
    world.run("rest", job(JobKind::Service, 30));
    assert_eq!(world.active_allocs("rest").len(), 21);
}

#[test]
fn canaries_are_spread_as_if_the_allocs_that_they_replace_had_gone() {
    for (canaries, in_each) in [(4, [2, 2]), (2, [0, 2])] {
        let (mut world, _) = World::with_nodes(0);
        let east = world.add_node(in_datacenter("east"));
        let spec = service(4, |group| {
            group.spreads = vec![Spread { attribute: "${node.datacenter}".into(), weight: 100, targets: Vec::new() }];
            group.update = Some(UpdateStrategy { canary: canaries, ..ONE_BY_ONE });
        });
        world.run("web", spec.clone());
        world.report_health("web", true);
        let west = world.add_node(in_datacenter("west"));
        world.run("web", with_new_env(&spec, "b"));
        let canaries_on = |node| world.allocs("web", |alloc| alloc.placement.canary && alloc.node() == node).len();
        assert_eq!([east, west].map(canaries_on), in_each);
    }
}

#[test]
fn a_blocked_job_says_why_and_is_placed_when_another_jobs_allocs_end() {
    let (mut world, _) = World::with_nodes(1);
    world.add_node(in_datacenter("far"));
    let near = |count| JobSpec { datacenters: vec!["dc*".into()], ..job(JobKind::Service, count) };
    world.run("first", near(8));
    world.run("second", near(5));
    assert_eq!(obstacles(&world, "second"), [(Obstacle::Datacenter, 1), (Obstacle::Memory, 1)]);

    world.stop("first");
    assert_eq!(world.active_allocs("second").len(), 2, "a stopping alloc still holds its resources");
    world.end_stopping("first");
    assert_eq!((world.active_allocs("second").len(), world.waiting("second")), (5, vec![]));
}

#[test]
fn no_port_is_handed_out_twice() {
    let (mut world, _) = World::with_nodes(0);
    world.add_node(NodeInfo { dynamic_ports: 100..=103, ..node("n") });
    world.submit("fixed", service(2, |group| group.ports = vec![port(Some(101))]));
    world.run("dynamic", service(5, |group| group.ports = vec![port(None)]));

    let ports: BTreeSet<u16> = world.cluster.allocs(..).map(|alloc| alloc.placement.ports[0].port).collect();
    assert_eq!((ports, world.cluster.allocs(..).count()), ([100, 101, 102, 103].into(), 4));
    assert_eq!(obstacles(&world, "fixed"), [(Obstacle::PortTaken(101), 1)]);
    assert_eq!(obstacles(&world, "dynamic"), [(Obstacle::DynamicPorts, 1)]);
}

#[test]
fn whole_cores_are_reserved_once() {
    let (mut world, _) = World::with_nodes(1);
    world.run(
        "web",
        service(3, |group| {
            group.tasks[0].cores = 2;
            group.tasks[0].cpu_mhz = 0;
        }),
    );
    let held: Vec<_> = world
        .active_allocs("web")
        .iter()
        .map(|alloc| (alloc.placement.cores.clone(), alloc.placement.resources.cpu_mhz))
        .collect();
    assert_eq!(held, [(vec![0, 1], 2_000), (vec![2, 3], 2_000)]);
}

#[test]
fn distinct_constraints_count_the_jobs_own_allocs() {
    let (mut world, _) = World::with_nodes(2);
    world.run("hosts", service(3, |group| group.constraints = vec![condition("", Operator::DistinctHosts, "true")]));
    let by_datacenter = condition("${node.datacenter}", Operator::DistinctProperty, "2");
    world.run("sites", service(5, |group| group.constraints = vec![by_datacenter]));
    assert_eq!((world.active_allocs("hosts").len(), world.active_allocs("sites").len()), (2, 2));

    world.add_node(in_datacenter("dc2"));
    assert_eq!((world.active_allocs("hosts").len(), world.active_allocs("sites").len()), (3, 4));
}

#[test]
fn affinity_wins_until_the_favoured_nodes_are_full() {
    let (mut world, _) = World::with_nodes(0);
    let nodes = ["a", "b"].map(|datacenter| world.add_node(in_datacenter(datacenter)));
    let affinity = Affinity { condition: condition("${node.datacenter}", Operator::Equal, "b"), weight: 50 };
    world.run("web", service(12, |group| group.affinities = vec![affinity]));
    assert_eq!(world.count_on("web", &nodes), [2, 10]);
}

#[test]
fn spread_meets_its_percentages() {
    let (mut world, _) = World::with_nodes(0);
    let nodes = ["a", "b", "c", "c"].map(|datacenter| world.add_node(in_datacenter(datacenter)));
    let spread = |targets| vec![Spread { attribute: "${node.datacenter}".into(), weight: 50, targets }];
    world.run("even", service(6, |group| group.spreads = spread(Vec::new())));
    assert_eq!(world.count_on("even", &nodes), [2, 2, 1, 1]);
    world.run("skewed", service(10, |group| group.spreads = spread(vec![("a".into(), 70), ("b".into(), 30)])));
    assert_eq!(world.count_on("skewed", &nodes), [7, 3, 0, 0]);
}

#[test]
fn a_system_job_runs_on_each_feasible_node_as_nodes_join_and_change() {
    let (mut world, mut nodes) = World::with_nodes(2);
    world.run("agent", JobSpec { datacenters: vec!["dc1".into()], ..job(JobKind::System, 1) });
    nodes.extend([world.add_node(node("late")), world.add_node(in_datacenter("far"))]);
    assert_eq!(world.count_on("agent", &nodes), [1, 1, 1, 0]);

    world.register(nodes[0], in_datacenter("far").into());
    assert_eq!(world.stopping_allocs("agent")[0].stop.as_ref().unwrap().order.cause, StopCause::NodeUnsuited);
    assert_eq!(world.count_on("agent", &nodes), [0, 1, 1, 0]);
}

#[test]
fn preemption_takes_no_more_than_it_needs_and_keeps_the_freed_capacity() {
    let (mut world, _) = World::with_nodes(1);
    let with_priority = |priority, spec| JobSpec { priority, ..spec };
    world.run("low", with_priority(10, job(JobKind::Service, 5)));
    world.run("middle", with_priority(30, job(JobKind::Service, 5)));
    world.run("high", with_priority(90, service(1, |group| group.tasks[0].memory_mb = 300)));
    assert_eq!(obstacles(&world, "high"), [(Obstacle::Memory, 1)]);

    let settings = SchedulerSettings { preempting: vec![JobKind::Service], ..SchedulerSettings::default() };
    world.append_and_settle(Subject::Intent, Event::SchedulerConfigured(settings));
    let victims = world.stopping_allocs("low");
    assert_eq!((victims.len(), world.stopping_allocs("middle").len()), (3, 0));
    for victim in victims {
        world.end(&victim, Outcome::Stopped);
        world.run_for_seconds(1);
        assert_eq!(world.active_allocs("low").len(), 2);
    }
    assert_eq!((world.active_allocs("high").len(), world.stopping_allocs("low").len()), (1, 0));
}

#[test]
fn a_large_job_is_split_into_valid_batches_and_a_small_one_overtakes_it() {
    let (mut world, _) = World::with_nodes(2);
    let tiny = |count| {
        with_group(job(JobKind::Batch, count), |group| {
            group.disk_mb = 0;
            group.tasks[0].cpu_mhz = 0;
            group.tasks[0].memory_mb = 0;
        })
    };
    world.submit("large", tiny(10_000));
    world.submit("small", tiny(1));
    let first = world.scheduler.decide(&world.cluster, world.now).unwrap();
    world.commit(first);
    assert_eq!(world.active_allocs("small").len(), 1);
    assert!(matches!(world.waiting("large")[..], [(_, WaitReason::NextPlan)]));

    let placed = world.active_allocs("large").len();
    world.submit("late", tiny(1));
    let second = world.scheduler.decide(&world.cluster, world.now).unwrap();
    world.commit(second);
    assert_eq!((world.active_allocs("late").len(), world.active_allocs("large").len()), (1, placed));

    world.settle();
    let ordinals: BTreeSet<u32> = world.active_allocs("large").iter().map(|alloc| alloc.placement.ordinal).collect();
    assert_eq!((ordinals.len(), world.cluster.allocs(..).count(), world.waiting("large")), (10_000, 10_002, vec![]));

    // A full sync of this many allocs takes several pages.
    world.reconnect(world.active_allocs("small")[0].node());
    assert!(world.log.last().unwrap().events().any(|event| matches!(event, Event::NodeSynced { pages: 2.., .. })));
}

#[test]
fn a_dry_run_predicts_the_plan() {
    let (mut world, _) = World::with_nodes(1);
    world.run("web", job(JobKind::Service, 2));
    let definition = world.next_version("web", with_new_env(&job(JobKind::Service, 11), "b"));
    let request = DryRun { definition, stop: false, as_of: Index::ZERO };
    let forecast = crate::dry_run(&crate::Config::named("s"), &world.cluster, request, world.now.wall);
    assert_eq!((forecast.groups["g"].placed, forecast.groups["g"].outdated), (8, 2));
    assert!(forecast.waiting.iter().any(|entry| entry.count == 1 && matches!(entry.reason, WaitReason::NoRoom(_))));
}

#[test]
fn a_dry_run_predicts_all_the_rounds_that_a_large_job_takes() {
    let (mut world, _) = World::with_nodes(0);
    let capacity = Resources { cpu_mhz: 1_200_000, memory_mb: 1_200_000, disk_mb: 1_200_000 };
    world.add_node(NodeInfo { capacity, ..node("huge") });
    let forecast = |world: &mut World, count| {
        let request = DryRun {
            definition: world.next_version("web", job(JobKind::Service, count)),
            stop: false,
            as_of: Index::ZERO,
        };
        crate::dry_run(&crate::Config::named("s"), &world.cluster, request, world.now.wall)
    };
    let too_many = forecast(&mut world, 20_000);
    assert_eq!(too_many.groups["g"].placed, 12_000);
    let [waiting] = &too_many.waiting[..] else { panic!("{:?}", too_many.waiting) };
    assert!(waiting.count == 8_000 && matches!(waiting.reason, WaitReason::NoRoom(_)));

    world.run("web", job(JobKind::Service, 11_000));
    let none = forecast(&mut world, 0);
    assert_eq!((none.groups["g"].stopped, none.groups["g"].placed, none.waiting), (11_000, 0, vec![]));
}

/// Visiting each of this job's 300 million slots would take minutes.
#[test]
fn allocs_that_fit_nowhere_are_only_counted() {
    let (mut world, _) = World::with_nodes(10);
    let mut spec = service(Group::MAX_COUNT, |group| group.tasks[0].memory_mb = 5_000);
    spec.groups = (0..300).map(|number| Group { name: number.to_string().into(), ..spec.groups[0].clone() }).collect();
    world.run("vast", spec);
    let waits = world.waiting("vast");
    assert!(waits.len() == 300 && waits.iter().all(|(count, _)| *count == Group::MAX_COUNT), "{waits:?}");
}

#[test]
fn a_job_that_takes_long_to_plan_is_set_aside_and_the_next_goes_ahead() {
    let (mut world, _) = World::with_nodes(1);
    let pattern = |number| condition("${node.unique.name}", Operator::Regexp, &format!(r"\w{{50}}{number}|n0"));
    world.submit("picky", service(1, |group| group.constraints = (0..64).map(pattern).collect()));
    world.submit("small", job(JobKind::Service, 1));
    let draft = world.scheduler.decide(&world.cluster, world.now).unwrap();
    world.commit(draft);
    assert_eq!((world.active_allocs("small").len(), world.active_allocs("picky").len()), (1, 0));
    world.settle();
    assert_eq!(world.active_allocs("picky").len(), 1);
}
