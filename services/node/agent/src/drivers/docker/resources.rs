//! Reads a container's resource usage from the engine, and sets the cores that it may use.

use std::io::ErrorKind;
use std::time::Duration;

use orch_keeper::Usage;
use orch_keeper::engine::{Engine, EngineError, Escaped};
use orch_node_core::AttemptSpec;
use orch_node_core::environment::cpu_list;
use serde_json::{Value, json};

use super::exec::find_container;
use super::streaming::{read_messages, request};
use crate::host::pool::Pool;

/// The engine can take a second to respond, as it waits for its own next sample.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the container's CPU time and resident memory, which are zero if it is gone.
pub async fn usage(engine: Engine, pool: &Pool, task: AttemptSpec) -> Result<Usage, EngineError> {
    let blocking_engine = engine.clone();
    let Some(container) = pool.run(move || find_container(&blocking_engine, &task)).await? else {
        return Ok(Usage::default());
    };
    let path = format!("/containers/{}/stats?stream=0&one-shot=1", Escaped(&container));
    let response = request(&engine, pool, ("GET", path), ("Accept", "application/json".into()), 0).await?;
    let mut stats = Value::Null;
    let reading = tokio::time::timeout(TIMEOUT, read_messages(response, |message| stats = message.clone()));
    reading.await.map_err(|_| EngineError::Silent(ErrorKind::TimedOut.into()))??;
    let time = |mode: &str| Duration::from_nanos(stats["cpu_stats"]["cpu_usage"][mode].as_u64().unwrap_or(0));
    // cgroups v1 and v2 have different names for resident memory.
    let resident = ["total_rss", "anon"].into_iter().find_map(|name| stats["memory_stats"]["stats"][name].as_u64());
    Ok(Usage {
        user: time("usage_in_usermode"),
        system: time("usage_in_kernelmode"),
        resident_bytes: resident.unwrap_or(0),
    })
}

/// Restricts the container to the task's allowed CPU cores. This blocks.
pub fn set_cores(engine: &Engine, task: &AttemptSpec) -> Result<(), EngineError> {
    let Some(container) = find_container(engine, task)? else { return Ok(()) };
    let cores = json!({"CpusetCpus": cpu_list(task.allowed_cores())});
    engine.call("POST", &format!("/containers/{}/update", Escaped(&container)), Some(&cores)).map(drop)
}
