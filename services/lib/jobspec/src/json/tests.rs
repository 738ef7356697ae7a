//! Tests of reading Nomad's JSON into the model, and of writing it back.

use std::time::Duration;

use orch_model::job::{Backoff, Driver, JobVersion, RestartMode};
use orch_model::{Incarnation, Version};
use serde_json::{Value, json};

use super::{Translated, from_model, to_model};

const SECOND: u64 = 1_000_000_000;

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A minimal job, with extra fields merged into the job, its one group and its one task.
fn job(job: Value, group: Value, task: Value) -> Value {
    let task = merged(json!({"Name": "app", "Driver": "raw_exec", "Config": {"command": "true"}}), task);
    let group = merged(json!({"Name": "web", "Tasks": [task]}), group);
    merged(json!({"ID": "shop", "TaskGroups": [group]}), job)
}

fn with_job(fields: Value) -> Value {
    job(fields, json!({}), json!({}))
}

fn with_group(fields: Value) -> Value {
    job(json!({}), fields, json!({}))
}

fn with_task(fields: Value) -> Value {
    job(json!({}), json!({}), fields)
}

fn errors(job: &Value) -> Vec<String> {
    let issues = to_model(job).unwrap_err();
    assert!(issues.iter().all(|issue| job.pointer(&issue.pointer).is_some()), "{issues:?}");
    issues.iter().map(ToString::to_string).collect()
}

/// Asserts that the job has exactly one error, and that it contains `reason`.
#[track_caller]
fn assert_refused(job: Value, reason: &str) {
    let errors = errors(&job);
    assert!(matches!(&errors[..], [only] if only.contains(reason)), "wanted only {reason:?} in {errors:#?}");
}

/// The job as the API would return it.
fn to_api_json(Translated { key, spec, .. }: Translated) -> Value {
    from_model(&JobVersion { job: key, incarnation: Incarnation::from_u128(1), version: Version(3), spec })
}

fn full_job() -> Value {
    let mut full = job(
        json!({
            "ID": "a.b/*é", "Name": "the shop", "Namespace": "team", "Region": "eu", "Priority": 70, "NodePool": "all",
            "Datacenters": ["eu-*"], "Meta": {"owner": "ops"}, "Reschedule": {"DelayFunction": "fibonacci"},
            "AllAtOnce": true, "Update": {"MaxParallel": 3, "AutoRevert": true}, "Migrate": {"MaxParallel": 2},
            "Spreads": [{"Attribute": "${node.datacenter}", "SpreadTarget": [{"Value": "a", "Percent": 60}]}],
            "Constraints": [{"LTarget": "${attr.kernel.version}", "Operand": "version", "RTarget": "~> 6.1"}],
        }),
        json!({
            "Count": 0, "ShutdownDelay": SECOND, "EphemeralDisk": {"SizeMB": 20, "Migrate": true}, "Meta": {"a": ""},
            "Update": {"Canary": 1, "HealthCheck": "manual"}, "Disconnect": {"LostAfter": SECOND, "Replace": false},
            "Scaling": {"Max": 4, "Policy": {"check": [{"target": 0.5}]}},
            "Affinities": [{"LTarget": "${node.class}", "RTarget": "big", "Weight": -20}],
            "Constraints": [{"Operand": "distinct_hosts"}],
            "ReschedulePolicy": {"Unlimited": false, "Attempts": 2, "Interval": 600 * SECOND},
            "Networks": [
                {"DynamicPorts": [{"Label": "http", "To": 80}]},
                {"ReservedPorts": [{"Label": "db", "Value": 5432, "To": -1}]},
            ],
        }),
        json!({
            "User": "nobody", "Env": {"A": "b"}, "Leader": true, "KillSignal": "sigterm", "KillTimeout": 9 * SECOND,
            "ShutdownDelay": 2 * SECOND, "Resources": {"Cores": 2, "MemoryMB": 32, "MemoryMaxMB": 64},
            "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1, "Disabled": true},
            "RestartPolicy": {"Mode": "delay", "Delay": 0},
            "Constraints": [{"LTarget": "${node.class}", "Operand": "regexp", "RTarget": "^a+$"}],
            "Config": {"command": "sh", "args": ["", 8], "work_dir": "/", "oom_score_adj": 5, "denied_envvars": ["A*"]},
        }),
    );
    let tasks = full["TaskGroups"][0]["Tasks"].as_array_mut().unwrap();
    let sidecar = json!({"Name": "proxy", "Leader": false, "Lifecycle": {"Hook": "prestart", "Sidecar": true}});
    tasks.push(merged(tasks[0].clone(), sidecar));
    full
}

#[test]
fn what_is_written_reads_back_the_same() {
    let kinds = ["service", "batch", "system", "sysbatch"].map(|kind| with_job(json!({"Type": kind})));
    for job in kinds.into_iter().chain([full_job()]) {
        let first = to_model(&job).unwrap();
        assert_eq!(first.warnings.len(), if job == full_job() { 2 } else { 0 }, "{:?}", first.warnings);
        assert_eq!(to_model(&to_api_json(first.clone())), Ok(first));
    }
}

#[test]
fn settings_reach_the_model() {
    let Translated { key, spec, .. } = to_model(&full_job()).unwrap();
    let group = &spec.groups[0];
    let task = &spec.groups[0].tasks[0];
    assert_eq!((key.as_str(), spec.priority, group.count), ("team/a.b/*é", 70, 0));
    let ports: Vec<_> = group.ports.iter().map(|port| (port.label.as_str(), port.fixed, port.to)).collect();
    assert_eq!(ports, [("db", Some(5432), None), ("http", None, Some(80))]);
    assert_eq!(task.kill_signal.as_deref(), Some("SIGTERM"));
    assert!(matches!(&task.driver, Driver::RawExec(raw) if raw.args == ["", "8"]));
    let reschedule = group.reschedule.unwrap();
    assert_eq!((reschedule.backoff, reschedule.delay.as_secs()), (Backoff::Fibonacci, 30));
}

#[test]
fn defaults_follow_the_type_of_job() {
    let group = |kind| to_api_json(to_model(&with_job(json!({"Type": kind}))).unwrap())["TaskGroups"][0].take();
    let restart = |kind| group(kind)["Tasks"][0]["RestartPolicy"].take();
    assert_eq!((&restart("system")["Attempts"], &restart("system")["Interval"]), (&json!(2), &json!(1800 * SECOND)));
    assert_eq!((&restart("batch")["Attempts"], &restart("batch")["Interval"]), (&json!(3), &json!(86_400 * SECOND)));
    assert_eq!(group("service")["ReschedulePolicy"]["Unlimited"], true);
    assert_eq!(group("batch")["ReschedulePolicy"]["Attempts"], 1);
    assert_eq!(group("sysbatch")["ReschedulePolicy"], Value::Null);
}

#[test]
fn a_task_inherits_the_restart_fields_that_it_does_not_set() {
    let group = json!({"RestartPolicy": {"Attempts": 7, "Delay": SECOND}});
    let spec =
        to_model(&job(json!({}), group, json!({"RestartPolicy": {"Mode": "delay", "Delay": null}}))).unwrap().spec;
    let policy = spec.groups[0].tasks[0].restart;
    assert_eq!((policy.limit.attempts, policy.limit.interval), (7, Duration::from_mins(30)));
    assert_eq!((policy.delay, policy.mode), (Duration::from_secs(1), RestartMode::Delay));
}

#[test]
fn keys_match_in_any_case_and_zero_values_are_unset() {
    let relaxed = json!({"id": "shop", "priority": 0, "REGION": "", "Novelty": null, "taskgroups": [{
        "name": "web", "Services": [], "Update": {"Stagger": 0},
        "tasks": [{"name": "app", "driver": "raw_exec", "config": {"command": "true"}, "Kind": "", "KillTimeout": 0}],
    }]});
    assert_eq!(to_model(&relaxed), to_model(&with_job(json!({}))));
    assert_refused(with_group(json!({"Count": 1, "count": 2})), "Count is given twice");
}

#[test]
fn a_job_read_from_nomad_can_be_submitted_again() {
    let of_job = json!({"MaxParallel": 1, "HealthCheck": "", "MinHealthyTime": 0, "ProgressDeadline": 0});
    let of_group = json!({"MaxParallel": 1, "MinHealthyTime": 10 * SECOND, "ProgressDeadline": 600 * SECOND});
    let read_back = job(
        json!({"CreateIndex": 8, "Status": "running", "Version": 2, "SubmitTime": 1, "Stop": true, "Update": of_job}),
        json!({"Update": of_group}),
        json!({"Identity": {"Name": "default", "Audience": ["nomadproject.io"], "Env": false}}),
    );
    assert_eq!(to_model(&read_back), to_model(&with_job(json!({"Stop": true}))));
}

#[test]
fn a_group_inherits_the_update_and_migrate_fields_that_it_does_not_set() {
    let group = to_api_json(to_model(&full_job()).unwrap())["TaskGroups"][0].take();
    let update = json!({
        "MaxParallel": 3, "Canary": 1, "AutoRevert": true, "AutoPromote": false, "HealthCheck": "manual",
        "MinHealthyTime": 10 * SECOND, "HealthyDeadline": 300 * SECOND, "ProgressDeadline": 600 * SECOND,
        "Stagger": 30 * SECOND,
    });
    assert_eq!((&group["Update"], &group["Migrate"]["MaxParallel"]), (&update, &json!(2)));
    for (kind, has) in [("service", (true, true)), ("system", (true, false)), ("batch", (false, false))] {
        let group = to_model(&with_job(json!({"Type": kind}))).unwrap().spec.groups.remove(0);
        assert_eq!((group.update.is_some(), group.migrate.is_some()), has, "{kind}");
    }
}

#[test]
fn older_spellings_and_defaults_mean_the_same() {
    for (short, long) in [
        (
            json!({"MaxClientDisconnect": SECOND, "PreventRescheduleOnLost": true}),
            json!({"Disconnect": {"LostAfter": SECOND, "Replace": false}}),
        ),
        (json!({"StopAfterClientDisconnect": SECOND}), json!({"Disconnect": {"StopOnClientAfter": SECOND}})),
        (json!({"Scaling": {"Min": 2, "Max": 3}}), json!({"Count": 2, "Scaling": {"Max": 3}})),
    ] {
        assert_eq!(to_model(&with_group(short)).unwrap(), to_model(&with_group(long)).unwrap());
    }
}

#[test]
fn contradictory_rollouts_and_preferences_are_refused() {
    let spread = |targets| json!({"Spreads": [{"Attribute": "${node.class}", "SpreadTarget": targets}]});
    for (group, reason) in [
        (json!({"Update": {"AutoPromote": true}}), "needs a canary"),
        (json!({"Update": {"MaxParallel": 0, "Canary": 1}}), "needs a max_parallel"),
        (json!({"Update": {"MinHealthyTime": 300 * SECOND}}), "less than its healthy_deadline"),
        (json!({"Update": {"ProgressDeadline": 60 * SECOND}}), "more than its healthy_deadline"),
        (json!({"Migrate": {"HealthCheck": "manual"}}), "unknown health_check"),
        (json!({"Disconnect": {"LostAfter": 1, "StopOnClientAfter": 1}}), "only one of them"),
        (json!({"Disconnect": {}, "MaxClientDisconnect": 1}), "older spellings"),
        (json!({"Count": 5, "Scaling": {"Min": 1, "Max": 4}}), "only 1 to 4"),
        (json!({"Scaling": {"Min": 1}}), "no max"),
        (json!({"Affinities": [{"Operand": "distinct_hosts"}]}), "cannot have the operator"),
        (spread(json!([{"Value": "a", "Percent": 60}, {"Value": "b", "Percent": 60}])), "120 percent"),
        (spread(json!([{"Value": "a"}, {"Value": "a"}])), "another target"),
    ] {
        assert_refused(with_group(group), reason);
    }
    assert_refused(with_job(json!({"Type": "batch", "Update": {"MaxParallel": 1}})), "cannot have the block update");
    assert_refused(with_task(json!({"KillTimeout": 601 * SECOND})), "at least the kill_timeout");
    assert_refused(with_task(json!({"Resources": {"Cores": 1, "CPU": 1}})), "not for both");
    assert_refused(with_task(json!({"Resources": {"MemoryMaxMB": 100}})), "at least the task's memory");
}

#[test]
fn every_problem_is_reported_with_its_location() {
    let job = job(json!({"Priority": 101}), json!({"Cuont": 2}), json!({"Config": {"command": "a", "arg": ["b"]}}));
    assert_eq!(
        errors(&job),
        [
            "priority must be a whole number from 1 to 100, and is 101",
            r#"group "web", task "app": unknown key "arg"; did you mean "args"?"#,
            r#"group "web": unknown key "Cuont"; did you mean "Count"?"#,
        ]
    );
    assert_eq!(to_model(&job).unwrap_err()[1].pointer, "/TaskGroups/0/Tasks/0/Config/arg");
}

#[test]
fn what_orch_cannot_run_is_refused_by_name() {
    assert_refused(with_group(json!({"Services": [{"Name": "a", "Connect": {}}]})), "connect");
    assert_refused(with_group(json!({"Networks": [{"Mode": "cni/own"}]})), "cni/own");
    assert_refused(with_task(json!({"Vault": {}})), "vault");
    assert_refused(with_task(json!({"Driver": "podman", "Config": {"image": "a"}})), "the podman driver");
    let exclusive = json!({"Source": "a", "AccessMode": "single-node-single-writer"});
    assert_refused(with_group(json!({"Volumes": {"a": exclusive}})), "does not support access_mode");
    assert_refused(with_group(json!({"Consul": {"Partition": "other"}})), "partition");
}

#[test]
fn networks_read_back_as_they_were_written() {
    let ports = |port| json!({"Networks": [{"ReservedPorts": [{"Label": "dns", "Value": 53, "HostNetwork": port}]}]});
    let container = |name, network| {
        json!({"Name": name, "Driver": "docker", "Config": {"image": "a", "port_map": {"dns": 5353}},
               "Resources": ports(network), "Services": [{"Name": "a", "PortLabel": "dns", "AddressMode": "driver"}]})
    };
    let check = json!({"Type": "tcp", "Interval": SECOND, "Timeout": SECOND, "AddressMode": "alloc"});
    let group = json!({
        "Networks": [{"Mode": "bridge", "Hostname": "a-${NOMAD_ALLOC_INDEX}", "DNS": {"Servers": ["10.0.0.1"]}}],
        "Services": [{"PortLabel": "80", "AddressMode": "alloc", "EnableTagOverride": true, "Checks": [check]},
                     {"PortLabel": "81"}],
        "Tasks": [container("b", "${meta.network}"), container("a", "lan")],
        "Consul": {"Cluster": "default"},
    });
    let ui = json!({"UI": {"Description": "a", "Links": [{"Label": "b", "URL": "c"}]}});
    let read = to_model(&job(ui, group, json!({}))).unwrap();
    let owners: Vec<_> = read.spec.groups[0].ports.iter().map(|port| port.task.as_deref()).collect();
    assert_eq!((owners, &read.warnings[..]), (vec![Some("a"), Some("b")], &[][..]));
    assert_eq!(to_model(&to_api_json(read.clone())), Ok(read));
}

#[test]
fn a_network_that_cannot_work_is_refused() {
    let shared = |value| json!([{"Label": "a", "Value": value, "IgnoreCollision": true}]);
    for (networks, reason) in [
        (json!([{"Mode": "brige"}]), r#"did you mean "bridge"?"#),
        (json!([{"Mode": "bridge"}, {"Mode": "none"}]), "only one of"),
        (json!([{"Hostname": "a b"}]), "not a valid hostname"),
        (json!([{"DNS": {"Servers": ["10.0.0.1:8600"]}}]), "not an IP address"),
        (json!([{"DNS": {"Searches": ["a\nnameserver b"]}}]), "not one word"),
        (json!([{"DynamicPorts": shared(0)}]), "only for a static port"),
        (json!([{"Mode": "bridge", "ReservedPorts": shared(80)}]), "only for the network mode"),
    ] {
        assert_refused(with_group(json!({"Networks": networks})), reason);
    }
    assert_refused(with_group(json!({"Services": [{"AddressMode": "alloc"}]})), "needs the network mode");
}

#[test]
fn what_nomad_ignores_gets_a_warning() {
    let warnings = to_model(&with_task(json!({"Resources": {"Networks": [{"MBits": 10}]}}))).unwrap().warnings;
    assert!(matches!(&warnings[..], [only] if only.message.contains("mbits has no effect")));
}

#[test]
fn disk_in_a_task_and_preferences_in_a_system_job_get_a_warning() {
    let spread = json!({"Spreads": [{"Attribute": "${node.class}"}]});
    for (job, pointer) in [
        (with_task(json!({"Resources": {"DiskMB": 10}})), "/TaskGroups/0/Tasks/0/Resources/DiskMB"),
        (job(json!({"Type": "system"}), spread, json!({})), "/TaskGroups/0/Spreads"),
    ] {
        let warnings = to_model(&job).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.pointer == pointer), "{warnings:?}");
    }
}

#[test]
fn restarts_that_do_not_fit_are_only_a_warning_on_a_task() {
    let warnings = to_model(&with_task(json!({"RestartPolicy": {"Attempts": 200}}))).unwrap().warnings;
    assert!(matches!(&warnings[..], [only] if only.message.contains("do not fit")));
}

#[test]
fn invalid_values_are_refused() {
    for name in ["..", "a/b", "alloc"] {
        assert_refused(with_task(json!({"Name": name})), "task's directory");
    }
    assert_refused(with_job(json!({"ID": "a b"})), "space");
    assert_refused(with_job(json!({"ID": "a\u{1b}"})), "control character");
    assert_refused(with_job(json!({"Namespace": "a/b"})), "not a valid namespace");
    assert_refused(with_job(json!({"Type": "bach"})), r#"did you mean "batch"?"#);
    assert_refused(with_job(json!({"Meta": {"a": "x".repeat(300_000)}})), "when stored");
    assert_refused(job(json!({"Type": "system"}), json!({"Count": 2}), json!({})), "once on each node");
    assert_refused(with_group(json!({"Count": 1_000_001})), "from 0 to 1000000");
    assert_refused(with_group(json!({"RestartPolicy": {"Attempts": 200}})), "do not fit");
    assert_refused(with_group(json!({"ReschedulePolicy": {"Attempts": 3}})), "while unlimited");
    let too_short = json!({"Attempts": 3, "Interval": 60 * SECOND, "Unlimited": false});
    assert_refused(with_group(json!({"ReschedulePolicy": too_short})), "at least 2m");
    assert_refused(with_group(json!({"Networks": [{"DynamicPorts": [{"Label": "a"}, {"Label": "a"}]}]})), "same label");
    assert_refused(with_task(json!({"KillSignal": "SIGTREM"})), r#"did you mean "SIGTERM"?"#);
    assert_refused(with_task(json!({"KillTimeout": "5s"})), "nanoseconds");
    assert_refused(with_task(json!({"Env": {"A=B": "c"}})), "env key");
    assert_refused(with_task(json!({"LogConfig": {"MaxFiles": 30}})), "300 MB of disk");
    assert_refused(with_task(json!({"Lifecycle": {"Hook": "prestart"}})), "no main task");
    for (left, operator, right, reason) in [
        ("a", "regexp", "(", "a ( is never closed"),
        ("a", "version", "> x", "not a range"),
        ("a", "is_set", "b", "left out"),
        ("a", "distinct_property", "0", "1 or more"),
        ("${node.clas}", "=", "b", "${node.class}"),
    ] {
        assert_refused(
            with_job(json!({"Constraints": [{"LTarget": left, "Operand": operator, "RTarget": right}]})),
            reason,
        );
    }
}

#[test]
fn any_value_in_any_place_is_either_refused_or_kept() {
    fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
        for (key, inner) in value.as_object().into_iter().flatten() {
            pointers(inner, format!("{here}/{key}"), all);
        }
        for (number, inner) in value.as_array().into_iter().flatten().enumerate() {
            pointers(inner, format!("{here}/{number}"), all);
        }
        all.push(here);
    }
    let mut all = Vec::new();
    pointers(&full_job(), String::new(), &mut all);
    for pointer in all {
        for odd in [json!(null), json!(-1), json!(u64::MAX), json!(0.5), json!("\0"), json!([[]]), json!({"": 1})] {
            let mut job = full_job();
            *job.pointer_mut(&pointer).unwrap() = odd;
            match to_model(&job) {
                Ok(read) => assert_eq!(to_model(&to_api_json(read.clone())).unwrap().spec, read.spec, "{pointer}"),
                Err(_) => assert!(!errors(&job).is_empty()),
            }
        }
    }
}

#[test]
fn drivers_and_volumes_read_back_as_they_were_written() {
    let docker = json!({
        "image": "a:1", "image_pull_timeout": "1m30s", "ports": ["http"], "port_map": [{"http": 80}], "init": "true",
        "labels": {"a.b": "c"}, "ulimit": [{"nofile": "1:2"}, {"nproc": 3}], "cap_add": ["CAP_NET_RAW"],
        "auth": [{"username": "u"}], "logging": {"type": "journald", "config": [{"tag": "t"}]},
        "mounts": [{"type": "tmpfs", "target": "/t", "tmpfs_options": [{"size": 9}]}], "devices": [{"host_path": "/d"}],
        "mount": [{"target": "/v", "volume_options": [{"driver_config": [{"name": "n", "options": {"o": "p"}}]}]}],
    });
    let exec = json!({"command": "a", "pid_mode": "host", "ipc_mode": "private", "cap_drop": ["ALL"]});
    let no_entrypoint = json!({"image": "a", "entrypoint": []});
    for (driver, config) in [("docker", docker), ("docker", no_entrypoint), ("exec", exec)] {
        let group = json!({
            "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
            "Volumes": {"data": {"Type": "host", "Source": "disk", "AccessMode": "single-node-reader-only"}},
        });
        let mounts = json!([{"Volume": "data", "Destination": "/data", "PropagationMode": "host-to-task"}]);
        let task = json!({"Driver": driver, "Config": config, "VolumeMounts": mounts});
        let model = to_model(&job(json!({}), group, task)).unwrap();
        assert!(model.spec.groups[0].volumes[0].read_only);
        assert_eq!(to_model(&to_api_json(model.clone())).unwrap().spec, model.spec);
    }
}

#[test]
fn a_java_config_is_returned_as_it_was_written() {
    let full = json!({
        "jar_path": "local/a.jar", "class": "a.Main", "class_path": "local/lib/*", "jvm_options": ["-Xmx1g"],
        "args": ["b"], "work_dir": "/local", "pid_mode": "host", "ipc_mode": "host", "cap_add": ["chown"],
        "cap_drop": ["all"],
    });
    for config in [full, json!({"jar_path": "a.jar"}), json!({"class": "Main"})] {
        let model = to_model(&with_task(json!({"Driver": "java", "Config": config}))).unwrap();
        assert_eq!(to_api_json(model)["TaskGroups"][0]["Tasks"][0]["Config"], config);
    }
}

#[test]
fn errors_in_a_java_config_are_named() {
    let java = |config| with_task(json!({"Driver": "java", "Config": config}));
    assert_refused(java(json!({"args": ["a"]})), "neither jar_path nor class");
    assert_refused(java(Value::Null), "neither jar_path nor class");
    assert_refused(java(json!({"jar_path": "", "class": "", "class_path": "a"})), "neither jar_path nor class");
    assert_refused(java(json!({"jar_path": "a.jar", "class_path": "a"})), "class_path has no effect without class");
    assert_refused(java(json!({"jar_path": ["a.jar"]})), "jar_path");
    assert_refused(java(json!({"class": "A", "jvm_option": ["-Xmx1g"]})), r#"did you mean "jvm_options"?"#);
    assert_refused(java(json!({"class": "A", "work_dir": "local"})), "absolute path");
}

#[test]
fn the_values_of_a_config_are_converted_as_in_hcl() {
    let docker = |config| to_model(&with_task(json!({"Driver": "docker", "Config": config}))).unwrap();
    let loose = json!({
        "image": 1, "auth": {"password": 1234}, "init": "1", "oom_score_adj": "5",
        "mount": {"type": "tmpfs", "target": "/t", "tmpfs_options": {"mode": "448"}},
    });
    let strict = json!({
        "image": "1", "auth": [{"password": "1234"}], "init": true, "oom_score_adj": 5,
        "mount": [{"type": "tmpfs", "target": "/t", "tmpfs_options": [{"mode": 448}]}],
    });
    assert_eq!(docker(loose), docker(strict));
}

#[test]
fn a_bad_reference_is_reported_at_its_own_line_and_a_missing_driver_causes_no_other_error() {
    let mounts = json!([{"Volume": "a", "Destination": "/a"}]);
    let task = json!({"Driver": "docker", "Config": {"image": "a", "ports": ["http"]}, "VolumeMounts": mounts});
    let pointers: Vec<_> = to_model(&with_task(task)).unwrap_err().into_iter().map(|issue| issue.pointer).collect();
    assert_eq!(pointers, ["/TaskGroups/0/Tasks/0/Config/ports", "/TaskGroups/0/Tasks/0/VolumeMounts/0"]);

    let group = json!({"Volumes": {"a": {"Source": "a"}}});
    assert_refused(job(json!({}), group, json!({"Driver": "podman", "VolumeMounts": mounts})), "the podman driver");
}

#[test]
fn errors_in_a_container_or_a_mount_are_named() {
    let docker = |config| with_task(json!({"Driver": "docker", "Config": merged(json!({"image": "a"}), config)}));
    assert_refused(docker(json!({"netwrk_mode": "host"})), r#"did you mean "network_mode"?"#);
    assert_refused(docker(json!({"ports": ["http"]})), "which the group lacks");
    assert_refused(docker(json!({"volumes": ["/data"]})), "SOURCE:TARGET");
    assert_refused(docker(json!({"cap_add": ["flying"]})), "no capability");
    assert_refused(docker(json!({"image_pull_timeout": "soon"})), "not a duration");
    assert_refused(docker(json!({"mount": [{"type": "bind", "target": "/a"}]})), "needs a source");
    assert_refused(with_group(json!({"Volumes": {"a": {"Type": "csi", "Source": "a", "PerAlloc": true}}})), "CSI");
    let mount = json!({"VolumeMounts": [{"Volume": "a", "Destination": "/a"}]});
    assert_refused(with_task(mount.clone()), "the group has none");
    assert_refused(job(json!({}), json!({"Volumes": {"a": {"Source": "a"}}}), mount), "raw_exec has no root");
}

fn with_check(fields: Value) -> Value {
    let check = merged(json!({"Type": "http", "Path": "/", "Interval": SECOND, "Timeout": SECOND}), fields);
    let service = json!({
        "PortLabel": "http", "Tags": ["a"], "Weights": {"Passing": 3}, "CheckRestart": {"Limit": 3}, "Checks": [check],
    });
    with_group(json!({"Networks": [{"DynamicPorts": [{"Label": "http"}]}], "Services": [service]}))
}

#[test]
fn a_service_gets_its_names_and_is_written_as_it_was_read() {
    let secure =
        json!({"Protocol": "https", "TLSSkipVerify": true, "Header": {"A": ["b"]}, "InitialStatus": "warning"});
    let script =
        json!({"Type": "script", "Path": "", "Command": "true", "TaskName": "app", "CheckRestart": {"Grace": 0}});
    for check in [secure, script, json!({"Type": "tcp", "Path": "", "PortLabel": "22", "FailuresBeforeCritical": 2})] {
        let read = to_model(&with_check(check)).unwrap();
        let service = &read.spec.groups[0].services[0];
        assert_eq!((&*service.name, &*service.checks[0].name), ("shop-web", "service: \"shop-web\" check"));
        assert_eq!(service.checks[0].restart.unwrap().limit, 3);
        assert_eq!(to_model(&to_api_json(read.clone())).unwrap(), read);
    }
}

#[test]
fn a_check_that_cannot_be_run_is_refused() {
    for (check, reason) in [
        (json!({"Type": "udp"}), "grpc"),
        (json!({"Interval": 0}), "interval must be at least"),
        (json!({"PortLabel": "none"}), "has no port"),
        (json!({"PortLabel": "70000"}), "has no port"),
        (json!({"TaskName": "none"}), "cannot belong to task"),
        (json!({"Path": "http://elsewhere.invalid/"}), "not a whole URL"),
        (json!({"Header": {"A": ["b\r\nC: d"]}}), "control characters"),
        (json!({"AddressMode": "driver"}), "address_mode"),
        (json!({"OnUpdate": "ignore"}), "on_update ignores"),
        (json!({"Type": "script", "Command": "true"}), "must name its task"),
    ] {
        assert_refused(with_check(check), reason);
    }
    assert_refused(with_group(json!({"MaxRunDuration": SECOND})), "only for batch");
}

#[test]
fn what_would_have_no_effect_is_warned_of() {
    let cases = [
        (with_job(json!({"Update": {"Stagger": 5 * SECOND}})), "stagger has no effect"),
        (with_job(json!({"AllAtOnce": true})), "all_at_once has no effect"),
        (
            with_group(json!({"EphemeralDisk": {"Sticky": true}, "Update": {"Canary": 1}})),
            "a canary starts with an empty",
        ),
        (with_group(json!({"Cuont": 0})), "did you mean \"Count\""),
        (with_group(json!({"ReschedulePolicy": {"Unlimted": false}})), "did you mean \"Unlimited\""),
    ];
    for (job, words) in cases {
        let warnings = to_model(&job).unwrap().warnings;
        assert!(matches!(&warnings[..], [only] if only.message.contains(words)), "{words}: {warnings:?}");
    }
}

#[test]
fn regular_expressions_are_bounded_by_their_compiled_size() {
    let with_patterns = |pattern: &str| {
        let each =
            |number| json!({"LTarget": "${node.class}", "Operand": "regexp", "RTarget": format!("{pattern}{number}")});
        with_job(json!({"Constraints": Vec::from_iter((0..64).map(each))}))
    };
    assert!(to_model(&with_patterns(r"\w{100}")).is_ok());
    assert!(errors(&with_patterns(r"\pL{100}"))[0].contains("past 2 MiB when compiled"));
}
