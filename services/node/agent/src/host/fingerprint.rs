//! Detects the host's resources and attributes, under Nomad's names. It reads only local files, and uses no network.

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use orch_model::alloc::Resources;
use orch_model::job::Labels;
use orch_model::node::NodeInfo;
use orch_model::record::encoded_len;

use crate::{Config, Error};

/// The version of Nomad whose job files and API orch follows. It is the attribute `nomad.version`, which jobs'
/// constraints can test.
const NOMAD_VERSION: &str = "1.11.3";
/// The speed that is assumed for a core if the kernel does not report one.
const ASSUMED_MHZ: u64 = 1000;
/// The most bytes that a node's description may take in its registration.
const MAX_INFO_BYTES: usize = 64 * 1024;
const MIB: u64 = 1 << 20;

pub fn describe(config: &Config, data_dir: &Path) -> Result<NodeInfo, Error> {
    let uname = rustix::system::uname();
    let hostname = uname.nodename().to_string_lossy().into_owned();
    let (cpuinfo, release) = (read("/proc/cpuinfo"), read("/etc/os-release"));
    let (usable, mhz) = (usable_cores(), core_mhz(&cpuinfo));
    let cores = usable.len().max(1) as u64;
    let kilobytes = field(&read("/proc/meminfo"), "MemTotal", ':').and_then(leading_number);
    let memory_mb = config.memory_mb.or(kilobytes.map(|kilobytes| kilobytes / 1024));
    let memory_mb = memory_mb.ok_or_else(|| Error::Config("the host's memory is unknown; give --memory-mb".into()))?;
    let cpu_mhz = config.cpu_mhz.unwrap_or(cores * mhz);
    let disk = rustix::fs::statvfs(data_dir).map_err(|errno| Error::file("measure", data_dir)(errno.into()))?;
    let (disk_free, disk_total) = (disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize);
    let found = || default_address(&read("/proc/net/route"), &read("/proc/net/fib_trie"));
    let address = config.advertise.or_else(found).unwrap_or(Ipv4Addr::LOCALHOST.into());

    let text = |value: Option<&str>| value.unwrap_or_default().to_owned();
    let facts = [
        ("kernel.arch", uname.machine().to_string_lossy().into_owned()),
        ("kernel.version", uname.release().to_string_lossy().into_owned()),
        ("os.name", text(field(&release, "ID", '='))),
        ("os.version", text(field(&release, "VERSION_ID", '='))),
        ("os.signals", signals()),
        ("cpu.modelname", text(field(&cpuinfo, "model name", ':'))),
        ("cpu.frequency", mhz.to_string()),
        ("cpu.numcores", cores.to_string()),
        ("cpu.reservablecores", usable.len().to_string()),
        ("os.cgroups.version", text(cgroups_version(&read("/proc/self/mounts")))),
        ("unique.storage.bytesfree", disk_free.to_string()),
        ("unique.storage.bytestotal", disk_total.to_string()),
        ("unique.storage.volume", text(volume(&read("/proc/self/mounts"), data_dir))),
    ];
    let capacity = Resources { cpu_mhz, memory_mb, disk_mb: disk_free / MIB };
    let mut attributes = common_attributes(&hostname, address, capacity);
    attributes.extend(facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value)));
    check(NodeInfo {
        name: config.name.clone().unwrap_or_else(|| hostname.into()),
        datacenter: config.datacenter.clone(),
        pool: config.pool.clone(),
        class: config.class.clone(),
        address,
        capacity,
        dynamic_ports: config.dynamic_ports.clone(),
        drivers: Default::default(),
        attributes,
        meta: config.meta.clone(),
        cores: usable,
    })
}

fn cgroups_version(mounts: &str) -> Option<&'static str> {
    let is_unified = mounts.lines().any(|line| line.contains(" /sys/fs/cgroup cgroup2 "));
    if is_unified { Some("2") } else { mounts.contains(" cgroup ").then_some("1") }
}

/// The cores that the agent itself may run on.
fn usable_cores() -> Vec<u16> {
    let Ok(set) = rustix::thread::sched_getaffinity(None) else { return Vec::new() };
    (0..rustix::thread::CpuSet::MAX_CPU)
        .filter(|&core| set.is_set(core))
        .filter_map(|core| core.try_into().ok())
        .collect()
}

/// The attributes that are not read from the host, which simulated nodes have too.
pub fn common_attributes(hostname: &str, address: IpAddr, capacity: Resources) -> Labels {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    let facts = [
        ("kernel.name", std::env::consts::OS.to_owned()),
        ("cpu.arch", architecture.to_owned()),
        ("cpu.totalcompute", capacity.cpu_mhz.to_string()),
        ("cpu.usablecompute", capacity.cpu_mhz.to_string()),
        ("memory.totalbytes", capacity.memory_mb.saturating_mul(MIB).to_string()),
        ("nomad.version", NOMAD_VERSION.to_owned()),
        (NodeInfo::VERSION, env!("CARGO_PKG_VERSION").to_owned()),
        (NodeInfo::LEVEL, orch_model::FormatLevel::NEWEST.to_string()),
        ("unique.hostname", hostname.to_owned()),
        ("unique.network.ip-address", address.to_string()),
    ];
    facts.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

fn check(info: NodeInfo) -> Result<NodeInfo, Error> {
    let problem = if info.name.is_empty() || info.datacenter.is_empty() || info.pool.is_empty() {
        "a node's name, datacenter and pool cannot be empty".to_owned()
    } else if info.pool == "all" {
        "the pool \"all\" holds every node by itself; choose another name".to_owned()
    } else if info.dynamic_ports.is_empty() || *info.dynamic_ports.start() == 0 {
        format!("the dynamic ports {:?} must start above 0, and not end before they start", info.dynamic_ports)
    } else if encoded_len(&info) > MAX_INFO_BYTES {
        format!("the node's description takes more than {MAX_INFO_BYTES} bytes; shorten its meta")
    } else {
        return Ok(info);
    };
    Err(Error::Config(problem))
}

/// A file that cannot be read counts as empty.
fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn field<'a>(text: &'a str, name: &str, separator: char) -> Option<&'a str> {
    let (_, value) = text.lines().filter_map(|line| line.split_once(separator)).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().trim_matches('"'))
}

fn leading_number(text: &str) -> Option<u64> {
    text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// A core's maximum speed if the kernel reports it, since the current speed changes with the load.
fn core_mhz(cpuinfo: &str) -> u64 {
    let highest = leading_number(&read("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")).map(|khz| khz / 1000);
    let current = || field(cpuinfo, "cpu MHz", ':').and_then(leading_number);
    highest.or_else(current).filter(|&mhz| mhz > 0).unwrap_or(ASSUMED_MHZ)
}

fn signals() -> String {
    let names = "ABRT ALRM BUS CONT FPE HUP ILL INT IO IOT KILL NULL PIPE PROF QUIT SEGV STOP SYS TERM TRAP TSTP TTIN \
                 TTOU USR1 USR2 WINCH XCPU XFSZ";
    names.split_whitespace().map(|name| format!("SIG{name}")).collect::<Vec<_>>().join(",")
}

/// The device of the file system that holds `path`. `mounts` is the text of `/proc/self/mounts`.
fn volume<'a>(mounts: &'a str, path: &Path) -> Option<&'a str> {
    let mounted = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()?, words.next()?))
    });
    mounted.filter(|(_, at)| path.starts_with(at)).max_by_key(|(_, at)| at.len()).map(|(device, _)| device)
}

/// The host's own IPv4 address on the interface of its default route.
fn default_address(routes: &str, trie: &str) -> Option<IpAddr> {
    let hex = |word: &str| Some(Ipv4Addr::from(u32::from_str_radix(word, 16).ok()?.to_ne_bytes()));
    let route = |line| {
        let columns: Vec<_> = str::split_whitespace(line).collect();
        Some((*columns.first()?, hex(columns.get(1)?)?, hex(columns.get(7)?)?))
    };
    let routes: Vec<_> = routes.lines().filter_map(route).collect();
    let &(interface, ..) = routes.iter().find(|(_, _, mask)| mask.is_unspecified())?;
    let on_interface = |address: Ipv4Addr| {
        routes
            .iter()
            .any(|&(name, network, mask)| name == interface && !mask.is_unspecified() && address & mask == network)
    };
    // In `/proc/net/fib_trie`, each of the host's addresses is on the line before a `host LOCAL`.
    let marked = trie.lines().zip(trie.lines().skip(1)).filter(|(_, next)| next.ends_with("host LOCAL"));
    let own = marked.filter_map(|(line, _)| line.rsplit(' ').next()?.parse::<Ipv4Addr>().ok());
    own.filter(|address| !address.is_loopback()).min_by_key(|&address| !on_interface(address)).map(IpAddr::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_is_the_one_on_the_default_route() {
        let hex = |address: [u8; 4]| format!("{:08X}", u32::from_ne_bytes(address));
        let route = |name, network, mask| format!("{name}\t{}\t00000000\t0001\t0\t0\t0\t{}\n", hex(network), hex(mask));
        let routes = route("eth0", [0; 4], [0; 4])
            + &route("br0", [10, 0, 0, 0], [255, 0, 0, 0])
            + &route("eth0", [192, 0, 2, 0], [255, 255, 255, 0]);
        let trie = ["10.0.0.1", "127.0.0.1", "192.0.2.7"]
            .map(|address| format!("  |-- {address}\n     /32 host LOCAL\n"))
            .concat();
        assert_eq!(default_address(&routes, &trie), Some([192, 0, 2, 7].into()));
        assert_eq!(default_address("", &trie), None);
    }

    #[test]
    fn flags_override_detected_values_and_no_driver_is_listed() {
        let dir = tempfile::tempdir().unwrap();
        let config = Config { cpu_mhz: Some(1234), ..Config::new(dir.path().into()) };
        let info = describe(&config, dir.path()).unwrap();
        assert_eq!((info.capacity.cpu_mhz, info.attributes["cpu.totalcompute"].as_str()), (1234, "1234"));
        assert!(info.capacity.memory_mb > 0 && info.attributes["kernel.name"] == "linux");
        assert!(info.drivers.is_empty() && !info.attributes.contains_key("driver.raw_exec"));
        assert!(describe(&Config { dynamic_ports: 0..=9, ..config }, dir.path()).is_err());
    }
}
