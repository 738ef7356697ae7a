//! Which paths of the host a container may have, and how they are named to the engine.

use std::io;
use std::path::{Component, Path, PathBuf};

use orch_model::job::{Driver, MountKind, Privilege, Task};
use orch_node_core::{Start, StartFailure};

use crate::drivers::launch::{TaskHost, directory_failure};
use crate::host::confined::Confined;
use crate::host::pins::Pins;

pub struct Binds<'a> {
    task_host: &'a TaskHost,
    task: &'a Path,
    /// Where another task could change a source between its check and the container's start.
    pins: Option<Pins>,
}

/// What becomes of a source that does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    IsMade,
    IsAnError,
}

impl<'a> Binds<'a> {
    /// `task` is the task's directory.
    pub fn new(task_host: &'a TaskHost, start: &Start, task: &'a Path) -> Result<Self, StartFailure> {
        let tasks = &start.group().tasks;
        let is_exposed =
            tasks.len() > 1 && tasks.iter().any(has_binds) && !task_host.info.allows(&Privilege::HostPaths);
        let pins = (is_exposed && task_host.engine_mounts.are_the_agents())
            .then(|| Pins::renew(task_host.directories.pins(start.attempt.alloc, &start.attempt.task)));
        Ok(Self { task_host, task, pins: pins.transpose().map_err(|error| directory_failure(&error))? })
    }

    /// The path by which the engine is to mount `path`.
    pub fn source(&self, path: impl AsRef<Path>, missing: Missing) -> Result<PathBuf, StartFailure> {
        let (joined, inside) = self.locate(path.as_ref())?;
        let Some((pins, inside)) = self.pins.as_ref().zip(inside) else { return Ok(joined) };
        let pin = || -> io::Result<PathBuf> {
            let alloc = Confined::open(self.alloc(), None)?;
            if missing == Missing::IsMade && !alloc.has(&inside) {
                alloc.make_directory(&inside)?;
            }
            pins.pin(self.alloc(), &inside)
        };
        pin().map_err(|error| StartFailure::passing(&format!("could not bind {}: {error}", inside.display())))
    }

    /// As [`source`](Self::source), for a directory that the agent has made. That needs no consent, wherever it lies.
    pub fn own(&self, directory: &Path) -> Result<PathBuf, StartFailure> {
        if self.pins.is_some() { self.source(directory, Missing::IsAnError) } else { Ok(directory.to_owned()) }
    }

    /// The path by which the agent is to read `path`.
    pub fn checked(&self, path: &Path) -> Result<PathBuf, StartFailure> {
        self.locate(path).map(|(joined, _)| joined)
    }

    fn alloc(&self) -> &Path {
        self.task.parent().unwrap_or(self.task)
    }

    /// Takes a path from the task's directory, and gives it in full and as it really lies in the alloc's. To lead out of
    /// the directories of the alloc's tasks, by a link too, it needs consent.
    fn locate(&self, path: &Path) -> Result<(PathBuf, Option<PathBuf>), StartFailure> {
        let mut joined = PathBuf::new();
        for part in self.task.join(path).components() {
            if part == Component::ParentDir {
                joined.pop();
            } else {
                joined.push(part);
            }
        }
        // What is missing can be made, so the last part that exists decides. A link to nowhere counts as outside.
        let inside = joined.ancestors().find(|path| path.symlink_metadata().is_ok()).and_then(|existing| {
            let real = existing.canonicalize().ok().filter(|real| real != self.alloc() || existing == self.alloc())?;
            let rest = joined.strip_prefix(existing).ok()?;
            Some(real.strip_prefix(self.alloc()).ok()?.iter().chain(rest).collect::<PathBuf>())
        });
        let inside = inside.filter(|path| !path.as_os_str().is_empty());
        if inside.is_none() {
            self.task_host.check_consents([Privilege::HostPaths].into())?;
        }
        Ok((joined, inside))
    }
}

fn has_binds(task: &Task) -> bool {
    let Driver::Docker(config) = &task.driver else { return false };
    !config.volumes.is_empty() || config.mount.iter().any(|mount| mount.r#type == MountKind::Bind)
}
