//! Builds each service's configuration from its flags.

use orch_model::Name;

use crate::data_dir::DataDir;
use crate::flags;

pub fn scheduler_config(name: Name, flags: flags::Scheduler) -> orch_scheduler_core::Config {
    let mut config = orch_scheduler_core::Config::named(name);
    set(&mut config.node_grace, flags.node_grace);
    set(&mut config.lost_after, flags.lost_after);
    set(&mut config.orphan_timeout, flags.orphan_timeout);
    config
}

pub fn gc_config(name: Name, flags: flags::Gc) -> orch_gc_core::Config {
    let mut config = orch_gc_core::Config { name, ..Default::default() };
    set(&mut config.graces.unacked, flags.orphan_grace);
    set(&mut config.graces.stop, flags.orphan_grace);
    let retention = &mut config.retention;
    set(&mut retention.allocs, flags.keep_allocs);
    set(&mut retention.evals, flags.keep_allocs);
    set(&mut retention.jobs, flags.keep_jobs);
    set(&mut retention.nodes, flags.keep_nodes);
    set(&mut retention.max_allocs, flags.max_ended);
    set(&mut retention.max_evals, flags.max_ended);
    set(&mut config.compaction.after, flags.compact_after);
    set(&mut config.compaction.bytes, flags.compact_bytes);
    set(&mut config.compaction.retention, flags.archive_retention.map(|retention| retention.0));
    config
}

pub fn node_config(dir: &DataDir, name: Option<Name>, flags: flags::Node) -> orch_node::Config {
    let mut config = orch_node::Config {
        name,
        datacenter: flags.datacenter,
        pool: flags.node_pool,
        class: flags.node_class.unwrap_or_default(),
        meta: flags.meta.into_iter().collect(),
        advertise: flags.advertise,
        cpu_mhz: flags.cpu_mhz,
        memory_mb: flags.memory_mb,
        artifact_max_mb: flags.artifact_max_mb,
        secrets_mb: flags.secrets_mb,
        pass_env: flags.pass_env,
        dynamic_ports: flags.dynamic_ports,
        enable_docker: !flags.disable_docker,
        docker_socket: flags.docker_host,
        host_volumes: flags.host_volume.into_iter().collect(),
        enable_bridge: !flags.disable_bridge,
        bridge_subnet: flags.bridge_subnet.unwrap_or_default(),
        host_networks: flags.host_network.into_iter().collect(),
        privileges: flags.allow,
        ..orch_node::Config::new(dir.path().to_owned())
    };
    set(&mut config.retention.max_allocs, flags.keep_alloc_dirs);
    set(&mut config.retention.disks, flags.keep_disks);
    set(&mut config.retention.disk_percent, flags.max_disk_percent);
    config
}

/// Overrides a service's default only if the flag was given.
fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}
