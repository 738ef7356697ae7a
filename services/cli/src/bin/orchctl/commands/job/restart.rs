//! `orchctl job restart`. The command itself goes through the allocs, so ending it ends the restart.

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::monitor::{patiently, say};
use crate::output::{counted, short};
use crate::resolve;
use crate::shapes::{Alloc, Job, TaskState};

#[derive(clap::Args)]
pub struct Restart {
    /// Its ID, or the start of it
    job: String,
    /// How many allocs to restart together
    #[arg(long, default_value = "1", value_name = "COUNT")]
    batch_size: NonZeroUsize,
    /// How long to wait between batches
    #[arg(long, default_value = "0s", value_name = "DURATION")]
    batch_wait: humantime::Duration,
    /// Only the allocs of this group. It can be repeated
    #[arg(long)]
    group: Vec<String>,
    /// Only this task
    #[arg(long, conflicts_with = "reschedule")]
    task: Option<String>,
    /// Also run the tasks again that have done their work, such as prestart tasks
    #[arg(long, conflicts_with_all = ["reschedule", "task"])]
    all_tasks: bool,
    /// Replace each alloc with a new one, in place of restarting its tasks
    #[arg(long)]
    reschedule: bool,
    /// Give up when a batch does not run again within this time
    #[arg(long, env = "ORCH_TIMEOUT", default_value = "10m", value_name = "DURATION")]
    timeout: humantime::Duration,
    /// Accepted as in Nomad. orchctl does not ask
    #[arg(long)]
    yes: bool,
}

impl Restart {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, Job { id, .. }) = resolve::job(client, &self.job)?;
        let list = Route::new(["job", &id, "allocations"]);
        let mut allocs: Vec<Alloc> = client.get(list.clone())?;
        allocs.retain(|alloc| alloc.is_wanted() && alloc.client_status == "running" && self.covers(alloc));
        if let Some(group) = self.group.iter().find(|&group| allocs.iter().all(|alloc| alloc.task_group != *group)) {
            bail!("job {id:?} has no running alloc to restart in group {group:?}");
        } else if allocs.is_empty() {
            bail!("job {id:?} has no running alloc to restart");
        }
        for (number, batch) in allocs.chunks(self.batch_size.get()).enumerate() {
            if number > 0 {
                std::thread::sleep(self.batch_wait.into());
            }
            let before = batch.iter().map(|alloc| self.restart(&client, alloc)).collect::<Result<Vec<_>>>()?;
            self.await_batch(&client, &list, &before)?;
        }
        say(&format!("Job {id:?} has {} running again.", counted(allocs.len() as u64, "alloc")));
        Ok(())
    }

    fn covers(&self, alloc: &Alloc) -> bool {
        (self.group.is_empty() || self.group.contains(&alloc.task_group))
            && self.task.as_ref().is_none_or(|task| alloc.task_states.contains_key(task))
    }

    /// Gives the alloc as it was just before.
    fn restart(&self, client: &Client, Alloc { id, name, .. }: &Alloc) -> Result<Alloc> {
        say(&format!(
            "  alloc {}: {name} is being {}",
            short(id),
            if self.reschedule { "replaced" } else { "restarted" }
        ));
        let before = client.get(Route::new(["allocation", id]))?;
        if self.reschedule {
            client.put::<Value>(Route::new(["allocation", id, "stop"]), &json!({}))?;
        } else {
            let body = json!({"TaskName": self.task, "AllTasks": self.all_tasks});
            client.put::<Value>(Route::new(["client", "allocation", id, "restart"]).with("detach", true), &body)?;
        }
        Ok(before)
    }

    fn await_batch(&self, client: &Client, list: &Route, batch: &[Alloc]) -> Result<()> {
        let (started, mut index) = (Instant::now(), 0);
        loop {
            let allocs: Vec<Alloc>;
            (allocs, index) = patiently(|| client.get_after(list.clone(), index))?;
            let back = batch.iter().map(|before| self.is_back(before, &allocs)).collect::<Result<Vec<_>>>()?;
            if !back.contains(&false) {
                return Ok(());
            }
            if started.elapsed() > *self.timeout {
                bail!("that batch did not run again within {}, so the other allocs were left alone", self.timeout);
            }
        }
    }

    fn is_back(&self, before: &Alloc, allocs: &[Alloc]) -> Result<bool> {
        let find = |id: &str| allocs.iter().find(|alloc| alloc.id == id);
        let now = find(&before.id);
        let Some(now) = (if self.reschedule { now.and_then(|old| find(&old.next_allocation)) } else { now }) else {
            return Ok(false);
        };
        if now.has_ended() {
            bail!("alloc {} is {}, so the other allocs were left alone", short(&now.id), now.client_status);
        }
        if self.reschedule {
            return Ok(now.client_status == "running");
        }
        let is_chosen = |name: &String| self.task.as_ref().is_none_or(|task| task == name);
        let mut restarted = before.task_states.iter().filter(|(name, task)| task.state == "running" && is_chosen(name));
        let runs_anew = |old: &TaskState, new: &TaskState| new.state != "pending" && last_start(new) > last_start(old);
        Ok(restarted.all(|(name, old)| now.task_states.get(name).is_some_and(|new| runs_anew(old, new))))
    }
}

fn last_start(task: &TaskState) -> Option<i64> {
    task.events.iter().rfind(|event| event.kind == "Started").map(|event| event.time)
}
