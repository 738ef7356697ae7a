//! Tells which changes to a job leave its processes alone.

use orch_model::job::{Group, JobSpec, Task};

/// Whether an alloc of the `old` group can become one of the `new` without being replaced.
pub(super) fn is_possible(old: (&JobSpec, &Group), new: (&JobSpec, &Group)) -> bool {
    essence(old) == essence(new)
}

/// What a running process has built in. Every field is named, so that a new one cannot be added without a choice here.
fn essence<'a>((job, group): (&'a JobSpec, &'a Group)) -> impl PartialEq + 'a {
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
        tasks.into_iter().map(task_essence).collect::<Vec<_>>(),
    )
}

fn task_essence(task: &Task) -> impl PartialEq + '_ {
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
