//! The I/O around a [`Scheduler`]: it appends the drafts, probes the elected one, and answers heartbeats.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use orch_events::bus::{Bus, BusError, Requests, Topic};
use orch_events::live::{DryRun, Heartbeat};
use orch_events::log::{Commit, LogError, Writer};
use orch_events::{Entropy, Now, Subject, Timestamp};
use orch_projections::Replica;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Config, Probe, Scheduler, dry_run};

/// How long one draft is followed up. After that it is decided again, from whatever the log then holds.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Bus(#[from] BusError),
}

struct Shell {
    core: Mutex<Scheduler>,
    replica: Replica,
    bus: Bus,
    probed: Notify,
}

/// Runs until `shutdown`. It then stops answering probes, which is what hands over to a standby.
pub async fn run(config: Config, replica: Replica, bus: Bus, shutdown: CancellationToken) -> Result<(), Error> {
    let core = Scheduler::new(config, Entropy::from_os());
    // It listens before it can be elected, so nobody ever finds it elected and absent.
    let probes = bus.serve(Topic::Scheduler(core.id())).await?;
    let heartbeats = bus.serve_heartbeats().await?;
    let dry_runs = bus.serve(Topic::DryRun).await?;
    let shell = Shell { core: Mutex::new(core), replica, bus, probed: Notify::new() };
    tokio::select! {
        Err(error) = shell.schedule() => Err(error.into()),
        () = answer_probes(probes) => Ok(()),
        () = shell.answer_heartbeats(heartbeats) => Ok(()),
        () = shell.answer_dry_runs(dry_runs) => Ok(()),
        () = shell.probe() => Ok(()),
        () = shutdown.cancelled() => Ok(()),
    }
}

async fn answer_probes(mut probes: Requests<()>) {
    while let Some(((), responder)) = probes.next().await {
        responder.reply(&()).await.ok();
    }
}

impl Shell {
    async fn schedule(&self) -> Result<Infallible, LogError> {
        let writer = |subject| Writer::new(self.replica.log().clone(), subject, self.core.lock().actor());
        let (mut plans, mut intents) = (writer(Subject::Plan), writer(Subject::Intent));
        loop {
            if let Err(error) = self.take_turn(&mut plans, &mut intents).await {
                self.core.lock().abandon(Now::read());
                if !error.is_transient() {
                    return Err(error);
                }
                tracing::warn!("the scheduler cannot append, and keeps trying: {error}");
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Appends one draft, or waits until there may be one.
    async fn take_turn(&self, plans: &mut Writer, intents: &mut Writer) -> Result<(), LogError> {
        self.replica.reach(plans.prepare().await?).await;
        let mut folded = self.replica.watch();
        let (decision, patience) = {
            let (mut core, view, now) = (self.core.lock(), self.replica.read(), Now::read());
            let was_active = core.is_active();
            let draft = core.decide(&view.cluster, now);
            if core.is_active() != was_active {
                tracing::info!("this scheduler {}", if was_active { "stands by" } else { "is active" });
            }
            let subject = draft.as_ref().and_then(|draft| draft.0.first()).map(|first| first.subject);
            (draft.zip(subject.map(|subject| (subject, view.head(subject), view.index()))), core.patience(now))
        };
        let Some((draft, (subject, head, decided_at))) = decision else {
            tokio::select! {
                _ = folded.changed() => {}
                () = self.probed.notified() => {}
                () = sleep(patience.unwrap_or(Scheduler::PROBE_INTERVAL * 10)) => {}
            }
            return Ok(());
        };

        // Intents are rare, so their writer is prepared only now. The draft stands if its view was recent enough.
        let writer = if subject == Subject::Intent { intents } else { plans };
        let needed = writer.prepare().await?;
        let commit = match needed <= decided_at {
            true => writer.commit(head, draft, COMMIT_PATIENCE).await.map_err(|error| error.cause().clone())?,
            false => Commit::Refused,
        };
        match commit {
            Commit::Landed { last, .. } => self.replica.reach(last).await,
            Commit::Refused => {
                self.core.lock().abandon(Now::read());
                self.replica.reach(needed).await;
            }
        }
        Ok(())
    }

    async fn answer_dry_runs(&self, mut requests: Requests<DryRun>) {
        while let Some((request, responder)) = requests.next().await {
            if timeout(COMMIT_PATIENCE, self.replica.reach(request.as_of)).await.is_ok() {
                let forecast = dry_run(&self.replica.read().cluster, request, Timestamp::now());
                responder.reply(&forecast).await.ok();
            }
        }
    }

    async fn answer_heartbeats(&self, mut heartbeats: Requests<Heartbeat>) {
        while let Some((_, responder)) = heartbeats.next().await {
            let Topic::Heartbeat(node) = responder.topic() else { continue };
            let epoch = self.replica.log().epoch();
            let reply = self.core.lock().heartbeat(&self.replica.read().cluster, epoch, node, Now::read());
            if let Some(reply) = reply {
                responder.reply(&reply).await.ok();
            }
        }
    }

    async fn probe(&self) {
        // The view may be far behind at the start, and whoever was elected back then is of no interest.
        while self.replica.catch_up().await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        loop {
            let elected = self.replica.read().cluster.election().map(|election| election.scheduler);
            if let Some(target) = elected {
                let result = match self.bus.ask(Topic::Scheduler(target), &(), Scheduler::PROBE_TIMEOUT).await {
                    Ok(()) | Err(BusError::Malformed(_) | BusError::TooLarge { .. }) => Probe::Answered,
                    Err(BusError::NoResponders) => Probe::Gone,
                    Err(BusError::Timeout) => Probe::Silent,
                    Err(BusError::Disconnected) => Probe::CutOff,
                };
                self.core.lock().probed(target, result, Now::read());
                self.probed.notify_one();
            }
            sleep(Scheduler::PROBE_INTERVAL).await;
        }
    }
}
