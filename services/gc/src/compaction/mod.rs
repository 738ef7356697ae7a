//! Log compaction: copy the log into the archive's segments, write a base, record that in the log, and purge the log's
//! prefix.
//!
//! The core's `Policy` decides what to do, a [`Compactor`] takes one step at a time, and `run` calls it in a loop.

mod compactor;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use orch_gc_core::compaction::Policy;
use orch_model::{Actor, Index};
use orch_replica::Replica;
use orch_replica::history::HistoryError;
use orch_runtime::Env;
use tokio::sync::{mpsc, oneshot};

pub use self::compactor::{Compactor, Step};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// An attempt can be a lot of work, so a long pause follows one that failed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15);

/// How often a forced compaction is tried. A user is waiting for it, so it outlasts only a short outage.
const FORCED_TRIES: u32 = 20;
const FORCED_PAUSE: Duration = Duration::from_millis(500);

/// A request to compact now. The reply comes once every event that the log held has been moved to the archive.
pub(crate) type ForcedCompaction = oneshot::Sender<Result<(), HistoryError>>;

/// Compacts for ever. A failure is logged and retried. Until its cause is fixed the hot log keeps growing, but nothing
/// is lost. The future can be dropped at any moment.
pub(crate) async fn run(
    policy: Policy,
    actor: Actor,
    replica: Replica,
    mut forced: mpsc::Receiver<ForcedCompaction>,
) -> Infallible {
    let env = replica.env();
    let archive = replica.history().archive().clone();
    let mut compactor = Compactor::new(Arc::clone(replica.log()), archive, policy, actor, env.entropy());
    let mut pause = Duration::ZERO;
    loop {
        let request = tokio::select! {
            biased;
            Some(request) = forced.recv() => Some(request),
            () = env.sleep(pause) => None,
        };
        compactor.set_live_allocs(replica.read().orphans.live_allocs());
        compactor.set_format_level(replica.read().cluster.level());
        let result = match request {
            Some(_) => force(&mut compactor, &replica).await,
            None => step(&mut compactor, env, None).await,
        };
        pause = match &result {
            Ok(Step::Idle) => POLL_INTERVAL,
            Ok(_) => Duration::ZERO,
            Err(error) => {
                tracing::warn!("the log cannot be compacted for now: {error}");
                PAUSE_AFTER_FAILURE
            }
        };
        if let Some(request) = request {
            let _ = request.send(result.map(drop));
        }
    }
}

async fn force(compactor: &mut Compactor, replica: &Replica) -> Result<Step, HistoryError> {
    let goal = replica.history().last().await?;
    let mut tries = 1;
    loop {
        match step(compactor, replica.env(), Some(goal)).await {
            Ok(Step::Idle) => return Ok(Step::Idle),
            // A sleep of zero yields, so that the collector can run between the steps.
            Ok(_) => replica.env().sleep(Duration::ZERO).await,
            Err(error) if is_retryable(&error) && tries < FORCED_TRIES => {
                tries += 1;
                replica.env().sleep(FORCED_PAUSE).await;
            }
            Err(error) => return Err(error),
        }
    }
}

/// Whether a retry may succeed. That includes the loss of a blob, because the next attempt knows to do without it.
fn is_retryable(error: &HistoryError) -> bool {
    error.is_transient() || matches!(error, HistoryError::Archive(error) if error.is_loss())
}

async fn step(compactor: &mut Compactor, env: &Env, forced: Option<Index>) -> Result<Step, HistoryError> {
    let result = compactor.step(env.now(), forced).await;
    env.observe(|| result.clone());
    let step = result?;
    match step {
        Step::Committed { cut } => tracing::info!(%cut, "compacted the log"),
        Step::Idle => {}
        _ => tracing::debug!(?step, "compacting"),
    }
    Ok(step)
}
