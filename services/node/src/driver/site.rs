//! Where a task's artifacts and templates go, and what its templates add to its variables.

use std::io;

use orch_events::job;
use orch_keeper::User;

use super::keepers::start_failure;
use super::launch::{Launcher, SANDBOX_USER};
use crate::core::{Start, StartFailure};
use crate::furnish::{Record, Site};
use crate::host::environment::{Environment, Variables};
use crate::host::folders::TaskFolders;
use crate::host::memory;

impl Launcher {
    /// Makes the task's folders.
    pub fn site(&self, start: &Start) -> Result<Site, StartFailure> {
        let (task, alloc) = (start.task(), start.attempt.alloc);
        let user = match task.driver {
            job::Driver::RawExec(_) => task.user.as_deref(),
            job::Driver::Exec(_) => Some(task.user.as_deref().unwrap_or(SANDBOX_USER)),
            job::Driver::Docker(_) => None,
        };
        let user = user.map(User::lookup).transpose().map_err(|failure| start_failure(&failure))?;
        let folders = self.make_folders(start, user.as_ref())?;
        let has_own_root = !matches!(task.driver, job::Driver::RawExec(_));
        let (seen, inherited) = if has_own_root {
            (TaskFolders::as_mounted(), Variables::new())
        } else {
            (folders, self.inherited.clone())
        };
        // Only its image knows a container's users by name, and only root can give a file away.
        let by_number = || {
            let user = task.user.as_deref().filter(|_| rustix::process::geteuid().is_root())?;
            let (uid, gid) = user.split_once(':').unwrap_or((user, "0"));
            uid.parse().ok().zip(gid.parse().ok())
        };
        Ok(Site {
            start: start.clone(),
            root: self.folders.of_alloc(alloc),
            workshop: self.folders.workshop(alloc, &task.name),
            owner: user.map(|user| (user.uid, user.gid)).or_else(by_number),
            has_own_root,
            seen,
            inherited,
        })
    }

    /// Moves the task's secrets into memory, if the node keeps them there. A task whose files were made on disk stays so.
    pub(super) fn shelter_secrets(&self, start: &Start, folders: &TaskFolders, user: Option<&User>) -> io::Result<()> {
        let (task, Some(size_mb)) = (start.task(), self.secrets_mb) else { return Ok(()) };
        let workshop = self.folders.workshop(start.attempt.alloc, &task.name);
        if Record::is_on_disk(&workshop) {
            return Ok(());
        }
        if !task.templates.is_empty() || !task.artifacts.is_empty() {
            Record::keep_in_memory(&workshop)?;
        }
        memory::mount(&folders.secrets, Some(size_mb.get()), user.map(|user| (user.uid, user.gid)))
    }

    /// What a process in the task gets. The variables of templates come last.
    pub fn environment<'a>(
        &self,
        start: &'a Start,
        folders: &TaskFolders,
        inherited: Variables,
    ) -> Result<Environment<'a>, StartFailure> {
        let mut environment = Environment::new(start, start.node(), folders, inherited);
        if start.task().templates.iter().any(|template| template.env) {
            let record = Record::load(&self.folders.workshop(start.attempt.alloc, &start.attempt.task))?;
            environment.variables.extend(record.templates.into_iter().flat_map(|rendered| rendered.variables));
        }
        Ok(environment)
    }
}
