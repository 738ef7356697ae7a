//! Restarts an alloc's tasks, and responds once they have started again.
//!
//! `nomad job restart` moves on to the next alloc as soon as it has a response. An early response would therefore take
//! all of a job's allocs down at the same time.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::response::Response;
use orch_model::job::Group;
use orch_model::live::NodeError;
use orch_model::task::{Action, TaskReport, TaskState, TaskWait};
use orch_model::{AllocId, Name};
use orch_nomad::alloc::RestartRequest;
use orch_state::Cluster;
use tokio::time::timeout;

use super::client::act_on_tasks;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Write};
use crate::wakeups::Watch;

/// How long the node may take beyond the tasks' own shutdown delays and kill timeouts.
const EXTRA_TIME: Duration = Duration::from_secs(30);

struct PendingRestart {
    alloc: AllocId,
    /// The tasks that are to restart, each with its restart count from before the request.
    restarts_before: BTreeMap<Name, u32>,
    timeout: Duration,
}

pub async fn restart(write: Write, Id(alloc): Id<AllocId>, Json(body): Json<RestartRequest>) -> Result<Response> {
    let task = body.task_name.filter(|task| !task.is_empty());
    let is_detached = write.params.flag("detach")?;
    if body.all_tasks && task.is_some() {
        return Err(Error::Invalid { name: "TaskName", expected: "left out when AllTasks is set" });
    }
    write.api.catch_up().await.map_err(Error::NotSaved)?;
    let pending = PendingRestart::new(&write.api.replica.read().cluster, alloc, task.as_ref());
    let response = act_on_tasks(&write, alloc, task, Action::Restart { all_tasks: body.all_tasks }).await?;
    if !is_detached {
        pending.wait_for_tasks(&write).await?;
    }
    Ok(response)
}

impl PendingRestart {
    fn new(cluster: &Cluster, alloc: AllocId, only_task: Option<&Name>) -> Self {
        let row = cluster.alloc(alloc);
        let restarts_before = (row.iter().flat_map(|row| row.tasks.iter()))
            .filter(|task| task.state == TaskState::Running && only_task.is_none_or(|name| *name == task.name))
            .map(|task| (task.name.clone(), task.restarts))
            .collect();
        let stop_time = row.and_then(|row| cluster.group_of(row)).map(Group::max_stop_duration).unwrap_or_default();
        Self { alloc, restarts_before, timeout: stop_time + EXTRA_TIME }
    }

    /// Waits for the tasks to restart. It fails only if a task has not stopped in time. A task that is slow to start
    /// again, as during an image pull, is not an error.
    async fn wait_for_tasks(&self, write: &Write) -> Result<()> {
        let api = &write.api;
        let watch = Watch::Alloc(self.alloc);
        let index_if_unfinished =
            |cluster: &Cluster| (!self.all_tasks(cluster, has_restarted)).then(|| watch.index(cluster));
        let wait = async {
            loop {
                let Some(index) = index_if_unfinished(&api.replica.read().cluster) else { return };
                if api.wakeups.wait(write.params.client(), &api.replica, &watch, index).await.is_err() {
                    return;
                }
            }
        };
        let _ = timeout(self.timeout, api.shutdown.run_until_cancelled(wait)).await;
        if self.all_tasks(&api.replica.read().cluster, has_stopped) {
            return Ok(());
        }
        let reason =
            "the restart has begun, and its tasks were not seen to stop; `orchctl alloc status` shows how they stand";
        Err(Error::NodeRefused(NodeError::Failed(reason.into())))
    }

    /// Whether every restarting task passes `test`, which also gets its restart count from before the request. It is
    /// always true for an alloc that has ended.
    fn all_tasks(&self, cluster: &Cluster, test: fn(&TaskReport, u32) -> bool) -> bool {
        let Some(row) = cluster.alloc(self.alloc).filter(|row| row.is_live()) else { return true };
        row.tasks.iter().all(|task| self.restarts_before.get(&task.name).is_none_or(|&before| test(task, before)))
    }
}

fn has_stopped(task: &TaskReport, restarts_before: u32) -> bool {
    task.restarts > restarts_before || matches!(task.state, TaskState::Dead { .. })
}

/// Whether the task has stopped and started again. It is also true if the task has failed again, or is waiting for
/// something other than its own start, since waiting any longer would not help.
fn has_restarted(task: &TaskReport, restarts_before: u32) -> bool {
    use TaskWait::{Driver, RestartDelay, Start};
    let is_starting = matches!(task.state, TaskState::Pending { waits_for: Start | Driver | RestartDelay, .. });
    has_stopped(task, restarts_before) && (!is_starting || task.restarts > restarts_before + 1)
}
