//! Where a task's artifacts and templates go, and what its templates add to its variables.

use std::io;

use orch_keeper::{Mask, User};
use orch_model::job;
use orch_node_core::environment::{Environment, Variables};
use orch_node_core::{Start, StartFailure, TaskDirs};

use super::keepers::start_failure;
use super::launch::{SANDBOX_USER, TaskHost};
use crate::host::prestart_record::PrestartRecord;
use crate::host::task_layout::TaskLayout;
use crate::host::{masking, memory};

impl TaskHost {
    /// Makes the task's directories.
    pub fn layout(&self, start: &Start) -> Result<TaskLayout, StartFailure> {
        let (task, alloc) = (start.task(), start.attempt.alloc);
        let user = match task.driver {
            job::Driver::RawExec(_) => task.user.as_deref(),
            job::Driver::Exec(_) => Some(task.user.as_deref().unwrap_or(SANDBOX_USER)),
            job::Driver::Docker(_) => None,
        };
        let user = user.map(User::lookup).transpose().map_err(|failure| start_failure(&failure))?;
        let directories = self.make_directories(start, user.as_ref())?;
        let has_own_root = !matches!(task.driver, job::Driver::RawExec(_));
        let (seen, inherited) = if has_own_root {
            (TaskDirs::as_mounted(), Variables::new())
        } else {
            (directories, self.inherited.clone())
        };
        // Only its image knows a container's users by name, and only root can give a file away.
        let by_number = || {
            let user = task.user.as_deref().filter(|_| rustix::process::geteuid().is_root())?;
            let (uid, gid) = user.split_once(':').unwrap_or((user, "0"));
            uid.parse().ok().zip(gid.parse().ok())
        };
        Ok(TaskLayout {
            start: start.clone(),
            root: self.directories.of_alloc(alloc),
            staging_dir: self.directories.staging_dir(alloc, &task.name),
            owner: user.map(|user| (user.uid, user.gid)).or_else(by_number),
            // Under Nomad an `exec` task's capabilities let it change any file, so here its artifacts are its own.
            owns_artifacts: matches!(task.driver, job::Driver::Exec(_)),
            has_own_root,
            seen,
            inherited,
        })
    }

    /// Moves the task's secrets into memory, if the node keeps them there. A task whose files were made on disk stays so.
    pub(super) fn shelter_secrets(&self, start: &Start, directories: &TaskDirs, user: Option<&User>) -> io::Result<()> {
        let task = start.task();
        let staging_dir = self.directories.staging_dir(start.attempt.alloc, &task.name);
        if PrestartRecord::is_on_disk(&staging_dir) {
            return Ok(());
        }
        if !task.templates.is_empty() || !task.artifacts.is_empty() {
            self.secrets.provide(None, |_| PrestartRecord::keep_in_memory(&staging_dir))?;
        }
        let (is_container, owner) = (matches!(task.driver, job::Driver::Docker(_)), user.map(|it| (it.uid, it.gid)));
        let engine = is_container.then_some(&self.engine_mounts);
        self.secrets.provide(engine, |size_mb| memory::mount(&directories.secrets, Some(size_mb), owner))
    }

    /// Hides what can be filled into the task's settings, and is no part of its job.
    pub fn mask_of_variables(&self, start: &Start) -> Result<Mask, StartFailure> {
        let (task, none) = (start.task(), Variables::new());
        let inherited = if matches!(task.driver, job::Driver::RawExec(_)) { &self.inherited } else { &none };
        masking::of_variables(task, &self.directories.staging_dir(start.attempt.alloc, &task.name), inherited)
    }

    /// Also hides what the task's templates have read.
    pub fn mask(&self, start: &Start) -> Result<Mask, StartFailure> {
        let staging_dir = self.directories.staging_dir(start.attempt.alloc, &start.attempt.task);
        masking::with_readings(self.mask_of_variables(start)?, &staging_dir)
    }

    /// What a process in the task gets. The variables of templates come last.
    pub fn environment<'a>(
        &self,
        start: &'a Start,
        directories: &TaskDirs,
        inherited: Variables,
    ) -> Result<Environment<'a>, StartFailure> {
        let mut environment = Environment::new(start, start.node(), directories, inherited);
        if start.task().templates.iter().any(|template| template.env) {
            let record = PrestartRecord::load(&self.directories.staging_dir(start.attempt.alloc, &start.attempt.task))?;
            environment.variables.extend(record.templates.into_iter().flat_map(|rendered| rendered.variables));
        }
        Ok(environment)
    }
}
