//! The layout of an alloc's directory, for one task.

use std::path::PathBuf;

/// The directories that one task sees.
#[derive(Debug, Clone)]
pub struct TaskDirs {
    /// The alloc's directory.
    pub root: PathBuf,
    /// The `alloc` directory, which the alloc's tasks share.
    pub shared: PathBuf,
    pub logs: PathBuf,
    pub task: PathBuf,
    pub local: PathBuf,
    pub secrets: PathBuf,
}

impl TaskDirs {
    /// Returns `None` if the task's name cannot be the name of a directory of its own.
    pub fn new(root: PathBuf, task: &str) -> Option<Self> {
        if matches!(task, "" | "." | ".." | "alloc") || task.contains(['/', '\0']) {
            return None;
        }
        let (shared, task) = (root.join("alloc"), root.join(task));
        let (logs, local, secrets) = (shared.join("logs"), task.join("local"), task.join("secrets"));
        Some(Self { root, shared, logs, task, local, secrets })
    }

    /// The directories as a task with its own root file system sees them.
    pub fn as_mounted() -> Self {
        let [root, shared, logs, task, local, secrets] =
            ["/", "/alloc", "/alloc/logs", "/", "/local", "/secrets"].map(PathBuf::from);
        Self { root, shared, logs, task, local, secrets }
    }
}
