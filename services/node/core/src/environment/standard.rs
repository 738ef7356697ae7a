//! The `NOMAD_*` variables.

use std::net::SocketAddr;
use std::path::Path;

use orch_model::job::Task;
use orch_model::node::NodeInfo;

use super::{INTERFACE, Variables};
use crate::{AttemptSpec, TaskDirs};

/// In `NOMAD_<KIND>_<label>` variables of these kinds, Nomad replaces the special characters of a port's label. In the
/// others it keeps the label as written.
const SANITIZED_LABEL_KINDS: [&str; 4] = ["PORT", "HOST_PORT", "IP", "ADDR"];

pub fn of_alloc(attempt_spec: &AttemptSpec, info: &NodeInfo) -> Variables {
    let (placement, job) = (attempt_spec.placement(), &attempt_spec.job().spec);
    let variables = [
        ("ALLOC_ID", placement.alloc.to_string()),
        ("SHORT_ALLOC_ID", placement.alloc.short()),
        ("ALLOC_NAME", placement.name()),
        ("ALLOC_INDEX", placement.ordinal.to_string()),
        ("JOB_ID", placement.job.id().to_owned()),
        ("JOB_NAME", job.name.to_string()),
        ("GROUP_NAME", placement.group.to_string()),
        ("NAMESPACE", placement.job.namespace().to_owned()),
        ("REGION", job.region.to_string()),
        ("DC", info.datacenter.to_string()),
        ("PARENT_CGROUP", format!("orch-{}", placement.node)),
    ];
    prefixed(variables.into_iter().chain(job.parent().map(|parent| ("JOB_PARENT_ID", parent.to_string()))))
}

pub fn of_task(attempt_spec: &AttemptSpec, directories: &TaskDirs) -> Variables {
    let task = attempt_spec.task();
    let path = |path: &Path| path.to_string_lossy().into_owned();
    let variables = [
        ("TASK_NAME", task.name.to_string()),
        ("ALLOC_DIR", path(&directories.shared)),
        ("TASK_DIR", path(&directories.local)),
        ("SECRETS_DIR", path(&directories.secrets)),
        ("CPU_LIMIT", attempt_spec.cpu_mhz().to_string()),
        ("CPU_CORES", cpu_list(attempt_spec.cores())),
        ("MEMORY_LIMIT", task.memory_mb.to_string()),
    ];
    prefixed(variables.into_iter().chain(task.memory_max_mb.map(|max_mb| ("MEMORY_MAX_LIMIT", max_mb.to_string()))))
}

fn prefixed<'a>(variables: impl Iterator<Item = (&'a str, String)>) -> Variables {
    variables.map(|(name, value)| (format!("NOMAD_{name}"), value)).collect()
}

/// The port variables, such as `NOMAD_PORT_<label>`. Those for a port of another task end in `<task>_<label>`. `task`
/// is `None` for group-level blocks.
pub fn of_ports(attempt_spec: &AttemptSpec, task: Option<&Task>) -> Variables {
    let mut named = Vec::new();
    // The group's come first, so that a task's own port wins over one of the same label.
    for allocated in &attempt_spec.placement().ports {
        let (inner, host) = (allocated.inner(), SocketAddr::new(attempt_spec.host_address(allocated), allocated.port));
        let mut values = vec![
            ("PORT", inner.to_string()),
            ("ALLOC_PORT", inner.to_string()),
            ("HOST_PORT", host.port().to_string()),
            ("IP", host.ip().to_string()),
            ("HOST_IP", host.ip().to_string()),
            ("ADDR", host.to_string()),
            ("HOST_ADDR", host.to_string()),
        ];
        if let Some(address) = attempt_spec.alloc_address() {
            let own = [address.to_string(), format!("{address}:{inner}"), INTERFACE.into()];
            values.extend(["ALLOC_IP", "ALLOC_ADDR", "ALLOC_INTERFACE"].into_iter().zip(own));
        }
        let other_task = allocated.task.as_ref().filter(|owner| task.is_none_or(|task| task.name != **owner));
        if allocated.task.is_some() && other_task.is_none() {
            values.push((if host.is_ipv4() { "IPv4" } else { "IPv6" }, host.ip().to_string()));
        }
        let label =
            other_task.map_or_else(|| allocated.label.to_string(), |owner| format!("{owner}_{}", allocated.label));
        for (kind, value) in values {
            let written = format!("NOMAD_{kind}_{label}");
            let [as_in_nomad, for_shells] = spellings(&written);
            named
                .push(([if SANITIZED_LABEL_KINDS.contains(&kind) { as_in_nomad } else { written }, for_shells], value));
        }
    }
    under_both_names(named)
}

/// The `NOMAD_META_<key>` variables. Each key is also set in upper case, unless another key has that spelling.
pub fn of_meta(meta: &[(String, String)]) -> Variables {
    let upper_case = meta.iter().map(|(key, value)| (key.to_uppercase(), value.clone()));
    let all = upper_case.chain(meta.iter().cloned());
    under_both_names(all.map(|(key, value)| (spellings(&format!("NOMAD_META_{key}")), value)).collect())
}

/// Sets each value under both of `[name, alias]`. Where an alias equals the name of another value, that other value
/// wins.
fn under_both_names(named: Vec<([String; 2], String)>) -> Variables {
    let aliases = named.iter().map(|([_, alias], value)| (alias.clone(), value.clone()));
    aliases.chain(named.iter().map(|([name, _], value)| (name.clone(), value.clone()))).collect()
}

/// Two spellings of a name that has a user's key in it: Nomad's, which keeps dots, and one that a shell can read.
pub fn spellings(name: &str) -> [String; 2] {
    let as_in_nomad =
        name.bytes().map(|byte| if byte.is_ascii_alphanumeric() || byte == b'.' { byte.into() } else { '_' });
    let for_shells = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    [as_in_nomad.collect::<String>(), for_shells.collect()]
}

/// Formats ascending core numbers as the kernel does: `0-2,7`.
pub fn cpu_list(cores: &[u16]) -> String {
    let run = |run: &[u16]| match run {
        [first, .., last] => format!("{first}-{last}"),
        only => only.iter().map(u16::to_string).collect(),
    };
    cores.chunk_by(|&low, &high| low.checked_add(1) == Some(high)).map(run).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_are_listed_in_runs() {
        assert_eq!([&[][..], &[3], &[0, 1, 2, 7, 12, 13]].map(cpu_list), ["", "3", "0-2,7,12-13"]);
    }

    #[test]
    fn a_keys_second_spelling_gives_way_to_another_key() {
        let meta = of_meta(&[("a_b".into(), "plain".into()), ("a.b".into(), "dotted".into())]);
        assert_eq!([&meta["NOMAD_META_a_b"], &meta["NOMAD_META_a.b"]], ["plain", "dotted"]);
    }
}
