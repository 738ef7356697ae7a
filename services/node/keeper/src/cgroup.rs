//! An attempt's cgroups: `MOUNT/orch-NODE/EPOCH.ALLOC.NUMBER.TASK` in each hierarchy that is used.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, if_present};
use crate::process::{ProcessId, Stat};
use crate::{AttemptId, Error, Failure, Launch, Signal, name};

/// The last attempt to end removes the node's cgroup, so a concurrent start can find it gone. The start then retries up
/// to this many times.
const CREATE_TRIES: usize = 100;

/// How the processes of a task are tracked. The keeper is their subreaper in every case.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracking {
    /// The unified hierarchy, with the v1 memory controller beside it on a hybrid system.
    CgroupV2,
    /// The v1 memory and pids controllers.
    CgroupV1,
    /// No cgroups, and so no memory limits.
    Subreaper,
}

/// A cgroup hierarchy: the unified one of v2, or a controller of v1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Kind {
    Unified,
    /// The v2 hierarchy, with its memory controller enabled.
    UnifiedWithMemory,
    Memory,
    Pids,
    /// The v1 cpu controller. Only attempts with CPU shares get a cgroup in it.
    Cpu,
}

/// A directory in a cgroup file system.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Dir {
    kind: Kind,
    path: PathBuf,
}

impl Dir {
    fn is_unified(&self) -> bool {
        matches!(self.kind, Kind::Unified | Kind::UnifiedWithMemory)
    }

    fn has_memory(&self) -> bool {
        matches!(self.kind, Kind::Memory | Kind::UnifiedWithMemory)
    }

    fn write(&self, file: &str, value: &str) -> io::Result<()> {
        write(&self.path.join(file), value)
    }

    fn create(&self) -> io::Result<()> {
        let parent = self.path.parent().ok_or(ErrorKind::InvalidInput)?;
        for _ in 0..CREATE_TRIES {
            if if_present(fs::create_dir(&self.path))?.is_some() {
                return match self.kind {
                    Kind::UnifiedWithMemory => write(&parent.join("cgroup.subtree_control"), "+memory"),
                    _ => Ok(()),
                };
            }
            match fs::create_dir(parent) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Err(ErrorKind::NotFound.into())
    }

    /// Swap is limited too where the kernel accounts for it, or a task could exceed its limit by swapping.
    fn limit_memory(&self, bytes: u64) -> io::Result<()> {
        let bytes = bytes.to_string();
        let swap = match self.kind {
            Kind::Memory => {
                self.write("memory.limit_in_bytes", &bytes)?;
                self.write("memory.memsw.limit_in_bytes", &bytes)
            }
            Kind::UnifiedWithMemory => {
                self.write("memory.max", &bytes)?;
                self.write("memory.swap.max", "0")
            }
            Kind::Unified | Kind::Pids | Kind::Cpu => Ok(()),
        };
        if_present(swap).map(drop)
    }

    /// Errors are ignored: without the cpu controller the task gets an equal share, which is harmless.
    fn set_cpu_shares(&self, shares: u64) {
        let shares = shares.clamp(2, 262_144);
        if self.kind == Kind::Cpu {
            let _ = self.write("cpu.shares", &shares.to_string());
        } else if self.kind == Kind::UnifiedWithMemory {
            for above in [2, 1].into_iter().filter_map(|levels| self.path.ancestors().nth(levels)) {
                let _ = write(&above.join("cgroup.subtree_control"), "+cpu");
            }
            let _ = self.write("cpu.weight", &(shares * 100 / 1024).clamp(1, 10_000).to_string());
        }
    }
}

fn write(path: &Path, value: &str) -> io::Result<()> {
    File::options().write(true).open(path)?.write_all(value.as_bytes())
}

fn subgroups(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in if_present(fs::read_dir(path))?.into_iter().flatten() {
        let Some(entry) = if_present(entry)? else { break };
        if entry.file_type()?.is_dir() {
            found.push(entry.path());
        }
    }
    Ok(found)
}

/// The cgroup mounts that orch can use. Attempts are looked for in all of them, because an earlier agent may have used
/// another kind of [`Tracking`].
pub struct Hierarchies(Vec<Dir>);

impl Hierarchies {
    pub fn find() -> io::Result<Self> {
        let mounts = fs::read("/proc/self/mounts")?;
        let mut roots: Vec<Dir> = Vec::new();
        for root in String::from_utf8_lossy(&mounts).lines().filter_map(Self::parse_mount) {
            let writable = rustix::fs::access(root.path.join("cgroup.procs"), rustix::fs::Access::WRITE_OK).is_ok();
            if writable && roots.iter().all(|known| known.kind != root.kind) {
                roots.push(root);
            }
        }
        Ok(Self(roots))
    }

    fn parse_mount(line: &str) -> Option<Dir> {
        let mut fields = line.split(' ').skip(1);
        let (path, file_system, options) = (fields.next()?, fields.next()?, fields.next()?);
        let has = |controller| options.split(',').any(|option| option == controller);
        let kind = match file_system {
            "cgroup2" => Kind::Unified,
            "cgroup" if has("memory") => Kind::Memory,
            "cgroup" if has("pids") => Kind::Pids,
            "cgroup" if has("cpu") => Kind::Cpu,
            _ => return None,
        };
        Some(Dir { kind, path: path.into() })
    }

    fn root(&self, kind: Kind) -> Option<Dir> {
        self.0.iter().find(|root| root.kind == kind).cloned()
    }

    /// Whether the cgroups of an attempt that is tracked in this way can be seen from here.
    pub fn supports(&self, tracking: Tracking) -> bool {
        match tracking {
            Tracking::CgroupV2 => self.root(Kind::Unified).is_some(),
            Tracking::CgroupV1 => self.root(Kind::Memory).is_some(),
            Tracking::Subreaper => false,
        }
    }

    /// Decides where new attempts get their cgroups. Without `wanted`, it takes the version of cgroups that has the
    /// memory controller.
    pub fn plan(&self, wanted: Option<Tracking>) -> Result<CgroupPlan, Error> {
        let (unified, memory) = (self.root(Kind::Unified), self.root(Kind::Memory));
        let tracking = wanted.unwrap_or(match (&unified, &memory) {
            (_, Some(_)) => Tracking::CgroupV1,
            (Some(_), None) => Tracking::CgroupV2,
            (None, None) => Tracking::Subreaper,
        });
        let roots = match (tracking, unified, memory) {
            (Tracking::Subreaper, ..) => Vec::new(),
            (Tracking::CgroupV1, _, Some(memory)) => [memory].into_iter().chain(self.root(Kind::Pids)).collect(),
            (Tracking::CgroupV2, Some(unified), Some(memory)) => vec![unified, memory],
            (Tracking::CgroupV2, Some(mut unified), None) => {
                if unified.write("cgroup.subtree_control", "+memory").is_ok() {
                    unified.kind = Kind::UnifiedWithMemory;
                }
                vec![unified]
            }
            _ => {
                let problem = "needs root and a writable mount of that kind of cgroup";
                return Err(Error::Invalid(format!("tracking tasks by {tracking:?} {problem}")));
            }
        };
        let cpu = self.root(Kind::Cpu).filter(|_| !roots.is_empty());
        let for_sandboxes = self.root(Kind::Unified).filter(|_| tracking == Tracking::CgroupV1);
        Ok(CgroupPlan { tracking, roots, cpu, for_sandboxes })
    }

    /// Every attempt of the node that has a cgroup, with its epoch.
    pub fn attempts(&self, node: &str) -> io::Result<BTreeMap<AttemptId, String>> {
        let mut found = BTreeMap::new();
        for root in &self.0 {
            let groups = subgroups(&node_path(root, node))?;
            let names = groups.iter().filter_map(|path| name::parse_cgroup(path.file_name()?.to_str()?));
            found.extend(names.map(|(epoch, id)| (id, epoch)));
        }
        Ok(found)
    }

    pub fn cgroup(&self, node: &str, epoch: &str, id: &AttemptId) -> Cgroup {
        Cgroup::under(&self.0, node, epoch, id)
    }
}

fn node_path(root: &Dir, node: &str) -> PathBuf {
    root.path.join(format!("orch-{node}"))
}

/// The hierarchies in which new attempts get a cgroup.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CgroupPlan {
    pub tracking: Tracking,
    /// The hierarchies in which every attempt gets a cgroup.
    roots: Vec<Dir>,
    /// The v1 cpu controller, for the attempts that have CPU shares.
    cpu: Option<Dir>,
    /// The unified hierarchy, if it is not among the roots. Sandboxes always need a cgroup in it, because the api
    /// service identifies the peer of a socket by its v2 cgroup.
    for_sandboxes: Option<Dir>,
}

impl CgroupPlan {
    pub fn limits_memory(&self) -> bool {
        self.roots.iter().any(Dir::has_memory)
    }

    pub fn cgroup(&self, node: &str, launch: &Launch) -> Cgroup {
        self.with_inner(node, launch, launch.sandbox.as_ref().map(|sandbox| sandbox.cgroup.clone()))
    }

    /// The cgroup of a running attempt, for an exec command to join. A sandbox's processes are in a child of the
    /// attempt's v2 cgroup. If release 0.1 started the sandbox, there is no such child, and the attempt's own cgroup is
    /// used.
    pub fn cgroup_to_join(&self, node: &str, launch: &Launch) -> Cgroup {
        let cgroup = self.cgroup(node, launch);
        if cgroup.open_unified().is_ok() { cgroup } else { self.with_inner(node, launch, None) }
    }

    fn with_inner(&self, node: &str, launch: &Launch, inner: Option<String>) -> Cgroup {
        let cpu = self.cpu.iter().filter(|_| launch.cpu_shares.is_some());
        let unified = self.for_sandboxes.iter().filter(|_| inner.is_some());
        let roots: Vec<_> = self.roots.iter().chain(cpu).chain(unified).cloned().collect();
        Cgroup { inner, ..Cgroup::under(&roots, node, &launch.epoch, &launch.id) }
    }
}

/// One attempt's cgroup in each of several hierarchies. The directories need not exist. With no hierarchy it is always
/// empty.
#[derive(Default)]
pub struct Cgroup {
    dirs: Vec<Dir>,
    /// The name of a child of the v2 cgroup. If it is set, processes join that child.
    inner: Option<String>,
}

impl Cgroup {
    fn under(roots: &[Dir], node: &str, epoch: &str, id: &AttemptId) -> Self {
        let name = name::cgroup(epoch, id);
        let dirs = roots.iter().map(|root| Dir { kind: root.kind, path: node_path(root, node).join(&name) }).collect();
        Self { dirs, inner: None }
    }

    /// Where processes go in the unified hierarchy.
    fn unified(&self) -> Option<PathBuf> {
        let dir = self.dirs.iter().find(|dir| dir.is_unified())?;
        Some(self.inner.as_ref().map_or_else(|| dir.path.clone(), |inner| dir.path.join(inner)))
    }

    pub fn create(&self, memory_limit: Option<u64>, cpu_shares: Option<u64>) -> Result<(), Failure> {
        for dir in &self.dirs {
            dir.create().or_could_not(format_args!("create the cgroup {}", dir.path.display()))?;
            if let Some(bytes) = memory_limit {
                dir.limit_memory(bytes).or_could_not(format_args!("limit memory to {bytes} bytes"))?;
            }
            if let Some(shares) = cpu_shares {
                dir.set_cpu_shares(shares);
            }
        }
        if let Some(inner) = self.unified().filter(|_| self.inner.is_some()) {
            fs::create_dir_all(&inner).or_could_not(format_args!("create the cgroup {}", inner.display()))?;
        }
        // An api service, which can run as any user, reads these directories to find the cgroup of its caller.
        for path in self.dirs.iter().filter(|dir| dir.is_unified()).flat_map(|dir| dir.path.ancestors().take(2)) {
            let _ = fs::set_permissions(path, PermissionsExt::from_mode(0o755));
        }
        Ok(())
    }

    /// The v2 cgroup, to fork into.
    pub fn open_unified(&self) -> io::Result<Option<File>> {
        self.unified().map(File::open).transpose()
    }

    /// Moves the calling process, which must have one thread, into the cgroups. `in_unified` says that it was forked
    /// straight into the v2 cgroup, which is then skipped.
    pub fn join(&self, in_unified: bool) -> io::Result<()> {
        if let Some(unified) = self.unified().filter(|_| !in_unified) {
            write(&unified.join("cgroup.procs"), "0")?;
        }
        // A write to `cgroup.procs` waits milliseconds for a kernel lock. A write to `tasks` moves one thread, and
        // needs no such lock.
        self.dirs.iter().filter(|dir| !dir.is_unified()).try_for_each(|dir| dir.write("tasks", "0"))
    }

    /// Whether the OOM killer has killed a process in this cgroup.
    pub fn saw_oom_kill(&self) -> bool {
        self.dirs.iter().filter(|dir| dir.has_memory()).any(|dir| {
            let file = if dir.is_unified() { "memory.events" } else { "memory.oom_control" };
            let counters = fs::read_to_string(dir.path.join(file)).unwrap_or_default();
            counters.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
        })
    }

    /// The cgroups and those that the task made inside them, parents first.
    fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths: Vec<PathBuf> = self.dirs.iter().map(|dir| dir.path.clone()).collect();
        let mut next = 0;
        while let Some(path) = paths.get(next) {
            paths.extend(subgroups(path)?);
            next += 1;
        }
        Ok(paths)
    }

    fn pids(&self) -> io::Result<BTreeSet<u32>> {
        let mut pids = BTreeSet::new();
        for path in self.paths()? {
            let list = if_present(fs::read_to_string(path.join("cgroup.procs")))?.unwrap_or_default();
            pids.extend(list.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        }
        Ok(pids)
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.pids()?.is_empty())
    }

    /// The processes in this cgroup. The pids are listed before and after their start times are read, so a pid that was
    /// reused by an outsider cannot be returned.
    pub fn members(&self) -> io::Result<Vec<ProcessId>> {
        let stats: Vec<Option<Stat>> = self.pids()?.into_iter().map(Stat::read).collect::<io::Result<_>>()?;
        let still_here = if stats.is_empty() { BTreeSet::new() } else { self.pids()? };
        Ok(stats.into_iter().flatten().map(|stat| stat.id).filter(|id| still_here.contains(&id.pid)).collect())
    }

    /// Kills every process in this cgroup, and prevents new forks where the kernel can. Call it again until the cgroup
    /// is empty.
    pub fn kill(&self) -> io::Result<()> {
        for dir in &self.dirs {
            // Both writes are best effort: kernels before 5.14 have no `cgroup.kill`.
            let _ = match dir.kind {
                Kind::Unified | Kind::UnifiedWithMemory => dir.write("cgroup.kill", "1"),
                Kind::Pids => dir.write("pids.max", "0"),
                Kind::Memory | Kind::Cpu => Ok(()),
            };
        }
        self.members()?.into_iter().map(|member| member.signal(Signal::KILL)).fold(Ok(()), Result::and)
    }

    /// Removes the cgroups, and the node's too if they were its last. The kernel refuses while a process is left.
    pub fn remove(&self) -> io::Result<()> {
        let remove = |path: &Path| if_present(fs::remove_dir(path)).map(drop);
        if self.dirs.iter().try_for_each(|dir| remove(&dir.path)).is_err() {
            self.paths()?.iter().rev().try_for_each(|path| remove(path))?;
        }
        for parent in self.dirs.iter().filter_map(|dir| dir.path.parent()) {
            let _ = fs::remove_dir(parent);
        }
        Ok(())
    }
}
