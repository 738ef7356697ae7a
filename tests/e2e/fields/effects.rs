//! Declares what a change to each field of the job model does.

use orch_tests::cluster::Cluster;

use self::Effect::*;
use super::probes;

#[derive(Clone, Copy)]
pub enum Effect {
    /// Tasks are started with the field, so a change replaces their allocs.
    Replaces,
    /// The allocs are kept. This probe checks the effect of a change on a running cluster.
    Probed(fn(&mut Cluster)),
    /// Only the scheduler uses the field, and reads it for each plan.
    Schedules,
    /// Only the API uses the field, and reads it for each request.
    Shown,
    /// The field is a struct whose fields have a row of their own.
    Parts,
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
            (Replaces, "name meta"),
            (Parts, "groups"),
            (
                Schedules,
                "priority datacenters node_pool constraints affinities spreads periodic parameterized dependencies",
            ),
            (Shown, "ui"),
            (Probed(probes::another_type_is_refused), "kind"),
            (Probed(probes::another_region_is_refused), "region"),
            (Probed(probes::all_at_once_is_warned_of), "all_at_once"),
            (SetByOrch, "origin level"),
        ],
    ),
    (
        "Group",
        "/groups/0",
        &[
            (Replaces, "name meta disk_mb disk_policy network ports volumes"),
            (Parts, "tasks"),
            (Schedules, "count constraints reschedule affinities spreads update migrate disconnect"),
            (Shown, "scaling restart"),
            (Probed(probes::the_service_is_registered_again), "services"),
            (Probed(probes::the_time_limit_applies), "max_run_duration"),
            (Probed(probes::the_shutdown_delay_applies), "shutdown_delay"),
        ],
    ),
    (
        "Task",
        "/groups/0/tasks/0",
        &[
            (
                Replaces,
                "name driver user env meta cpu_mhz cores memory_mb memory_max_mb volume_mounts artifacts templates \
             logs payload_file lifecycle",
            ),
            (Schedules, "constraints affinities"),
            (Probed(probes::the_service_is_registered_again), "services"),
            (Probed(probes::the_restart_policy_applies), "restart"),
            (Probed(probes::the_kill_settings_apply), "kill_signal kill_timeout"),
            (Probed(probes::the_shutdown_delay_applies), "shutdown_delay"),
            (Shown, "actions"),
            (Probed(probes::the_leader_ends_the_others), "leader"),
        ],
    ),
    (
        "UpdateStrategy",
        "/groups/0/update",
        &[
            (Schedules, "max_parallel health progress_deadline canary auto_promote auto_revert"),
            (Probed(probes::stagger_is_warned_of), "stagger"),
        ],
    ),
    (
        "Disconnect",
        "/groups/0/disconnect",
        &[
            (Schedules, "lost_after irreplaceable reconcile"),
            (Probed(probes::the_task_stops_after_a_disconnect), "stop_on_node_after"),
        ],
    ),
    (
        "HealthRule",
        "/groups/0/update/health",
        &[(Probed(probes::the_health_rule_applies), "check min_healthy_time deadline")],
    ),
    (
        "RestartPolicy",
        "/groups/0/tasks/0/restart",
        &[(Probed(probes::the_restart_policy_applies), "limit delay mode render_templates")],
    ),
    (
        "RetryLimit",
        "/groups/0/tasks/0/restart/limit",
        &[(Probed(probes::the_restart_policy_applies), "attempts interval")],
    ),
    (
        "Service",
        "/groups/0/services/0",
        &[(
            Probed(probes::the_service_is_registered_again),
            "name provider port address address_mode task listing enable_tag_override on_update checks",
        )],
    ),
    (
        "Listing",
        "/groups/0/services/0/listing",
        &[(
            Probed(probes::the_service_is_registered_again),
            "tags canary_tags meta canary_meta tagged_addresses weights",
        )],
    ),
    (
        "Weights",
        "/groups/0/services/0/listing/weights",
        &[(Probed(probes::the_service_is_registered_again), "passing warning")],
    ),
    (
        "Check",
        "/groups/0/services/0/checks/0",
        &[(
            Probed(probes::the_check_is_reconfigured),
            "name probe port address_mode task interval timeout initial_status thresholds on_update restart notes",
        )],
    ),
    (
        "Thresholds",
        "/groups/0/services/0/checks/0/thresholds",
        &[(Probed(probes::the_check_is_reconfigured), "passing warning critical")],
    ),
    (
        "HttpProbe",
        "/groups/0/services/0/checks/0/probe/http",
        &[(Probed(probes::the_check_is_reconfigured), "method path headers body tls")],
    ),
    (
        "Tls",
        "/groups/0/services/0/checks/0/probe/http/tls",
        &[(Probed(probes::the_check_is_reconfigured), "server_name skip_verify")],
    ),
    (
        "CheckRestart",
        "/groups/0/services/0/checks/0/restart",
        &[(Probed(probes::the_check_is_reconfigured), "limit grace ignore_warnings")],
    ),
    ("Constraint", "/constraints/0", &[(Schedules, "left operator right")]),
    ("Affinity", "/affinities/0", &[(Schedules, "condition weight")]),
    ("Spread", "/spreads/0", &[(Schedules, "attribute weight targets")]),
    ("Dependency", "/dependencies/0", &[(Schedules, "job condition")]),
    ("Periodic", "/periodic", &[(Schedules, "crons singular time_zone prohibit_overlap enabled")]),
    ("Parameterized", "/parameterized", &[(Schedules, "payload meta_required meta_optional")]),
    ("ReschedulePolicy", "/groups/0/reschedule", &[(Schedules, "limit delay backoff max_delay")]),
    ("MigrateStrategy", "/groups/0/migrate", &[(Schedules, "max_parallel health")]),
    ("Ui", "/ui", &[(Shown, "description links")]),
    ("Scaling", "/groups/0/scaling", &[(Shown, "min max enabled policy")]),
    ("TaskAction", "/groups/0/tasks/0/actions/0", &[(Shown, "name command args")]),
    ("Origin", "/origin", &[(SetByOrch, "parent dispatch")]),
    ("Dispatch", "/origin/dispatch", &[(SetByOrch, "payload token defaults")]),
    ("Network", "/groups/0/network", &[(Replaces, "mode hostname dns")]),
    ("Dns", "/groups/0/network/dns", &[(Replaces, "servers searches options")]),
    ("Port", "/groups/0/ports/0", &[(Replaces, "label fixed to task host_network shared")]),
    ("Volume", "/groups/0/volumes/0", &[(Replaces, "name source read_only")]),
    (
        "VolumeMount",
        "/groups/0/tasks/0/volume_mounts/0",
        &[(Replaces, "volume destination read_only propagation selinux_label")],
    ),
    ("Logs", "/groups/0/tasks/0/logs", &[(Replaces, "max_files max_file_mb disabled")]),
    ("Lifecycle", "/groups/0/tasks/1/lifecycle", &[(Replaces, "hook sidecar")]),
    (
        "Artifact",
        "/groups/0/tasks/0/artifacts/0",
        &[(Replaces, "source destination mode options headers insecure chown")],
    ),
    (
        "Template",
        "/groups/0/tasks/0/templates/0",
        &[(
            Replaces,
            "source destination on_change splay mode uid gid left_delimiter right_delimiter env once wait \
             error_on_missing_key",
        )],
    ),
    (
        "ChangeScript",
        "/groups/0/tasks/0/templates/0/on_change/script",
        &[(Replaces, "command args timeout fail_on_error")],
    ),
    ("TemplateWait", "/groups/0/tasks/0/templates/0/wait", &[(Replaces, "min max")]),
    (
        "RawExec",
        "/groups/0/tasks/1/driver/raw_exec",
        &[(Replaces, "command args work_dir oom_score_adj denied_envvars")],
    ),
    (
        "Exec",
        "/groups/0/tasks/2/driver/exec",
        &[(Replaces, "command args work_dir host_pid host_ipc cap_add cap_drop")],
    ),
    (
        "Docker",
        "/groups/0/tasks/0/driver/docker",
        &[(
            Replaces,
            "image image_pull_timeout force_pull auth auth_soft_fail load entrypoint command args work_dir \
             hostname labels init interactive tty healthchecks logging network_mode network_aliases ipv4_address \
             ipv6_address mac_address dns_servers dns_search_domains dns_options extra_hosts ports port_map \
             volumes volume_driver mount readonly_rootfs storage_opt memory_hard_limit cpu_hard_limit \
             cpu_cfs_period cpuset_cpus pids_limit shm_size oom_score_adj ulimit sysctl privileged cap_add \
             cap_drop group_add security_opt devices runtime pid_mode ipc_mode uts_mode userns_mode cgroupns",
        )],
    ),
    ("RegistryAuth", "/groups/0/tasks/0/driver/docker/auth", &[(Replaces, "username password email server_address")]),
    ("Healthchecks", "/groups/0/tasks/0/driver/docker/healthchecks", &[(Replaces, "disable")]),
    ("Logging", "/groups/0/tasks/0/driver/docker/logging", &[(Replaces, "driver config")]),
    (
        "Device",
        "/groups/0/tasks/0/driver/docker/devices/0",
        &[(Replaces, "host_path container_path cgroup_permissions")],
    ),
    (
        "Mount",
        "/groups/0/tasks/0/driver/docker/mount/0",
        &[(Replaces, "type source target readonly bind_options volume_options tmpfs_options")],
    ),
    ("BindOptions", "/groups/0/tasks/0/driver/docker/mount/0/bind_options", &[(Replaces, "propagation")]),
    ("TmpfsOptions", "/groups/0/tasks/0/driver/docker/mount/0/tmpfs_options", &[(Replaces, "size mode")]),
    (
        "VolumeOptions",
        "/groups/0/tasks/0/driver/docker/mount/0/volume_options",
        &[(Replaces, "no_copy labels driver_config")],
    ),
    (
        "VolumeDriver",
        "/groups/0/tasks/0/driver/docker/mount/0/volume_options/driver_config",
        &[(Replaces, "name options")],
    ),
];
