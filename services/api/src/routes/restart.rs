//! Restarts an alloc's tasks, and answers once they are back.
//!
//! `nomad job restart` goes on to the next alloc when it has its answer, so an early one would take all down together.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::response::Response;
use orch_model::job::Group;
use orch_model::live::NodeError;
use orch_model::task::{Action, TaskReport, TaskState, TaskWait};
use orch_model::{AllocId, Name};
use orch_state::Cluster;
use serde::Deserialize;
use tokio::time::timeout;

use super::client::act;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Write};
use crate::wakeups::Watch;

/// What the node may take beyond the tasks' own delays and timeouts.
const ALLOWANCE: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Wish {
    #[serde(alias = "TaskName")]
    task: Option<Name>,
    all_tasks: bool,
}

/// The tasks that are to restart, each with how often it has so far.
struct Restart {
    alloc: AllocId,
    counts: BTreeMap<Name, u32>,
    patience: Duration,
}

pub async fn restart(write: Write, Id(alloc): Id<AllocId>, Json(wish): Json<Wish>) -> Result<Response> {
    let (task, is_detached) = (wish.task.filter(|task| !task.is_empty()), write.params.flag("detach")?);
    if wish.all_tasks && task.is_some() {
        return Err(Error::Invalid { name: "TaskName", expected: "left out when AllTasks is set" });
    }
    write.api.catch_up().await.map_err(Error::NotSaved)?;
    let restart = Restart::of(&write.api.replica.read().cluster, alloc, task.as_ref());
    let answer = act(&write, alloc, task, Action::Restart { all_tasks: wish.all_tasks }).await?;
    if !is_detached {
        restart.await_tasks(&write).await?;
    }
    Ok(answer)
}

impl Restart {
    fn of(cluster: &Cluster, alloc: AllocId, only: Option<&Name>) -> Self {
        let row = cluster.alloc(alloc);
        let running = row.iter().flat_map(|row| row.tasks.iter()).filter(|task| task.state == TaskState::Running);
        let meant = running.filter(|task| only.is_none_or(|name| *name == task.name));
        let stopping = row.and_then(|row| cluster.group_of(row)).map(Group::stop_allowance).unwrap_or_default();
        Self {
            alloc,
            counts: meant.map(|task| (task.name.clone(), task.restarts)).collect(),
            patience: stopping + ALLOWANCE,
        }
    }

    /// A task that has stopped and is slow to start, as for a pull, is no error.
    async fn await_tasks(&self, write: &Write) -> Result<()> {
        let (api, watch) = (&write.api, Watch::Alloc(self.alloc));
        let waiting = async {
            loop {
                let unfinished = |cluster: &Cluster| (!self.all(cluster, is_back)).then(|| watch.index(cluster));
                let Some(index) = unfinished(&api.replica.read().cluster) else { return };
                if api.wakeups.wait(write.params.client(), &api.replica, &watch, index).await.is_err() {
                    return;
                }
            }
        };
        let _ = timeout(self.patience, api.shutdown.run_until_cancelled(waiting)).await;
        let reason =
            "the restart has begun, and its tasks were not seen to stop; `orchctl alloc status` shows how they stand";
        let has_stopped = self.all(&api.replica.read().cluster, has_stopped);
        if has_stopped { Ok(()) } else { Err(Error::NodeRefused(NodeError::Failed(reason.into()))) }
    }

    /// `holds` gets each task with its earlier count. An alloc that has ended has nothing left to wait for.
    fn all(&self, cluster: &Cluster, holds: fn(&TaskReport, u32) -> bool) -> bool {
        let mut tasks =
            cluster.alloc(self.alloc).filter(|row| row.is_live()).into_iter().flat_map(|row| row.tasks.iter());
        tasks.all(|task| self.counts.get(&task.name).is_none_or(|&before| holds(task, before)))
    }
}

fn has_stopped(task: &TaskReport, before: u32) -> bool {
    task.restarts > before || matches!(task.state, TaskState::Dead { .. })
}

/// One that has failed again, or waits for something else than its start, is as far back as it will be for now.
fn is_back(task: &TaskReport, before: u32) -> bool {
    use TaskWait::{Driver, RestartDelay, Start};
    let is_starting = matches!(task.state, TaskState::Pending { waits_for: Start | Driver | RestartDelay, .. });
    has_stopped(task, before) && (!is_starting || task.restarts > before + 1)
}
