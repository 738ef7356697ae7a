//! Checks which paths of the host a container may bind, and works out the paths to give the engine.
//!
//! A *source* is the host's side of a bind mount. It must lie in the alloc's directory, unless the node allows the
//! privilege `host-paths`.

use std::io;
use std::path::{Component, Path, PathBuf};

use orch_model::job::{Driver, MountKind, Privilege, Task};
use orch_node_core::{AttemptSpec, StartFailure};

use crate::drivers::task_host::{TaskHost, directory_failure};
use crate::host::confined::Confined;
use crate::host::pins::Pins;

pub struct Binds<'a> {
    task_host: &'a TaskHost,
    task_dir: &'a Path,
    /// `Some` if sources are [pinned](crate::host::pins), because another task of the alloc could replace one with a
    /// symlink between its check and the container's start.
    pins: Option<Pins>,
}

/// What to do about a source that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfMissing {
    Create,
    Fail,
}

impl<'a> Binds<'a> {
    pub fn new(task_host: &'a TaskHost, attempt_spec: &AttemptSpec, task_dir: &'a Path) -> Result<Self, StartFailure> {
        let tasks = &attempt_spec.group().tasks;
        let needs_pins =
            tasks.len() > 1 && tasks.iter().any(has_binds) && !task_host.info.allows(&Privilege::HostPaths);
        let pins = (needs_pins && task_host.engine_mounts.sees_agent_mounts())
            .then(|| Pins::renew(task_host.directories.pins(attempt_spec.attempt.alloc, &attempt_spec.attempt.task)));
        Ok(Self { task_host, task_dir, pins: pins.transpose().map_err(|error| directory_failure(&error))? })
    }

    /// The path by which the engine is to mount `path`.
    pub fn source(&self, path: impl AsRef<Path>, if_missing: IfMissing) -> Result<PathBuf, StartFailure> {
        let (joined, inside) = self.resolve(path.as_ref())?;
        let Some((pins, inside)) = self.pins.as_ref().zip(inside) else { return Ok(joined) };
        let pin = || -> io::Result<PathBuf> {
            let alloc_dir = Confined::open(self.alloc_dir(), None)?;
            if if_missing == IfMissing::Create && !alloc_dir.has(&inside) {
                alloc_dir.make_directory(&inside)?;
            }
            pins.pin(self.alloc_dir(), &inside)
        };
        pin().map_err(|error| StartFailure::transient(&format!("could not bind {}: {error}", inside.display())))
    }

    /// Like [`source`](Self::source), for one of the directories that the agent has created for the task. It needs no
    /// privilege, wherever it lies.
    pub fn task_directory(&self, directory: &Path) -> Result<PathBuf, StartFailure> {
        if self.pins.is_some() { self.source(directory, IfMissing::Fail) } else { Ok(directory.to_owned()) }
    }

    /// Checks `path` like a source, and returns the path by which the agent itself is to read it.
    pub fn readable_path(&self, path: &Path) -> Result<PathBuf, StartFailure> {
        self.resolve(path).map(|(joined, _)| joined)
    }

    fn alloc_dir(&self) -> &Path {
        self.task_dir.parent().unwrap_or(self.task_dir)
    }

    /// Resolves a path that is relative to the task's directory. Returns the absolute path and, if it lies below the
    /// alloc's directory once links are followed, its path from there. Any other path needs the privilege `host-paths`.
    fn resolve(&self, path: &Path) -> Result<(PathBuf, Option<PathBuf>), StartFailure> {
        let mut joined = PathBuf::new();
        for part in self.task_dir.join(path).components() {
            if part == Component::ParentDir {
                joined.pop();
            } else {
                joined.push(part);
            }
        }
        // The path may not exist yet, so it is judged by the real location of its deepest ancestor that does. A
        // dangling symlink counts as outside the alloc's directory.
        let inside = joined.ancestors().find(|path| path.symlink_metadata().is_ok()).and_then(|existing| {
            let real =
                existing.canonicalize().ok().filter(|real| real != self.alloc_dir() || existing == self.alloc_dir())?;
            let rest = joined.strip_prefix(existing).ok()?;
            Some(real.strip_prefix(self.alloc_dir()).ok()?.iter().chain(rest).collect::<PathBuf>())
        });
        let inside = inside.filter(|path| !path.as_os_str().is_empty());
        if inside.is_none() {
            self.task_host.check_privileges([Privilege::HostPaths].into())?;
        }
        Ok((joined, inside))
    }
}

fn has_binds(task: &Task) -> bool {
    let Driver::Docker(config) = &task.driver else { return false };
    !config.volumes.is_empty() || config.mount.iter().any(|mount| mount.r#type == MountKind::Bind)
}
