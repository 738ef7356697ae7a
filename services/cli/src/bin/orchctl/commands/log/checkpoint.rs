//! `orchctl log checkpoint`, and the comparison of a checkpoint with the history.

use anyhow::{Result, bail};
use orch_model::archive::Checkpoint;
use orch_nomad::audit::LogCheckpoint;

use super::source::Source;
use crate::output;

pub fn print(source: &Source, json: bool) -> Result<()> {
    let computed = source.checkpoint(None)?;
    if json { output::json(&serde_json::to_value(computed)?) } else { output::line(&computed.checkpoint.to_string()) }
}

/// Returns a sentence that says what the checkpoint proves, or fails with one that says why it does not hold.
pub fn check(source: &Source, kept: Checkpoint) -> Result<String> {
    let LogCheckpoint { checkpoint, index, first_index, holes } = source.checkpoint(Some(kept.index))?;
    if checkpoint == kept {
        let expired = if first_index.0 > 1 { " Earlier records have expired, and were not checked." } else { "" };
        return Ok(format!("The checkpoint holds: indexes {first_index} to {index} are unchanged.{expired}"));
    }
    if kept.is_mistyped_copy_of(&checkpoint) {
        bail!("the checkpoint seems to be mistyped: it differs in only a few digits from the history's, {checkpoint}");
    }
    if let Some(hole) = holes.first() {
        bail!("the checkpoint does not hold: the history has {hole}, so the other records cannot be confirmed either");
    }
    bail!(
        "the checkpoint does not hold: the history up to index {index} now gives {checkpoint}. If the checkpoint is \
         this cluster's, and its index is right, then records were changed, removed or lost since it was taken"
    )
}
