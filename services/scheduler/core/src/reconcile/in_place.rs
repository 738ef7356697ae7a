//! The phase that moves allocs to a new version of their job without restarting them, where the change allows that.

use std::collections::BTreeMap;

use orch_model::Version;
use orch_model::job::{Group, JobSpec, Task};
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::context::Context;
use super::slots::GroupState;
use crate::placement::DistinctRules;

/// Updates in place each of `allocs` that needs no restart and may stay on its node. Returns the others, which are
/// *outdated* and have to be replaced.
pub(super) fn update<'a>(cx: &mut Context, state: &GroupState, allocs: Vec<&'a Alloc>) -> Vec<&'a Alloc> {
    let mut outdated = Vec::new();
    let mut is_compatible_by_version: BTreeMap<Version, bool> = BTreeMap::new();
    let mut distinct = DistinctRules::new(cx.cluster, state.job.spec(), state.group, &cx.alloc_counts);
    for alloc in allocs {
        let may_stay_on_node = cx.cluster.node(alloc.node()).is_some_and(|node| {
            let is_over_limit = distinct.remove_if_over_limit(node.id, node.info());
            !is_over_limit && cx.fleet.is_feasible(node)
        });
        let is_compatible = is_compatible_by_version.entry(alloc.version());
        if may_stay_on_node && *is_compatible.or_insert_with(|| needs_no_restart(cx.cluster, alloc, state)) {
            cx.plan.update(alloc, &state.job.latest.definition);
        } else {
            outdated.push(alloc);
        }
    }
    cx.plan.changes_mut(&state.group.name).outdated = outdated.len() as u32;
    outdated
}

fn needs_no_restart(cluster: &Cluster, alloc: &Alloc, state: &GroupState) -> bool {
    let (Some(old_job), Some(old_group)) = (cluster.definition_of(alloc), cluster.group_of(alloc)) else {
        return false;
    };
    destructive_fields(&old_job.spec, old_group) == destructive_fields(state.job.spec(), state.group)
}

/// Returns the fields whose change needs new processes, which Nomad calls a destructive update. Every field of a group
/// and of a task is named, so that a new field does not compile until it has been classified here.
fn destructive_fields<'a>(job: &'a JobSpec, group: &'a Group) -> impl PartialEq + 'a {
    let Group {
        meta,
        disk_mb,
        network,
        ports,
        volumes,
        tasks,
        name: _,
        count: _,
        scaling: _,
        constraints: _,
        restart: _,
        reschedule: _,
        shutdown_delay: _,
        affinities: _,
        spreads: _,
        update: _,
        migrate: _,
        disconnect: _,
        services: _,
        max_run_duration: _,
        disk_policy,
    } = group;
    let mut ports: Vec<_> = ports.iter().collect();
    ports.sort_by_key(|port| (&port.task, &port.label));
    let mut tasks: Vec<_> = tasks.iter().collect();
    tasks.sort_by_key(|task| &task.name);
    (
        (&job.name, &job.meta),
        meta,
        disk_mb,
        disk_policy,
        (network, ports),
        volumes,
        tasks.into_iter().map(destructive_task_fields).collect::<Vec<_>>(),
    )
}

fn destructive_task_fields(task: &Task) -> impl PartialEq + '_ {
    let Task {
        name,
        driver,
        user,
        env,
        meta,
        cpu_mhz,
        memory_mb,
        volume_mounts,
        artifacts,
        templates,
        cores,
        memory_max_mb,
        affinities: _,
        logs,
        lifecycle,
        constraints: _,
        restart: _,
        kill_signal: _,
        kill_timeout: _,
        shutdown_delay: _,
        actions: _,
        leader: _,
        payload_file,
        services: _,
    } = task;
    (
        name,
        (driver, artifacts, templates, payload_file, volume_mounts),
        user,
        env,
        meta,
        cpu_mhz,
        cores,
        memory_mb,
        memory_max_mb,
        logs,
        lifecycle,
    )
}
