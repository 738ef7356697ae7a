//! `orchctl job restart`. orchctl itself goes through the allocs, so interrupting it ends the restart.

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Result, bail};
use orch_model::{AllocId, Name};
use orch_nomad::alloc::{Allocation, ClientStatus, RestartRequest};
use orch_nomad::task::{TaskEvent, TaskState, TaskStatus};

use crate::client::{Client, Route, route, with_retries};
use crate::commands::alloc::begin_restart;
use crate::output::{self, counted};
use crate::resolve;

#[derive(clap::Args)]
pub struct Restart {
    /// The job's ID, or a prefix of it
    job: String,
    /// How many allocs to restart together
    #[arg(long, default_value = "1", value_name = "COUNT")]
    batch_size: NonZeroUsize,
    /// How long to wait between batches
    #[arg(long, default_value = "0s", value_name = "DURATION")]
    batch_wait: humantime::Duration,
    /// Restart only the allocs of this group. Repeat the flag for several
    #[arg(long)]
    group: Vec<String>,
    /// Restart only this task
    #[arg(long, conflicts_with = "reschedule")]
    task: Option<String>,
    /// Also rerun the tasks that have finished, such as prestart tasks
    #[arg(long, conflicts_with_all = ["reschedule", "task"])]
    all_tasks: bool,
    /// Replace each alloc with a new one, instead of restarting its tasks
    #[arg(long)]
    reschedule: bool,
    /// Give up if a batch is not running again within this time
    #[arg(long, env = "ORCH_TIMEOUT", default_value = "10m", value_name = "DURATION")]
    timeout: humantime::Duration,
    /// Accepted for compatibility with Nomad. orchctl does not ask for confirmation
    #[arg(long)]
    yes: bool,
}

impl Restart {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, id) = resolve::job(client, &self.job)?;
        let allocs_route = route!["job", id, "allocations"];
        let mut allocs: Vec<Allocation> = client.get(allocs_route.clone())?;
        allocs
            .retain(|alloc| alloc.should_run() && alloc.client_status == ClientStatus::Running && self.selects(alloc));
        if let Some(group) = self.group.iter().find(|&group| allocs.iter().all(|alloc| alloc.task_group != *group)) {
            bail!("job {id:?} has no running alloc to restart in group {group:?}");
        } else if allocs.is_empty() {
            bail!("job {id:?} has no running alloc to restart");
        }
        for (number, batch) in allocs.chunks(self.batch_size.get()).enumerate() {
            if number > 0 {
                std::thread::sleep(self.batch_wait.into());
            }
            let before = batch.iter().map(|alloc| self.restart_alloc(&client, alloc)).collect::<Result<Vec<_>>>()?;
            self.wait_for_batch(&client, &allocs_route, &before)?;
        }
        output::progress(&format!("Job {id:?} has {} running again.", counted(allocs.len() as u64, "alloc")));
        Ok(())
    }

    fn selects(&self, alloc: &Allocation) -> bool {
        (self.group.is_empty() || self.group.iter().any(|group| *group == alloc.task_group))
            && self.task.as_deref().is_none_or(|task| alloc.task_states.contains_key(task))
    }

    /// Begins to restart or replace the alloc. Returns the alloc as it was just before the restart.
    fn restart_alloc(&self, client: &Client, alloc: &Allocation) -> Result<Allocation> {
        let action = if self.reschedule { "replaced" } else { "restarted" };
        output::progress(&format!("  alloc {}: {} is being {action}", alloc.id.short(), alloc.name));
        let before = client.get(route!["allocation", alloc.id])?;
        if self.reschedule {
            client.put_empty(route!["allocation", alloc.id, "stop"])?;
        } else {
            let request = RestartRequest { task_name: self.task.as_ref().map(Name::new), all_tasks: self.all_tasks };
            begin_restart(client, alloc.id, &request)?;
        }
        Ok(before)
    }

    fn wait_for_batch(&self, client: &Client, allocs_route: &Route, batch: &[Allocation]) -> Result<()> {
        let started = Instant::now();
        let mut index = 0;
        loop {
            let reply = with_retries(|| client.get_blocking(allocs_route.clone(), index))?;
            index = reply.index()?;
            let allocs: Vec<Allocation> = reply.parse()?;
            let mut is_done = true;
            for before in batch {
                is_done &= self.is_running_again(before, &allocs)?;
            }
            if is_done {
                return Ok(());
            }
            if started.elapsed() > *self.timeout {
                bail!("that batch did not run again within {}, so the other allocs were left alone", self.timeout);
            }
        }
    }

    /// Fails if the restarted alloc, or its replacement, has ended.
    fn is_running_again(&self, before: &Allocation, allocs: &[Allocation]) -> Result<bool> {
        let find = |id: AllocId| allocs.iter().find(|alloc| alloc.id == id);
        let mut current = find(before.id);
        if self.reschedule {
            current = current.and_then(|replaced| find(replaced.next_allocation.0?));
        }
        let Some(current) = current else { return Ok(false) };
        if current.has_ended() {
            bail!("alloc {} is {}, so the other allocs were left alone", current.id.short(), current.client_status);
        }
        if self.reschedule {
            return Ok(current.client_status == ClientStatus::Running);
        }
        let mut restarted_tasks = before.task_states.iter().filter(|(name, task)| {
            task.state == TaskStatus::Running && self.task.as_ref().is_none_or(|chosen| chosen == *name)
        });
        Ok(restarted_tasks.all(|(name, old)| current.task_states.get(name).is_some_and(|new| has_restarted(old, new))))
    }
}

fn has_restarted(old: &TaskState, new: &TaskState) -> bool {
    new.state != TaskStatus::Pending && last_start_time(new) > last_start_time(old)
}

fn last_start_time(task: &TaskState) -> Option<i64> {
    task.events.iter().rfind(|event| event.kind == TaskEvent::STARTED).map(|event| event.time)
}
