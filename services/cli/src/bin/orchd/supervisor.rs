//! Runs the services of one process, and stops them all when one fails or a signal arrives.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, anyhow};
use orch_log::{Divergence, LogError};
use orch_replica::replica::FollowError;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// How long the services get to stop. `orchd dev` may have to stop tasks.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Supervisor {
    services: JoinSet<anyhow::Result<()>>,
    shutdown: CancellationToken,
    /// This token is cancelled just before a shutdown that will be followed by a [restart](asks_for_a_restart).
    pub restarting: CancellationToken,
    interrupts: Signal,
    terminations: Signal,
}

impl Supervisor {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self {
            services: JoinSet::new(),
            shutdown: CancellationToken::new(),
            restarting: CancellationToken::new(),
            interrupts: signal(SignalKind::interrupt())?,
            terminations: signal(SignalKind::terminate())?,
        })
    }

    /// Spawns a service. If it returns without an error, it has finished its work and the others keep running.
    pub fn start<F, E>(&mut self, name: &'static str, service: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<anyhow::Error>,
    {
        let service = service(self.shutdown.clone());
        let service: Pin<Box<dyn Future<Output = _> + Send>> =
            Box::pin(async move { service.await.map_err(Into::into).context(name) });
        self.services.spawn(service);
    }

    /// Waits for `work`, and returns `None` if a signal arrives first.
    pub async fn unless_signalled<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            _ = self.interrupts.recv() => None,
            _ = self.terminations.recv() => None,
        }
    }

    /// Waits for a failure or a signal, stops every service, and returns the failure. A signal that arrives while the
    /// services are stopping makes it return at once.
    pub async fn wait(mut self) -> anyhow::Result<()> {
        let mut services = std::mem::take(&mut self.services);
        let result = self.unless_signalled(first_failure(&mut services)).await.unwrap_or(Ok(()));
        match &result {
            Err(error) if asks_for_a_restart(error) => self.restarting.cancel(),
            _ => tracing::info!("shutting down"),
        }
        self.shutdown.cancel();
        let stopping = async {
            tokio::select! {
                () = async { while services.join_next().await.is_some() {} } => Ok(()),
                () = sleep(SHUTDOWN_TIMEOUT) => Err(anyhow!("the services did not stop in {SHUTDOWN_TIMEOUT:?}")),
            }
        };
        let stopped = self.unless_signalled(stopping).await;
        match stopped {
            None if self.restarting.is_cancelled() => Ok(()),
            stopped => {
                result.and(stopped.unwrap_or_else(|| Err(anyhow!("interrupted before the services had stopped"))))
            }
        }
    }
}

/// Whether a service failed only because the log must be reopened, which requires restarting every service. If the log
/// is gone, the restarted services wait for it to come back or to be restored.
pub fn asks_for_a_restart(error: &anyhow::Error) -> bool {
    const GONE: FollowError = FollowError::Log(LogError::Diverged { reason: Divergence::Gone });
    error.downcast_ref::<FollowError>().is_some_and(|error| matches!(error, FollowError::Reopen) || *error == GONE)
        || error.downcast_ref().is_some_and(orch_node::Error::asks_for_a_restart)
}

async fn first_failure(services: &mut JoinSet<anyhow::Result<()>>) -> anyhow::Result<()> {
    while let Some(ended) = services.join_next().await {
        ended.context("a service panicked, which is a bug in orch")??;
    }
    Ok(())
}
