//! Checks a run against orch's guarantees, using the nodes' simulated process tables as well as the log.
//!
//! A failure's message starts with the number of the guarantee, from P1 to P10, as `docs/internals/simulator.md` lists
//! them.

pub mod after_rewind;
mod always;
mod audit;
mod decisions;
mod disks;
mod hooks;
pub mod launches;
mod max_parallel;
mod rebalances;
mod reruns;
pub mod settled;
mod slots;
mod truth;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use orch_model::{Delivery, Event, Index, Subject};
use orch_replica::History;
use orch_replica::history::At;
use orch_state::{Projection, View};

pub use self::truth::Truth;
use crate::simulation::Simulation;
use crate::world::Note;

/// No script sets a clock off by more than this.
const LONGEST_SKEW: Duration = Duration::from_hours(48);

/// Checks one note of the journal, and records it in `sim.truth`.
pub fn note(sim: &mut Simulation, note: &Note) -> Result<()> {
    match *note {
        _ if sim.after_rewind.is_some() => after_rewind::note(sim, note)?,
        Note::Line(_) | Note::Remark(_) => {}
        Note::Decided(ref decision) => decisions::ON_DECISION.iter().try_for_each(|check| check(decision))?,
        Note::Checked(alloc, passed) => sim.truth.record_check(alloc, passed),
        Note::Logged(ref batch) => logged(sim, batch)?,
        Note::CommitEnded(record, index) => {
            let found = sim.truth.records.get(&record).copied();
            ensure!(found == index, "P5: a writer takes its record to be at {index:?}, and it is at {found:?}");
            sim.truth.refused.extend(index.is_none().then_some(record));
        }
        Note::Acknowledged(reply) => {
            let has_eval = reply.eval.is_none_or(|eval| sim.truth.evals.get(&eval) == Some(&reply.index));
            ensure!(
                has_eval && reply.index <= sim.truth.view.index(),
                "P5: {reply:?} is acknowledged, and not in the log"
            );
        }
        Note::Process(node, ref id, process_event) => {
            always::ON_PROCESS_EVENT.iter().try_for_each(|check| check(sim, node, id, process_event))?;
            sim.truth.record_process_event(id, process_event, sim.world.clock.now());
        }
    }
    Ok(())
}

/// Checks the whole state, after a step that changed it.
pub fn state(sim: &Simulation) -> Result<()> {
    always::ON_STATE.iter().filter(|_| sim.after_rewind.is_none()).try_for_each(|check| check(sim))
}

fn logged(sim: &mut Simulation, batch: &Delivery) -> Result<()> {
    let mut compacted = false;
    sim.truth.record_stops(batch);
    for entry in &batch.entries {
        let record = &entry.record;
        let index = entry.index;
        ensure!(!sim.truth.refused.contains(&record.id), "P5: record {index} has landed after it was called refused");
        let is_repeat = sim.truth.records.contains_key(&record.id) && !record.events.is_empty();
        ensure!(!is_repeat, "P5: record {index} has landed twice");
        for event in &record.events {
            ensure!(event.belongs_on(entry.subject), "P5: {} does not belong on {}", event.kind(), entry.subject);
            always::ON_EVENT.iter().try_for_each(|check| check(sim, event, entry))?;
            sim.truth.record_event(event, entry);
            sim.exercised.extend(rebalances::exercised_by(event, sim.world.healed.get()));
            compacted |= matches!(event, Event::LogCompacted(_));
        }
        sim.truth.record_entry(entry, sim.world.clock.now());
    }
    if compacted {
        let folded = view_at(sim, sim.truth.view.index())?;
        ensure!(same_view(&folded, &sim.truth.view), "P4: base and tail do not fold to what the whole history does");
    }
    Ok(())
}

/// Reads back all the history that is retained, and the state at a random index of it, and compares them with what was
/// written.
pub fn history_matches_what_was_written(sim: &Simulation) -> Result<()> {
    let batches = sim.world.stream.batches();
    let written: Vec<_> = batches.iter().flat_map(|batch| &batch.entries).collect();
    let expired = history(sim).first().now_or_never().context("P6: history has no start")??.0 as usize - 1;
    ensure!(expired == 0 || sim.services.retention < sim.world.clock.now() + LONGEST_SKEW, "P6: history is cut short");
    let mut entries = history(sim).read(Index(expired as u64), sim.truth.view.index());
    let mut read = Vec::new();
    while let Some(delivery) = entries.next().now_or_never().context("P6: history ends early")?? {
        read.extend(delivery.entries);
    }
    ensure!(read.iter().eq(written[expired..].iter().copied()), "P6: history does not read as it was written");

    let then = expired + sim.world.rng.below(written.len() - expired);
    let mut view = View::default();
    for entry in written[..=then].iter() {
        view.apply(entry);
    }
    ensure!(same_view(&view_at(sim, view.index())?, &view), "P6: index {} does not read as it did", view.index());
    Ok(())
}

fn history(sim: &Simulation) -> History {
    History::new(Arc::new(sim.world.link(None)), sim.world.archive())
}

fn view_at(sim: &Simulation, index: Index) -> Result<View> {
    let view = history(sim).view_at(At::Index(index)).now_or_never().context("P6: history ends early")?;
    view.with_context(|| format!("P6: index {index} cannot be read"))
}

fn same_view(a: &View, b: &View) -> bool {
    let heads = |view: &View| [Subject::Intent, Subject::Plan, Subject::Gc].map(|subject| view.head(subject));
    a.cursor == b.cursor && heads(a) == heads(b) && a.cluster == b.cluster && a.orphans == b.orphans
}
