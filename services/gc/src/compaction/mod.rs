//! Log compaction: seal the log into the archive, write a base, say so in the log, and purge its prefix.
//!
//! `policy` decides, a [`Compactor`] takes one step at a time, and `run` gives it clocks and pauses.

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

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// An attempt can be a lot of work, so one that fails is not repeated in a hurry.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15);

/// Somebody waits for a forced compaction, so it rides out only a short outage.
const FORCED_TRIES: u32 = 20;
const FORCED_PAUSE: Duration = Duration::from_millis(500);

/// A request to compact now. The answer comes once every event that the log held has left it.
pub(crate) type ForcedCompaction = oneshot::Sender<Result<(), HistoryError>>;

/// No failure ends it: the log only grows until the cause is mended. It can be dropped at any moment.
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
        compactor.allow_for(replica.read().orphans.live_allocs());
        compactor.write_up_to(replica.read().cluster.level());
        let result = match request {
            Some(_) => force(&mut compactor, &replica).await,
            None => step(&mut compactor, env, None).await,
        };
        pause = match &result {
            Ok(Step::Rested) => LOOK_EVERY,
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
            Ok(Step::Rested) => return Ok(Step::Rested),
            Ok(_) => replica.env().sleep(Duration::ZERO).await,
            Err(error) if may_pass(&error) && tries < FORCED_TRIES => {
                tries += 1;
                replica.env().sleep(FORCED_PAUSE).await;
            }
            Err(error) => return Err(error),
        }
    }
}

/// The attempt after one that came upon a lost blob knows to do without it.
fn may_pass(error: &HistoryError) -> bool {
    error.is_transient() || matches!(error, HistoryError::Archive(error) if error.is_loss())
}

async fn step(compactor: &mut Compactor, env: &Env, forced: Option<Index>) -> Result<Step, HistoryError> {
    let result = compactor.step(env.now(), forced).await;
    env.observe(|| result.clone());
    let step = result?;
    match step {
        Step::Committed { cut } => tracing::info!(%cut, "compacted the log"),
        Step::Rested => {}
        _ => tracing::debug!(?step, "compacting"),
    }
    Ok(step)
}
