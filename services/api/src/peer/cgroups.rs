//! Finds out which of the host's cgroups hold isolated tasks.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use orch_model::node::ISOLATED_CGROUP;
use orch_runtime::blocking;
use parking_lot::Mutex;

/// The inode of the cgroup hierarchy's root. Inside a cgroup namespace, the mount's root is a different directory, and
/// so has a different inode.
const ROOT: u64 = 1;

pub struct Cgroups {
    root: PathBuf,
    /// Whether each cgroup is isolated, by inode. The kernel never reuses a cgroup's inode.
    known: Mutex<HashMap<u64, bool>>,
    /// Held while the hierarchy is listed, so that concurrent cache misses list it only once.
    listing: tokio::sync::Mutex<()>,
}

impl Cgroups {
    /// Returns `None` unless this process sees the whole unified hierarchy.
    pub fn find() -> Option<Self> {
        let mounts = fs::read("/proc/self/mounts").ok()?;
        let hierarchy_root = |line: &str| {
            let [_, path, "cgroup2", ..] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            (fs::metadata(path).ok()?.ino() == ROOT).then(|| PathBuf::from(path))
        };
        let root = String::from_utf8_lossy(&mounts).lines().find_map(hierarchy_root)?;
        Some(Self { root, known: Mutex::new([(ROOT, false)].into()), listing: Default::default() })
    }

    /// Whether the cgroup with this inode holds an isolated task. One that no longer exists counts as isolated, because
    /// a task that has ended may have passed its sockets to another task.
    pub async fn is_isolated(&self, cgroup: u64) -> bool {
        let known = || self.known.lock().get(&cgroup).copied();
        if let Some(is_isolated) = known() {
            return is_isolated;
        }
        let _one_at_a_time = self.listing.lock().await;
        if known().is_none() {
            let root = self.root.clone();
            let listed = blocking(move || list(&root)).await;
            *self.known.lock() = listed;
        }
        known().unwrap_or(true)
    }
}

/// Walks the hierarchy, and returns whether each cgroup is isolated, by inode.
fn list(root: &Path) -> HashMap<u64, bool> {
    let mut listed = HashMap::from([(ROOT, false)]);
    let mut to_visit = vec![(root.to_owned(), false)];
    while let Some((directory, is_inside)) = to_visit.pop() {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let is_isolated = is_inside || entry.file_name() == ISOLATED_CGROUP;
                listed.insert(entry.ino(), is_isolated);
                to_visit.push((entry.path(), is_isolated));
            }
        }
    }
    listed
}
