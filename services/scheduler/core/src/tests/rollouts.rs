//! Tests of deployments: `max_parallel`, canaries, progress deadlines and reverts.

use orch_model::alloc::Outcome;
use orch_model::deployment::{DeploymentStatus, FailureCause};
use orch_model::job::{JobKind, JobSpec, UpdateStrategy};
use orch_model::{Event, Subject, Version};

use super::fixtures::{ONE_BY_ONE, job, with_group, with_new_env};
use super::world::{World, key};

/// Sets up three healthy allocs of version 0, with version 1 just submitted. Also returns the spec of version 0.
fn start_update(kind: JobKind, update: UpdateStrategy) -> (World, JobSpec) {
    let (mut world, _) = World::with_nodes(3);
    let spec = with_group(job(kind, if kind == JobKind::System { 1 } else { 3 }), |group| group.update = Some(update));
    world.run("web", spec.clone());
    world.report_health("web", true);
    assert_eq!(world.deployment("web").status, DeploymentStatus::Successful);
    world.run("web", with_new_env(&spec, "b"));
    (world, spec)
}

/// Ends each stopped alloc and reports each new one as healthy, until the deployment stops no more. Returns how many
/// allocs it stopped at each step.
fn drive_rollout(world: &mut World) -> Vec<usize> {
    let step = || {
        let stopped = world.end_stopping("web");
        world.report_health("web", true);
        (stopped > 0).then_some(stopped)
    };
    std::iter::from_fn(step).collect()
}

fn promote(world: &mut World) {
    let deployment = world.deployment("web").deployment;
    world.append_and_settle(
        Subject::Intent,
        Event::DeploymentPromoted { deployment, job: key("web"), groups: ["g".into()].into() },
    );
}

#[test]
fn a_rollout_takes_down_no_more_than_max_parallel() {
    for kind in [JobKind::Service, JobKind::System] {
        let (mut world, _) = start_update(kind, UpdateStrategy { max_parallel: 2, ..ONE_BY_ONE });
        assert_eq!(drive_rollout(&mut world), [2, 1]);
        assert_eq!((world.versions("web"), world.deployment("web").status), (vec![1; 3], DeploymentStatus::Successful));
        assert!(world.cluster.job(&key("web")).unwrap().latest.stable);
    }
}

#[test]
fn a_bad_version_is_reverted_at_its_deadline_across_a_failover() {
    let (mut world, spec) = start_update(JobKind::Service, UpdateStrategy { auto_revert: true, ..ONE_BY_ONE });
    world.end_stopping("web");
    world.report_health("web", false);
    world.run_for_seconds(59);
    world.fail_over();
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![0, 0, 1], DeploymentStatus::Running));

    world.run_for_seconds(1);
    let failed = world.cluster.deployments_of(world.incarnation("web")).nth(1).unwrap().state.status;
    assert_eq!(failed, DeploymentStatus::Failed { cause: FailureCause::ProgressDeadline, revert_to: Some(Version(0)) });
    assert_eq!(world.cluster.job(&key("web")).unwrap().spec(), &spec);
    world.report_health("web", true);
    assert_eq!(drive_rollout(&mut world), [1]);
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![2; 3], DeploymentStatus::Successful));
}

#[test]
fn healthy_canaries_wait_for_a_promotion_past_the_deadline() {
    let (mut world, _) = start_update(JobKind::Service, UpdateStrategy { canary: 2, ..ONE_BY_ONE });
    world.report_health("web", true);
    world.run_for_seconds(100);
    assert_eq!((world.versions("web"), world.deployment("web").groups["g"].due), (vec![0, 0, 0, 1, 1], None));

    promote(&mut world);
    assert_eq!(drive_rollout(&mut world), [3]);
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![1; 3], DeploymentStatus::Successful));
}

#[test]
fn an_alloc_that_ends_before_the_promotion_comes_back_at_its_old_version() {
    let (mut world, _) = start_update(JobKind::Service, UpdateStrategy { canary: 1, auto_promote: true, ..ONE_BY_ONE });
    let old = world.active_allocs("web").remove(0);
    world.end(&old, Outcome::Stopped);
    assert_eq!(world.versions("web"), [0, 0, 1, 0]);

    world.report_health("web", true);
    drive_rollout(&mut world);
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![1; 3], DeploymentStatus::Successful));
}

#[test]
fn the_canaries_of_a_failed_or_superseded_version_are_stopped() {
    let (mut world, spec) = start_update(JobKind::Service, UpdateStrategy { canary: 1, ..ONE_BY_ONE });
    world.run("web", with_new_env(&spec, "c"));
    assert_eq!((world.end_stopping("web"), world.versions("web")), (1, vec![0, 0, 0, 2]));

    let deployment = world.deployment("web").deployment;
    world.append_and_settle(Subject::Intent, Event::DeploymentFailRequested { deployment, job: key("web") });
    assert_eq!((world.end_stopping("web"), world.versions("web")), (1, vec![0; 3]));
}

#[test]
fn a_paused_rollout_neither_moves_nor_runs_out_of_time() {
    let (mut world, _) = start_update(JobKind::Service, ONE_BY_ONE);
    let deployment = world.deployment("web").deployment;
    world.append_and_settle(Subject::Intent, Event::DeploymentPauseSet { deployment, job: key("web"), paused: true });
    assert_eq!(drive_rollout(&mut world), [1]);
    world.run_for_seconds(100);
    world.append_and_settle(Subject::Intent, Event::DeploymentPauseSet { deployment, job: key("web"), paused: false });
    assert_eq!((drive_rollout(&mut world), world.deployment("web").status), (vec![1, 1], DeploymentStatus::Successful));
}

#[test]
fn a_system_jobs_canaries_are_a_percentage_of_its_nodes() {
    let (mut world, _) = start_update(JobKind::System, UpdateStrategy { canary: 30, max_parallel: 3, ..ONE_BY_ONE });
    assert_eq!(drive_rollout(&mut world), [1]);
    promote(&mut world);
    assert_eq!((drive_rollout(&mut world), world.deployment("web").status), (vec![2], DeploymentStatus::Successful));
}
