//! What a container uses, by the engine's word, and which cores it may use.

use std::io::ErrorKind;
use std::time::Duration;

use orch_keeper::Usage;
use orch_keeper::engine::{Engine, EngineError, Escaped};
use orch_node_core::Start;
use orch_node_core::environment::cpu_list;
use serde_json::{Value, json};

use super::answer::{follow, request};
use super::exec::find_container;
use crate::host::pool::Pool;

/// An engine can take a second over it, as it waits for its own next sample.
const TIMEOUT: Duration = Duration::from_secs(30);

/// A container that is gone uses nothing.
pub async fn read(engine: Engine, pool: &Pool, task: Start) -> Result<Usage, EngineError> {
    let finder = engine.clone();
    let Some(container) = pool.run(move || find_container(&finder, &task)).await? else { return Ok(Usage::default()) };
    let path = format!("/containers/{}/stats?stream=0&one-shot=1", Escaped(&container));
    let answer = request(&engine, pool, ("GET", path), ("Accept", "application/json".into()), 0).await?;
    let mut stats = Value::Null;
    let reading = tokio::time::timeout(TIMEOUT, follow(answer, |message| stats = message.clone()));
    reading.await.map_err(|_| EngineError::Silent(ErrorKind::TimedOut.into()))??;
    let time = |mode: &str| Duration::from_nanos(stats["cpu_stats"]["cpu_usage"][mode].as_u64().unwrap_or(0));
    // Each version of cgroups has its own name for it.
    let resident = ["total_rss", "anon"].into_iter().find_map(|name| stats["memory_stats"]["stats"][name].as_u64());
    Ok(Usage {
        user: time("usage_in_usermode"),
        system: time("usage_in_kernelmode"),
        resident_bytes: resident.unwrap_or(0),
    })
}

/// This blocks.
pub fn confine(engine: &Engine, task: &Start) -> Result<(), EngineError> {
    let Some(container) = find_container(engine, task)? else { return Ok(()) };
    let cores = json!({"CpusetCpus": cpu_list(task.allowed_cores())});
    engine.call("POST", &format!("/containers/{}/update", Escaped(&container)), Some(&cores)).map(drop)
}
