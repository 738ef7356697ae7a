//! Reads a `task`.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::Name;
use orch_model::job::{Lifecycle, LifecycleHook, Logs, RestartPolicy, Task};

use super::job::check_name;
use super::object_reader::{ObjectReader, hcl_name, quote, suggest};
use super::{
    Level, action, artifact, constraint, driver, launch, limits, network, policy, preferences, service, template,
    unsupported, volume,
};

const DEFAULT_CPU_MHZ: u64 = 100;
const DEFAULT_MEMORY_MB: u64 = 300;
const DEFAULT_KILL_TIMEOUT: Duration = Duration::from_secs(5);

pub const HOOKS: [(&str, LifecycleHook); 3] = [
    ("prestart", LifecycleHook::Prestart),
    ("poststart", LifecycleHook::Poststart),
    ("poststop", LifecycleHook::Poststop),
];

const SIGNALS: &str = "SIGABRT SIGALRM SIGBUS SIGCHLD SIGCONT SIGFPE SIGHUP SIGILL SIGINT SIGIO SIGKILL SIGPIPE \
    SIGPROF SIGQUIT SIGSEGV SIGSTOP SIGSYS SIGTERM SIGTRAP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGUSR1 SIGUSR2 SIGWINCH \
    SIGXCPU SIGXFSZ";

/// What the group's earlier tasks have used, to detect conflicts.
#[derive(Default)]
pub struct Siblings {
    names: BTreeSet<Name>,
    leader: Option<Name>,
    pub ports: network::Ports,
}

/// Reads one task. `inherited` is the group's restart policy, and `disk_mb` is the size of its ephemeral disk.
pub fn read(task: &mut ObjectReader, inherited: RestartPolicy, disk_mb: u64, siblings: &mut Siblings) -> Task {
    let name = Name::from(task.required_text("Name", "a task"));
    task.prefix_messages("task", &name);
    check_name(task, "Name", &name, limits::SHORT_NAME_BYTES);
    if matches!(name.as_str(), "." | ".." | "alloc") || name.contains(['/', '\\']) {
        let help = "it may hold no slash or backslash, and may not be \".\", \"..\" or \"alloc\"";
        task.error_with_help("Name", "this name cannot be used for the task's directory", help);
    }
    if !siblings.names.insert(name.clone()) {
        task.error("Name", "another task in the group has the same name");
    }
    let leader = task.flag("Leader").unwrap_or(false);
    if leader && let Some(other) = siblings.leader.replace(name.clone()) {
        task.error("Leader", format!("task {} is the leader already, and a group may have only one", quote(&other)));
    }
    let user = task.text("User").inspect(|user| check_name(task, "User", user, limits::NAME_BYTES));
    let TaskResources { cpu_mhz, cores, memory_mb, memory_max_mb } = task.block("Resources", |block| {
        network::read_task_network(block, &name, &mut siblings.ports);
        resources(block)
    });
    let kill_timeout = task.duration("KillTimeout", limits::SHORT_DURATION).filter(|timeout| !timeout.is_zero());

    unsupported::refuse(task, unsupported::TASK);
    unsupported::check_consul(task);
    if task.take_is_set("ScalingPolicies") {
        task.warn(
            "ScalingPolicies",
            "scaling in a task is not kept, and has no effect: it only asks for sizing advice",
        );
    }
    Task {
        name,
        driver: driver::read(task),
        user: user.map(Name::from),
        env: task.string_map("Env"),
        meta: task.string_map("Meta"),
        constraints: constraint::read_all(task, Level::Task),
        affinities: preferences::affinities(task),
        cpu_mhz,
        cores,
        memory_mb,
        memory_max_mb,
        restart: policy::restart(task, inherited, Level::Task),
        kill_signal: read_signal(task, "KillSignal"),
        kill_timeout: kill_timeout.unwrap_or(DEFAULT_KILL_TIMEOUT),
        shutdown_delay: task.duration("ShutdownDelay", limits::SHORT_DURATION).unwrap_or_default(),
        logs: task.block("LogConfig", |block| logs(block, disk_mb)),
        actions: action::read_all(task),
        leader,
        payload_file: launch::payload_file(task),
        services: service::read_all(task),
        volume_mounts: volume::read_mounts(task),
        artifacts: artifact::read_all(task),
        templates: template::read_all(task),
        lifecycle: task.optional_block("Lifecycle", lifecycle),
    }
}

struct TaskResources {
    cpu_mhz: u64,
    cores: u16,
    memory_mb: u64,
    memory_max_mb: Option<u64>,
}

fn resources(block: &mut ObjectReader) -> TaskResources {
    unsupported::refuse(block, unsupported::RESOURCES);
    unsupported::warn_if_obsolete(block, "IOPS", "iops");
    unsupported::warn_if_obsolete(block, "DiskMB", "disk");
    let cores = block.number("Cores", 0..=u16::MAX).unwrap_or(0);
    if cores > 0 && block.take_is_set("CPU") {
        block.error_with_help("Cores", "a task can ask for cpu or for cores, and not for both", "remove one of them");
    }
    let cpu_mhz = if cores > 0 { 0 } else { block.number("CPU", 1..=limits::RESOURCE).unwrap_or(DEFAULT_CPU_MHZ) };
    let memory_mb = block.number("MemoryMB", 10..=limits::RESOURCE).unwrap_or(DEFAULT_MEMORY_MB);
    // -1 means no limit. It is stored as the highest allowed value, which no machine reaches.
    let memory_max_mb = (block.number("MemoryMaxMB", -1..=limits::RESOURCE.cast_signed()).filter(|&max| max != 0))
        .map(|max| u64::try_from(max).unwrap_or(limits::RESOURCE));
    if memory_max_mb.is_some_and(|max| max < memory_mb) {
        block.error("MemoryMaxMB", format!("memory_max must be at least the task's memory, {memory_mb} MB"));
    }
    TaskResources { cpu_mhz, cores, memory_mb, memory_max_mb }
}

fn logs(block: &mut ObjectReader, disk_mb: u64) -> Logs {
    if block.flag("Enabled") == Some(false) {
        block.warn("Enabled", "enabled has no effect, in orch as in Nomad; to turn logs off, set disabled = true");
    }
    let logs = Logs {
        max_files: block.number("MaxFiles", 1..=limits::LOG_FILES).unwrap_or(10),
        max_file_mb: block.number("MaxFileSizeMB", 1..=limits::LOG_FILE_MB).unwrap_or(10),
        disabled: block.flag("Disabled").unwrap_or(false),
    };
    let total_mb = u64::from(logs.max_files) * u64::from(logs.max_file_mb);
    if total_mb >= disk_mb {
        let message = format!("logs may take {total_mb} MB, which must be less than the group's {disk_mb} MB of disk");
        block.error_with_help("", message, "lower max_files or max_file_size in logs, or raise size in ephemeral_disk");
    }
    logs
}

fn lifecycle(block: &mut ObjectReader) -> Lifecycle {
    if block.peek("Hook").is_none_or(|hook| hook == "") {
        block.error_with_help("Hook", "lifecycle has no hook", "use prestart, poststart or poststop");
    }
    let hook = block.choice("Hook", &HOOKS).unwrap_or(LifecycleHook::Prestart);
    let sidecar = block.flag("Sidecar").unwrap_or(false);
    if sidecar && hook == LifecycleHook::Poststop {
        block.warn("Sidecar", "sidecar has no effect on a poststop task, which starts after the main tasks end");
    }
    Lifecycle { hook, sidecar: sidecar && hook != LifecycleHook::Poststop }
}

pub fn read_signal(block: &mut ObjectReader, key: &'static str) -> Option<Name> {
    let given = block.text(key)?;
    signal(given).or_else(|| {
        let help = suggest(&with_sig_prefix(given), &SIGNALS.split(' ').collect::<Vec<_>>());
        block.error_with_help(key, format!("unknown {} {}", hcl_name(key), quote(given)), help);
        None
    })
}

/// The canonical name of the signal that a user means, such as `SIGHUP` for `hup`.
pub fn signal(given: &str) -> Option<Name> {
    let signal = with_sig_prefix(given);
    SIGNALS.split(' ').find(|known| *known == signal).map(Name::new_static)
}

fn with_sig_prefix(signal: &str) -> String {
    let upper = signal.to_ascii_uppercase();
    format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper))
}
