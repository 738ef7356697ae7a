//! Where one task's files go, and what the paths in its job mean.

use std::path::{Component, Path, PathBuf};

use orch_node_core::environment::{Environment, Variables};
use orch_node_core::{AttemptSpec, StartFailure, TaskDirs};

use crate::host::confined::Owner;

/// The directory that an alloc's tasks share.
pub const SHARED: &str = "alloc";

pub struct TaskLayout {
    pub attempt_spec: AttemptSpec,
    /// The alloc's directory.
    pub root: PathBuf,
    /// For the prestart record and for downloads. No task can reach it.
    pub staging_dir: PathBuf,
    /// The task's user, if that is not the agent's.
    pub owner: Option<Owner>,
    /// Whether the task's artifacts belong to `owner` even without `chown`.
    pub always_chown_artifacts: bool,
    /// Whether the task sees its directory as `/`, with the shared one mounted in it.
    pub has_own_root: bool,
    /// The directories as the task sees them.
    pub visible_dirs: TaskDirs,
    /// The agent's variables that the task inherits.
    pub inherited: Variables,
}

impl TaskLayout {
    /// The environment for artifacts and templates. It lacks the variables that templates set, or one template's output
    /// would depend on the order in which the others change.
    pub fn environment(&self) -> Environment<'_> {
        Environment::new(&self.attempt_spec, self.attempt_spec.node(), &self.visible_dirs, self.inherited.clone())
    }

    /// Interpolates a path, or an artifact's source.
    pub fn fill(&self, text: &str) -> Result<String, StartFailure> {
        fill_known_path(&self.environment(), text)
    }

    /// Turns a path as the task would use it into one that is relative to the alloc's directory.
    pub fn locate(&self, path: &str) -> Result<PathBuf, StartFailure> {
        let outside = || StartFailure::permanent(&format!("{path:?} leads out of the alloc's directory"));
        locate(&self.root, &self.attempt_spec.attempt.task, self.has_own_root, path.as_ref()).ok_or_else(outside)
    }
}

/// Interpolates a path that is not one of a driver's settings. An unknown `${...}` stays as it is.
pub fn fill_known_path(environment: &Environment, text: &str) -> Result<String, StartFailure> {
    environment.as_path(text, environment.fill_known(text)).map_err(|error| StartFailure::permanent(&error.to_string()))
}

/// Returns `path` relative to the alloc's directory `root`, or `None` if it leads out of that. A path that begins with
/// `root` is taken as it is. Any other is taken as relative to the task's directory, even if it is absolute.
fn locate(root: &Path, task: &str, has_own_root: bool, path: &Path) -> Option<PathBuf> {
    let (mut located, rest) =
        path.strip_prefix(root).map_or_else(|_| (task.into(), path), |rest| (PathBuf::new(), rest));
    for part in rest.components() {
        match part {
            Component::Normal(name) if has_own_root && name == SHARED && located == Path::new(task) => {
                located = SHARED.into();
            }
            Component::Normal(name) => located.push(name),
            Component::ParentDir if !located.pop() => return None,
            _ => {}
        }
    }
    Some(located)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_in_its_alloc() {
        for (path, has_own_root, located) in [
            ("local/./a", false, Some("web/local/a")),
            ("/etc/hosts", false, Some("web/etc/hosts")),
            ("/allocs/1/alloc/a", false, Some("alloc/a")),
            ("../alloc/a", false, Some("alloc/a")),
            ("/alloc/data/a", true, Some("alloc/data/a")),
            ("/allocs/1/../2/a", false, None),
            ("local/../../../1/a", true, None),
        ] {
            let found = locate("/allocs/1".as_ref(), "web", has_own_root, path.as_ref());
            assert_eq!(found.as_deref(), located.map(Path::new), "{path}");
        }
    }
}
