//! Where a task's files lie.

use std::path::PathBuf;

/// The directories that one task sees.
#[derive(Debug, Clone)]
pub struct TaskDirs {
    /// The alloc's own directory.
    pub root: PathBuf,
    pub shared: PathBuf,
    pub logs: PathBuf,
    pub task: PathBuf,
    pub local: PathBuf,
    pub secrets: PathBuf,
}

impl TaskDirs {
    /// `None` when the task's name cannot be that of a directory of its own.
    pub fn new(root: PathBuf, task: &str) -> Option<Self> {
        if matches!(task, "" | "." | ".." | "alloc") || task.contains(['/', '\0']) {
            return None;
        }
        let (shared, task) = (root.join("alloc"), root.join(task));
        let (logs, local, secrets) = (shared.join("logs"), task.join("local"), task.join("secrets"));
        Some(Self { root, shared, logs, task, local, secrets })
    }

    /// The directories as a task with a root of its own sees them.
    pub fn as_mounted() -> Self {
        let [root, shared, logs, task, local, secrets] =
            ["/", "/alloc", "/alloc/logs", "/", "/local", "/secrets"].map(PathBuf::from);
        Self { root, shared, logs, task, local, secrets }
    }
}
