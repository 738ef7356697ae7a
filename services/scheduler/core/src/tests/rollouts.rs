//! Deployments: their pace, their canaries, their deadlines and their reverts.

use orch_model::alloc::Outcome;
use orch_model::deployment::{DeploymentStatus, FailureCause};
use orch_model::job::{JobKind, JobSpec, UpdateStrategy};
use orch_model::{Event, Subject, Version};

use super::fixtures::{ONE_BY_ONE, job, release, with};
use super::world::{World, key};

/// Three healthy copies of version 0, and version 1 just submitted.
fn updating(kind: JobKind, update: UpdateStrategy) -> (World, JobSpec) {
    let (mut world, _) = World::with_nodes(3);
    let spec = with(job(kind, if kind == JobKind::System { 1 } else { 3 }), |group| group.update = Some(update));
    world.run("web", spec.clone());
    world.judge("web", true);
    assert_eq!(world.deployment("web").status, DeploymentStatus::Successful);
    world.run("web", release(&spec, "b"));
    (world, spec)
}

/// Plays willing nodes until the rollout rests, and returns how many allocs it stopped at each step.
fn roll(world: &mut World) -> Vec<usize> {
    let step = || {
        let stopped = world.obey("web");
        world.judge("web", true);
        (stopped > 0).then_some(stopped)
    };
    std::iter::from_fn(step).collect()
}

fn promote(world: &mut World) {
    let deployment = world.deployment("web").deployment;
    world.tell(Subject::Intent, Event::DeploymentPromoted { deployment, job: key("web"), groups: ["g".into()].into() });
}

#[test]
fn a_rollout_takes_down_no_more_than_max_parallel() {
    for kind in [JobKind::Service, JobKind::System] {
        let (mut world, _) = updating(kind, UpdateStrategy { max_parallel: 2, ..ONE_BY_ONE });
        assert_eq!(roll(&mut world), [2, 1]);
        assert_eq!((world.versions("web"), world.deployment("web").status), (vec![1; 3], DeploymentStatus::Successful));
        assert!(world.cluster.job(&key("web")).unwrap().latest.stable);
    }
}

#[test]
fn a_bad_version_is_reverted_at_its_deadline_across_a_failover() {
    let (mut world, spec) = updating(JobKind::Service, UpdateStrategy { auto_revert: true, ..ONE_BY_ONE });
    world.obey("web");
    world.judge("web", false);
    world.pass(59);
    world.fail_over();
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![0, 0, 1], DeploymentStatus::Running));

    world.pass(1);
    let failed = world.cluster.deployments_of(world.incarnation("web")).nth(1).unwrap().state.status;
    assert_eq!(failed, DeploymentStatus::Failed { cause: FailureCause::ProgressDeadline, revert_to: Some(Version(0)) });
    assert_eq!(world.cluster.job(&key("web")).unwrap().spec(), &spec);
    world.judge("web", true);
    assert_eq!(roll(&mut world), [1]);
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![2; 3], DeploymentStatus::Successful));
}

#[test]
fn healthy_canaries_wait_for_a_promotion_past_the_deadline() {
    let (mut world, _) = updating(JobKind::Service, UpdateStrategy { canary: 2, ..ONE_BY_ONE });
    world.judge("web", true);
    world.pass(100);
    assert_eq!((world.versions("web"), world.deployment("web").groups["g"].due), (vec![0, 0, 0, 1, 1], None));

    promote(&mut world);
    assert_eq!(roll(&mut world), [3]);
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![1; 3], DeploymentStatus::Successful));
}

#[test]
fn a_copy_that_is_lost_during_a_trial_comes_back_as_it_was() {
    let (mut world, _) = updating(JobKind::Service, UpdateStrategy { canary: 1, auto_promote: true, ..ONE_BY_ONE });
    let old = world.staying("web").remove(0);
    world.end(&old, Outcome::Stopped);
    assert_eq!(world.versions("web"), [0, 0, 1, 0]);

    world.judge("web", true);
    roll(&mut world);
    assert_eq!((world.versions("web"), world.deployment("web").status), (vec![1; 3], DeploymentStatus::Successful));
}

#[test]
fn the_canaries_of_a_failed_or_superseded_version_are_stopped() {
    let (mut world, spec) = updating(JobKind::Service, UpdateStrategy { canary: 1, ..ONE_BY_ONE });
    world.run("web", release(&spec, "c"));
    assert_eq!((world.obey("web"), world.versions("web")), (1, vec![0, 0, 0, 2]));

    let deployment = world.deployment("web").deployment;
    world.tell(Subject::Intent, Event::DeploymentFailRequested { deployment, job: key("web") });
    assert_eq!((world.obey("web"), world.versions("web")), (1, vec![0; 3]));
}

#[test]
fn a_paused_rollout_neither_moves_nor_runs_out_of_time() {
    let (mut world, _) = updating(JobKind::Service, ONE_BY_ONE);
    let deployment = world.deployment("web").deployment;
    world.tell(Subject::Intent, Event::DeploymentPauseSet { deployment, job: key("web"), paused: true });
    assert_eq!(roll(&mut world), [1]);
    world.pass(100);
    world.tell(Subject::Intent, Event::DeploymentPauseSet { deployment, job: key("web"), paused: false });
    assert_eq!((roll(&mut world), world.deployment("web").status), (vec![1, 1], DeploymentStatus::Successful));
}

#[test]
fn a_system_job_s_canaries_are_a_share_of_its_nodes() {
    let (mut world, _) = updating(JobKind::System, UpdateStrategy { canary: 30, max_parallel: 3, ..ONE_BY_ONE });
    assert_eq!(roll(&mut world), [1]);
    promote(&mut world);
    assert_eq!((roll(&mut world), world.deployment("web").status), (vec![2], DeploymentStatus::Successful));
}
