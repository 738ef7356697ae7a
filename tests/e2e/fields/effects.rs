//! Declares what a change to each field of the job model does.

use orch_tests::cluster::Cluster;

use self::Effect::*;
use super::probes;

#[derive(Clone, Copy)]
pub enum Effect {
    /// Tasks are started with the field, so a change replaces their allocs.
    ReplacesAllocs,
    /// The allocs are not replaced. The function checks on a running cluster that a change takes effect, is refused or
    /// gets a warning.
    InPlace(fn(&mut Cluster)),
    /// Only the scheduler uses the field, and reads it for each plan.
    ReadByScheduler,
    /// Only the API uses the field, and reads it for each request.
    ReadByApi,
    /// The field is a struct whose fields have a row of their own in [`EFFECTS`].
    Nested,
    /// No user can change the field.
    SetByOrch,
}

/// A struct's name, a JSON pointer to an instance of it in the test's job, and its field names grouped by effect.
type Row = (&'static str, &'static str, &'static [(Effect, &'static str)]);

pub const EFFECTS: &[Row] = &[
    (
        "JobSpec",
        "",
        &[
            (ReplacesAllocs, "name meta"),
            (Nested, "groups"),
            (
                ReadByScheduler,
                "priority datacenters node_pool constraints affinities spreads periodic parameterized dependencies",
            ),
            (ReadByApi, "ui"),
            (InPlace(probes::another_type_is_refused), "kind"),
            (InPlace(probes::another_region_is_refused), "region"),
            (InPlace(probes::all_at_once_is_warned_of), "all_at_once"),
            (SetByOrch, "origin level"),
        ],
    ),
    (
        "Group",
        "/groups/0",
        &[
            (ReplacesAllocs, "name meta disk_mb disk_policy network ports volumes"),
            (Nested, "tasks"),
            (ReadByScheduler, "count constraints reschedule affinities spreads update migrate disconnect"),
            (ReadByApi, "scaling restart"),
            (InPlace(probes::the_service_is_registered_again), "services"),
            (InPlace(probes::the_time_limit_applies), "max_run_duration"),
            (InPlace(probes::the_shutdown_delay_applies), "shutdown_delay"),
        ],
    ),
    (
        "Task",
        "/groups/0/tasks/0",
        &[
            (
                ReplacesAllocs,
                "name driver user env meta cpu_mhz cores memory_mb memory_max_mb volume_mounts artifacts templates \
             logs payload_file lifecycle",
            ),
            (ReadByScheduler, "constraints affinities"),
            (InPlace(probes::the_service_is_registered_again), "services"),
            (InPlace(probes::the_restart_policy_applies), "restart"),
            (InPlace(probes::the_kill_settings_apply), "kill_signal kill_timeout"),
            (InPlace(probes::the_shutdown_delay_applies), "shutdown_delay"),
            (ReadByApi, "actions"),
            (InPlace(probes::the_leader_ends_the_others), "leader"),
        ],
    ),
    (
        "UpdateStrategy",
        "/groups/0/update",
        &[
            (ReadByScheduler, "max_parallel health progress_deadline canary auto_promote auto_revert"),
            (InPlace(probes::stagger_is_warned_of), "stagger"),
        ],
    ),
    (
        "Disconnect",
        "/groups/0/disconnect",
        &[
            (ReadByScheduler, "lost_after irreplaceable reconcile"),
            (InPlace(probes::the_task_stops_after_a_disconnect), "stop_on_node_after"),
        ],
    ),
    (
        "HealthRule",
        "/groups/0/update/health",
        &[(InPlace(probes::the_health_rule_applies), "check min_healthy_time deadline")],
    ),
    (
        "RestartPolicy",
        "/groups/0/tasks/0/restart",
        &[(InPlace(probes::the_restart_policy_applies), "limit delay mode render_templates")],
    ),
    (
        "RetryLimit",
        "/groups/0/tasks/0/restart/limit",
        &[(InPlace(probes::the_restart_policy_applies), "attempts interval")],
    ),
    (
        "Service",
        "/groups/0/services/0",
        &[(
            InPlace(probes::the_service_is_registered_again),
            "name provider port address address_mode task listing enable_tag_override on_update checks",
        )],
    ),
    (
        "Listing",
        "/groups/0/services/0/listing",
        &[(
            InPlace(probes::the_service_is_registered_again),
            "tags canary_tags meta canary_meta tagged_addresses weights",
        )],
    ),
    (
        "Weights",
        "/groups/0/services/0/listing/weights",
        &[(InPlace(probes::the_service_is_registered_again), "passing warning")],
    ),
    (
        "Check",
        "/groups/0/services/0/checks/0",
        &[(
            InPlace(probes::the_check_is_reconfigured),
            "name probe port address_mode task interval timeout initial_status thresholds on_update restart notes",
        )],
    ),
    (
        "Thresholds",
        "/groups/0/services/0/checks/0/thresholds",
        &[(InPlace(probes::the_check_is_reconfigured), "passing warning critical")],
    ),
    (
        "HttpProbe",
        "/groups/0/services/0/checks/0/probe/http",
        &[(InPlace(probes::the_check_is_reconfigured), "method path headers body tls")],
    ),
    (
        "Tls",
        "/groups/0/services/0/checks/0/probe/http/tls",
        &[(InPlace(probes::the_check_is_reconfigured), "server_name skip_verify")],
    ),
    (
        "CheckRestart",
        "/groups/0/services/0/checks/0/restart",
        &[(InPlace(probes::the_check_is_reconfigured), "limit grace ignore_warnings")],
    ),
    ("Constraint", "/constraints/0", &[(ReadByScheduler, "left operator right")]),
    ("Affinity", "/affinities/0", &[(ReadByScheduler, "condition weight")]),
    ("Spread", "/spreads/0", &[(ReadByScheduler, "attribute weight targets")]),
    ("Dependency", "/dependencies/0", &[(ReadByScheduler, "job condition")]),
    ("Periodic", "/periodic", &[(ReadByScheduler, "crons singular time_zone prohibit_overlap enabled")]),
    ("Parameterized", "/parameterized", &[(ReadByScheduler, "payload meta_required meta_optional")]),
    ("ReschedulePolicy", "/groups/0/reschedule", &[(ReadByScheduler, "limit delay backoff max_delay")]),
    ("MigrateStrategy", "/groups/0/migrate", &[(ReadByScheduler, "max_parallel health")]),
    ("Ui", "/ui", &[(ReadByApi, "description links")]),
    ("Scaling", "/groups/0/scaling", &[(ReadByApi, "min max enabled policy")]),
    ("TaskAction", "/groups/0/tasks/0/actions/0", &[(ReadByApi, "name command args")]),
    ("Origin", "/origin", &[(SetByOrch, "parent dispatch")]),
    ("Dispatch", "/origin/dispatch", &[(SetByOrch, "payload token defaults")]),
    ("Network", "/groups/0/network", &[(ReplacesAllocs, "mode hostname dns")]),
    ("Dns", "/groups/0/network/dns", &[(ReplacesAllocs, "servers searches options")]),
    ("Port", "/groups/0/ports/0", &[(ReplacesAllocs, "label fixed to task host_network shared")]),
    ("Volume", "/groups/0/volumes/0", &[(ReplacesAllocs, "name source read_only")]),
    (
        "VolumeMount",
        "/groups/0/tasks/0/volume_mounts/0",
        &[(ReplacesAllocs, "volume destination read_only propagation selinux_label")],
    ),
    ("Logs", "/groups/0/tasks/0/logs", &[(ReplacesAllocs, "max_files max_file_mb disabled")]),
    ("Lifecycle", "/groups/0/tasks/1/lifecycle", &[(ReplacesAllocs, "hook sidecar")]),
    (
        "Artifact",
        "/groups/0/tasks/0/artifacts/0",
        &[(ReplacesAllocs, "source destination mode options headers insecure chown")],
    ),
    (
        "Template",
        "/groups/0/tasks/0/templates/0",
        &[(
            ReplacesAllocs,
            "source destination on_change splay mode uid gid left_delimiter right_delimiter env once wait \
             error_on_missing_key",
        )],
    ),
    (
        "ChangeScript",
        "/groups/0/tasks/0/templates/0/on_change/script",
        &[(ReplacesAllocs, "command args timeout fail_on_error")],
    ),
    ("TemplateWait", "/groups/0/tasks/0/templates/0/wait", &[(ReplacesAllocs, "min max")]),
    (
        "RawExec",
        "/groups/0/tasks/1/driver/raw_exec",
        &[(ReplacesAllocs, "command args work_dir oom_score_adj denied_envvars")],
    ),
    (
        "Exec",
        "/groups/0/tasks/2/driver/exec",
        &[(ReplacesAllocs, "command args work_dir host_pid host_ipc cap_add cap_drop")],
    ),
    (
        "Java",
        "/groups/0/tasks/3/driver/java",
        &[(ReplacesAllocs, "jar_path class class_path jvm_options args work_dir"), (Nested, "sandbox")],
    ),
    (
        "SandboxOptions",
        "/groups/0/tasks/3/driver/java/sandbox",
        &[(ReplacesAllocs, "host_pid host_ipc cap_add cap_drop")],
    ),
    (
        "Docker",
        "/groups/0/tasks/0/driver/docker",
        &[(
            ReplacesAllocs,
            "image image_pull_timeout force_pull auth auth_soft_fail load entrypoint command args work_dir \
             hostname labels init interactive tty healthchecks logging network_mode network_aliases ipv4_address \
             ipv6_address mac_address dns_servers dns_search_domains dns_options extra_hosts ports port_map \
             volumes volume_driver mount readonly_rootfs storage_opt memory_hard_limit cpu_hard_limit \
             cpu_cfs_period cpuset_cpus pids_limit shm_size oom_score_adj ulimit sysctl privileged cap_add \
             cap_drop group_add security_opt devices runtime pid_mode ipc_mode uts_mode userns_mode cgroupns",
        )],
    ),
    (
        "RegistryAuth",
        "/groups/0/tasks/0/driver/docker/auth",
        &[(ReplacesAllocs, "username password email server_address")],
    ),
    ("Healthchecks", "/groups/0/tasks/0/driver/docker/healthchecks", &[(ReplacesAllocs, "disable")]),
    ("Logging", "/groups/0/tasks/0/driver/docker/logging", &[(ReplacesAllocs, "driver config")]),
    (
        "Device",
        "/groups/0/tasks/0/driver/docker/devices/0",
        &[(ReplacesAllocs, "host_path container_path cgroup_permissions")],
    ),
    (
        "Mount",
        "/groups/0/tasks/0/driver/docker/mount/0",
        &[(ReplacesAllocs, "type source target readonly bind_options volume_options tmpfs_options")],
    ),
    ("BindOptions", "/groups/0/tasks/0/driver/docker/mount/0/bind_options", &[(ReplacesAllocs, "propagation")]),
    ("TmpfsOptions", "/groups/0/tasks/0/driver/docker/mount/0/tmpfs_options", &[(ReplacesAllocs, "size mode")]),
    (
        "VolumeOptions",
        "/groups/0/tasks/0/driver/docker/mount/0/volume_options",
        &[(ReplacesAllocs, "no_copy labels driver_config")],
    ),
    (
        "VolumeDriver",
        "/groups/0/tasks/0/driver/docker/mount/0/volume_options/driver_config",
        &[(ReplacesAllocs, "name options")],
    ),
];
