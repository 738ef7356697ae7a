//! What a container uses, by the engine's word.

use std::time::Duration;

use orch_keeper::Usage;
use orch_keeper::engine::{Engine, EngineError, Escaped};

use super::exec::find_container;
use crate::core::Start;

/// This blocks. A container that is gone uses nothing.
pub fn read(engine: &Engine, task: &Start) -> Result<Usage, EngineError> {
    let Some(container) = find_container(engine, task)? else { return Ok(Usage::default()) };
    let stats = engine.call("GET", &format!("/containers/{}/stats?stream=0&one-shot=1", Escaped(&container)), None)?;
    let time = |mode: &str| Duration::from_nanos(stats["cpu_stats"]["cpu_usage"][mode].as_u64().unwrap_or(0));
    // Each version of cgroups has its own name for it.
    let resident = ["total_rss", "anon"].into_iter().find_map(|name| stats["memory_stats"]["stats"][name].as_u64());
    Ok(Usage {
        user: time("usage_in_usermode"),
        system: time("usage_in_kernelmode"),
        resident_bytes: resident.unwrap_or(0),
    })
}
