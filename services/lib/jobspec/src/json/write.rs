//! Writes a job as Nomad's API returns it.

use std::time::Duration;

use orch_model::job::{
    Constraint, DiskPolicy, Group, JobVersion, Labels, ReschedulePolicy, RestartPolicy, RetryLimit, Task,
};
use serde_json::Value;

use super::object::object;
use super::object_reader::is_zero;
use super::policy::{BACKOFFS, MODES};
use super::task::HOOKS;
use super::unsupported::{self, Unsupported};
use super::{action, artifact, driver, launch, network, preferences, rollout, scaling, service, template, volume};

/// Writes the job with every default filled in. The caller must add `Status`, `Stop`, `Stable`, `SubmitTime` and the
/// indexes.
pub fn from_model(version: &JobVersion) -> Value {
    let spec = &version.spec;
    let mut job = object!({
        "ID": version.job.id(),
        "Namespace": version.job.namespace(),
        "Version": version.version,
        "Name": spec.name,
        "Type": spec.kind.as_str(),
        "Region": spec.region,
        "Priority": spec.priority,
        "Datacenters": spec.datacenters,
        "NodePool": spec.node_pool,
        "Constraints": non_empty_list(spec.constraints.iter().map(constraint)),
        "Meta": non_empty_map(&spec.meta),
        "TaskGroups": non_empty_list(spec.groups.iter().map(|group| write_group(version, group))),
        "Affinities": preferences::write_affinities(&spec.affinities),
        "Spreads": preferences::write_spreads(&spec.spreads),
        "UI": spec.ui.as_ref().map(|ui| object!({
            "Description": ui.description,
            "Links": non_empty_list(ui.links.iter().map(|(label, url)| object!({"Label": label, "Url": url}))),
        })),
        "AllAtOnce": spec.all_at_once,
        "Update": Value::Null,
        "NomadTokenID": "",
        "ConsulNamespace": "",
        "StatusDescription": "",
        "VaultNamespace": "",
    });
    launch::write(spec, &mut job);
    with_null_keys(job, unsupported::JOB)
}

fn write_group(version: &JobVersion, group: &Group) -> Value {
    object!({
        "Name": group.name,
        "Count": group.count,
        "Constraints": non_empty_list(group.constraints.iter().map(constraint)),
        "Meta": non_empty_map(&group.meta),
        "RestartPolicy": restart(group.restart),
        "ReschedulePolicy": group.reschedule.map(reschedule),
        "Scaling": group.scaling.as_ref().map(|block| scaling::write_scaling(version, &group.name, block)),
        "Affinities": preferences::write_affinities(&group.affinities),
        "Spreads": preferences::write_spreads(&group.spreads),
        "Update": group.update.map(rollout::write_update),
        "Migrate": group.migrate.map(rollout::write_migrate),
        "Disconnect": rollout::write_disconnect(group.disconnect),
        "EphemeralDisk": object!({
            "SizeMB": group.disk_mb,
            "Sticky": group.disk_policy != DiskPolicy::Scratch,
            "Migrate": group.disk_policy == DiskPolicy::Migrate,
        }),
        "Networks": network::write(group, None),
        "ShutdownDelay": (!group.shutdown_delay.is_zero()).then(|| nanos(group.shutdown_delay)),
        "Services": non_empty_list(group.services.iter().map(service::write)),
        "MaxRunDuration": group.max_run_duration.map(nanos),
        "Volumes": volume::write_volumes(&group.volumes),
        "Tasks": non_empty_list(group.tasks.iter().map(|task| write_task(group, task))),
        "MaxClientDisconnect": Value::Null,
        "StopAfterClientDisconnect": Value::Null,
        "PreventRescheduleOnLost": false,
        "Consul": Value::Null,
    })
}

fn write_task(group: &Group, task: &Task) -> Value {
    let resources = object!({
        "CPU": task.cpu_mhz, "Cores": task.cores, "MemoryMB": task.memory_mb,
        "MemoryMaxMB": task.memory_max_mb.unwrap_or(0), "DiskMB": 0, "IOPS": 0, "SecretsMB": 0,
        "Networks": network::write(group, Some(&task.name)),
    });
    let task = object!({
        "Name": task.name,
        "Driver": task.driver.name(),
        "Config": driver::write_config(&task.driver),
        "User": task.user.as_deref().unwrap_or_default(),
        "Env": non_empty_map(&task.env),
        "Meta": non_empty_map(&task.meta),
        "Constraints": non_empty_list(task.constraints.iter().map(constraint)),
        "Affinities": preferences::write_affinities(&task.affinities),
        "Resources": with_null_keys(resources, unsupported::RESOURCES),
        "RestartPolicy": restart(task.restart),
        "KillSignal": task.kill_signal.as_deref().unwrap_or_default(),
        "KillTimeout": nanos(task.kill_timeout),
        "ShutdownDelay": nanos(task.shutdown_delay),
        "LogConfig": object!({
            "MaxFiles": task.logs.max_files, "MaxFileSizeMB": task.logs.max_file_mb, "Disabled": task.logs.disabled,
        }),
        "VolumeMounts": non_empty_list(task.volume_mounts.iter().map(volume::write_mount)),
        "Services": non_empty_list(task.services.iter().map(service::write)),
        "Actions": non_empty_list(task.actions.iter().map(action::write)),
        "Artifacts": non_empty_list(task.artifacts.iter().map(artifact::write)),
        "Templates": non_empty_list(task.templates.iter().map(template::write)),
        "Leader": task.leader,
        "DispatchPayload": task.payload_file.as_ref().map(|file| object!({"File": file})),
        "Lifecycle": lifecycle(task),
        "Kind": "",
        "Consul": Value::Null,
        "ScalingPolicies": Value::Null,
    });
    with_null_keys(task, unsupported::TASK)
}

pub fn lifecycle(task: &Task) -> Option<Value> {
    task.lifecycle.map(|lifecycle| object!({"Hook": keyword_for(&HOOKS, lifecycle.hook), "Sidecar": lifecycle.sidecar}))
}

pub fn constraint(constraint: &Constraint) -> Value {
    object!({"LTarget": constraint.left, "Operand": constraint.operator.as_str(), "RTarget": constraint.right})
}

fn restart(policy: RestartPolicy) -> Value {
    object!({
        "Attempts": policy.limit.attempts,
        "Interval": nanos(policy.limit.interval),
        "Delay": nanos(policy.delay),
        "Mode": keyword_for(&MODES, policy.mode),
        "RenderTemplates": policy.render_templates,
    })
}

fn reschedule(policy: ReschedulePolicy) -> Value {
    let limit = policy.limit.unwrap_or(RetryLimit { attempts: 0, interval: Duration::ZERO });
    object!({
        "Unlimited": policy.limit.is_none(),
        "Attempts": limit.attempts,
        "Interval": nanos(limit.interval),
        "Delay": nanos(policy.delay),
        "DelayFunction": keyword_for(&BACKOFFS, policy.backoff),
        "MaxDelay": nanos(policy.max_delay),
    })
}

/// Removes the fields that hold zero values, as Nomad does in a network and a port.
pub fn without_zeros(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !is_zero(value));
    }
    object
}

/// Adds the keys of unsupported features as null. Nomad always sends them, and clients rely on that.
fn with_null_keys(mut object: Value, absent: &[Unsupported]) -> Value {
    if let Some(fields) = object.as_object_mut() {
        for part in absent {
            fields.entry(part.key).or_insert(Value::Null);
        }
    }
    object
}

/// Collects a list. An empty one becomes `None`, because Go writes it as null.
pub fn non_empty_list(items: impl Iterator<Item = Value>) -> Option<Vec<Value>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

pub fn non_empty_map(labels: &Labels) -> Option<&Labels> {
    (!labels.is_empty()).then_some(labels)
}

pub fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}

/// The keyword in the table `words` that stands for `meaning`.
pub fn keyword_for<T: PartialEq>(words: &[(&'static str, T)], meaning: T) -> Option<&'static str> {
    words.iter().find(|(_, known)| *known == meaning).map(|&(word, _)| word)
}
