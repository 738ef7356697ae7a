//! Checks that the audit trail counts each read exactly once.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use orch_model::{Event, FormatLevel};

use super::LONGEST_SKEW;
use crate::simulation::Simulation;

pub fn every_read_is_counted_once(sim: &Simulation) -> Result<()> {
    let reads = sim.services.reads.lock();
    if reads.done.is_empty() {
        return Ok(());
    }
    let mut logged = BTreeMap::new();
    for batch in sim.world.stream.batches() {
        for event in batch.entries.iter().flat_map(|entry| entry.events()) {
            if let Event::Audited { act, occurrences } = event {
                *logged.entry(act.clone()).or_insert(0) += occurrences.count;
            }
        }
    }
    if sim.truth.view.cluster.level() < FormatLevel::TWO {
        ensure!(logged.is_empty(), "P6: the audit trail is written below its format level");
        return Ok(());
    }
    // An entry whose append was in doubt is appended again if its record has expired meanwhile.
    let may_have_expired = sim.services.retention < sim.world.clock.now() + LONGEST_SKEW;
    for (act, &done) in &reads.done {
        let logged = logged.get(act).copied().unwrap_or(0);
        ensure!(logged > 0 || !reads.answered.contains(act), "P6: the audit trail lacks that {act}");
        ensure!(logged == done || (may_have_expired && logged > done), "P6: {act} {done} times, and not {logged}");
    }
    Ok(())
}
