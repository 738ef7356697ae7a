//! Tests of forecasts and of planning a rebalance. The simulator checks both against what then happens.

use std::ops::ControlFlow;
use std::time::Duration;

use orch_model::eval::SchedulerSettings;
use orch_model::forecast::{Forecast, ForecastError, GroupCounts, NodeFate, Scenario, SubmittedJob};
use orch_model::job::{Affinity, JobKind, JobSpec, MigrateStrategy, Operator, Spread, UpdateStrategy};
use orch_model::node::NodeInfo;
use orch_model::rebalance::{Consent, Hindrance, RebalancePlan};
use orch_model::{Event, FormatLevel, Subject};

use super::fixtures::{HEALTH, ONE_BY_ONE, condition, job, node, service, with_group, with_new_env};
use super::world::{World, key};
use crate::{forecast, plan_rebalance};

const NODE_NAME: &str = "${node.unique.name}";

fn foretell(world: &World, scenario: &Scenario) -> Forecast {
    forecast(world.cluster.clone(), scenario, &mut |_| ControlFlow::Continue(())).unwrap()
}

fn draining(nodes: &[&str]) -> Scenario {
    let drained_nodes = nodes.iter().map(ToString::to_string).collect();
    Scenario { drained_nodes, drain_time: Some(Duration::from_hours(1)), ..Scenario::default() }
}

fn running(id: &str, spec: JobSpec) -> Scenario {
    Scenario { jobs: vec![SubmittedJob { key: key(id), spec, stop: false }], ..Scenario::default() }
}

fn migrating(count: u32) -> JobSpec {
    service(count, |group| group.migrate = Some(MigrateStrategy { max_parallel: 1, health: HEALTH }))
}

fn spread_out(spec: JobSpec) -> JobSpec {
    JobSpec { spreads: vec![Spread { attribute: NODE_NAME.into(), weight: 50, targets: Vec::new() }], ..spec }
}

fn preferring(name: &str, spec: JobSpec) -> JobSpec {
    JobSpec {
        affinities: vec![Affinity { condition: condition(NODE_NAME, Operator::Equal, name), weight: 50 }],
        ..spec
    }
}

/// Adds a node with room for `allocs` allocs, whose agent can be rebalanced.
fn add_node(world: &mut World, name: &str, allocs: u64) {
    let mut info = node(name);
    (info.capacity.cpu_mhz, info.capacity.memory_mb, info.capacity.disk_mb) = (100 * allocs, 100 * allocs, 10 * allocs);
    info.attributes.insert(NodeInfo::LEVEL.into(), FormatLevel::NEWEST.to_string());
    world.add_node(info);
}

fn plan(world: &World, consent: Consent) -> RebalancePlan {
    let jobs: Vec<_> = world.cluster.jobs(..).map(|job| job.key().clone()).collect();
    plan_rebalance(world.cluster.clone(), &jobs, consent, &mut |_| ControlFlow::Continue(())).unwrap()
}

fn moves(plan: &RebalancePlan) -> Vec<String> {
    let of_job = plan.jobs.iter().flat_map(|job| job.moves.iter().map(|step| (job.job.id(), step)));
    of_job.map(|(job, step)| format!("{job}: {} to {}", step.from, step.to)).collect()
}

#[test]
fn a_large_drain_comes_to_the_same_end_in_a_few_plans() {
    for (size, most_steps) in [(10, 100), (1_000, 200)] {
        let (mut world, _) = World::with_nodes(0);
        add_node(&mut world, "old", size);
        world.run("web", migrating(size as u32));
        add_node(&mut world, "new", size - 3);
        let mut steps = 0;
        let observer = &mut |_| {
            steps += 1;
            ControlFlow::Continue(())
        };
        let foretold = forecast(world.cluster.clone(), &draining(&["old"]), observer).unwrap();
        let (before, after) = (size as u32, size as u32 - 3);
        let expected = GroupCounts {
            before,
            after,
            moved: after,
            stopped: 3,
            held_until_deadline: 2,
            unplaced: 3,
            ..GroupCounts::default()
        };
        assert_eq!((foretold.groups[0].counts, foretold.nodes[0].1), (expected, NodeFate::DrainedAtDeadline));
        assert!(steps < most_steps, "{steps} steps for {size} allocs");
    }
}

#[test]
fn a_job_that_preempts_is_named_and_one_that_was_blocked_is_told_apart() {
    let (mut world, _) = World::with_nodes(1);
    let settings = SchedulerSettings { preempting: vec![JobKind::Service], ..SchedulerSettings::default() };
    world.append_and_settle(Subject::Intent, Event::SchedulerConfigured(settings));
    world.run("low", job(JobKind::Service, 11));
    let foretold = foretell(&world, &running("high", JobSpec { priority: 90, ..job(JobKind::Service, 3) }));
    let [high, low] = &foretold.groups[..] else { panic!("{foretold:?}") };
    assert_eq!(high.counts, GroupCounts { after: 3, placed: 3, ..GroupCounts::default() });
    let expected = GroupCounts {
        before: 10,
        after: 7,
        stopped: 3,
        preempted: 3,
        unplaced: 4,
        unplaced_before: 1,
        ..GroupCounts::default()
    };
    assert_eq!((low.counts, &low.preempted_by), (expected, &[key("high")].into()));
    assert!(!high.is_contested && !low.is_contested);
}

#[test]
fn work_under_way_is_no_effect_of_the_scenario_and_a_rollout_without_room_is_not_reverted() {
    let (mut world, _) = World::with_nodes(1);
    let web = service(2, |group| group.update = Some(UpdateStrategy { auto_revert: true, ..ONE_BY_ONE }));
    world.submit("web", web.clone());
    let rolled = foretell(&world, &running("web", with_new_env(&web, "2")));
    assert_eq!((rolled.under_way, rolled.groups[0].counts.replaced, rolled.groups[0].counts.placed), (2, 2, 0));

    let too_large = with_group(web, |group| group.tasks[0].memory_mb = 5_000);
    let stuck = foretell(&world, &running("web", too_large));
    assert_eq!((stuck.groups[0].counts.after, stuck.groups[0].counts.unplaced), (2, 2));
}

#[test]
fn groups_that_need_the_same_last_room_are_contested() {
    let (mut world, _) = World::with_nodes(0);
    add_node(&mut world, "old", 2);
    world.run("one", migrating(1));
    world.run("other", migrating(1));
    add_node(&mut world, "new", 1);
    assert!(foretell(&world, &draining(&["old"])).groups.iter().map(|group| group.is_contested).eq([true, true]));
    add_node(&mut world, "spare", 5);
    assert!(foretell(&world, &draining(&["old"])).groups.iter().map(|group| group.is_contested).eq([false, false]));
}

#[test]
fn a_forecast_can_be_cancelled() {
    let (world, _) = World::with_nodes(1);
    let cancelled = forecast(world.cluster, &draining(&["n0"]), &mut |_| ControlFlow::Break(()));
    assert_eq!(cancelled, Err(ForecastError::Cancelled));
}

#[test]
fn a_rebalance_moves_only_what_improves_and_uses_the_room_that_it_frees() {
    let (mut world, _) = World::with_nodes(0);
    add_node(&mut world, "a", 1);
    world.run("second", preferring("b", migrating(1)));
    add_node(&mut world, "c", 4);
    world.run("first", preferring("a", migrating(1)));
    world.run("plain", migrating(1));
    assert_eq!(plan(&world, Consent::default()), RebalancePlan::default());
    add_node(&mut world, "b", 1);
    assert_eq!(moves(&plan(&world, Consent::default())), ["first: c to a", "second: a to b"]);
}

#[test]
fn a_tie_moves_nothing_and_batch_work_moves_only_on_request() {
    let (mut world, _) = World::with_nodes(0);
    add_node(&mut world, "a", 10);
    world.run("web", spread_out(migrating(3)));
    world.run("report", spread_out(job(JobKind::Batch, 2)));
    add_node(&mut world, "b", 10);
    let planned = plan(&world, Consent::default());
    assert_eq!((moves(&planned), planned.skipped[0].hindrance), (vec!["web: a to b".to_owned()], Hindrance::Batch));
    assert_eq!(
        plan(&world, Consent { batch: true, ..Consent::default() }).skipped[0].hindrance,
        Hindrance::NoAttemptLeft
    );
}
