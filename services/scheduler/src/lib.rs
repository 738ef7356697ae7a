//! The I/O around a [`Scheduler`]: it appends the drafts, probes the elected one, and talks to nodes.
//!
//! Only the loop that plans touches the core. What comes in meanwhile is answered from the view, and waits in an inbox.

mod dry_runs;

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use orch_log::{Commit, LogError, Writer};
use orch_model::draft::Draft;
use orch_model::id::SchedulerId;
use orch_model::live::{Confirmation, Heartbeat};
use orch_model::{Entropy, Index, NodeId, Now, Subject};
use orch_replica::Replica;
use orch_rpc::node::Confirm;
use orch_rpc::scheduler::Ping;
use orch_rpc::{Bus, BusError, Requests, Topic};
use orch_runtime::blocking;
use orch_scheduler_core::{Config, Probe, Scheduler, answer_heartbeat};
use orch_state::{Cluster, View};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// How long one draft is followed up. After that it is decided again, from whatever the log then holds.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(1);
/// How many times as long as a costly plan took the next one waits. Other jobs have the scheduler to themselves
/// meanwhile.
const REST_PER_COSTLY_PLAN: u32 = 4;
/// The inbox keeps the results of this many probes. A gap in them counts as a time in which the scheduler was deaf.
const MAX_PROBES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Bus(#[from] BusError),
}

struct Shell {
    config: Config,
    core: Arc<Mutex<Scheduler>>,
    is_active: AtomicBool,
    inbox: Mutex<Inbox>,
    /// Rings for news that may call for a decision.
    stirred: Notify,
    questions: mpsc::UnboundedSender<NodeId>,
    replica: Replica,
    bus: Bus,
}

#[derive(Default)]
struct Inbox {
    probes: VecDeque<(SchedulerId, Probe, Now)>,
    heartbeats: BTreeMap<NodeId, Now>,
    confirmations: BTreeMap<NodeId, (Confirmation, Now)>,
}

/// What the checks before an append need of the view that a draft was decided on.
struct Grounds {
    index: Index,
    plans: Index,
    intents: Index,
}

impl Grounds {
    fn of(view: &View) -> Self {
        Self { index: view.index(), plans: view.head(Subject::Plan), intents: view.head(Subject::Intent) }
    }
}

/// Runs until `shutdown`. It then stops answering probes, which is what hands over to a standby.
pub async fn run(config: Config, replica: Replica, bus: Bus, shutdown: CancellationToken) -> Result<(), Error> {
    let core = Scheduler::new(config.clone(), Entropy::from_os());
    // It listens before it can be elected, so nobody ever finds it elected and absent.
    let probes = bus.serve(Topic::Scheduler(core.id())).await?;
    let heartbeats = bus.serve_heartbeats().await?;
    let dry_runs = bus.serve(Topic::DryRun).await?;
    let ((questions, to_ask), (is_active, inbox, stirred)) = (mpsc::unbounded_channel(), Default::default());
    let shell = Shell { config, core: Arc::new(Mutex::new(core)), is_active, inbox, stirred, questions, replica, bus };
    tokio::select! {
        Err(error) = shell.schedule() => Err(error.into()),
        () = answer_probes(probes) => Ok(()),
        () = shell.answer_heartbeats(heartbeats) => Ok(()),
        () = dry_runs::answer(&shell.config, &shell.replica, dry_runs) => Ok(()),
        () = shell.ask_nodes(to_ask) => Ok(()),
        () = shell.probe() => Ok(()),
        () = shutdown.cancelled() => Ok(()),
    }
}

async fn answer_probes(mut probes: Requests<()>) {
    while let Some(((), caller)) = probes.next().await {
        caller.responder(&Ping).reply(&()).await.ok();
    }
}

impl Shell {
    async fn schedule(&self) -> Result<Infallible, LogError> {
        let writer = |subject| Writer::new(self.replica.log().clone(), subject, self.core.lock().actor());
        let (mut plans, mut intents) = (writer(Subject::Plan), writer(Subject::Intent));
        let mut rested = Instant::now();
        loop {
            if let Err(error) = self.take_turn(&mut plans, &mut intents, &mut rested).await {
                self.core.lock().abandon(Now::read());
                if !error.is_transient() {
                    return Err(error);
                }
                tracing::warn!("the scheduler cannot append, and keeps trying: {error}");
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Appends one draft, or waits until there may be one. From `rested` on, that may be a costly job's.
    async fn take_turn(&self, plans: &mut Writer, intents: &mut Writer, rested: &mut Instant) -> Result<(), LogError> {
        self.replica.reach(plans.prepare().await?).await;
        let mut folded = self.replica.watch();
        let (draft, grounds) = self.decide(rested).await;
        let Some((subject, draft)) = draft.and_then(|draft| Some((draft.0.first()?.subject, draft))) else {
            let patience = {
                let core = self.core.lock();
                let rest = core.has_costly_work().then(|| rested.saturating_duration_since(Instant::now()));
                core.patience(Now::read()).into_iter().chain(rest).min()
            };
            tokio::select! {
                _ = folded.changed() => {}
                () = self.stirred.notified() => {}
                () = sleep(patience.unwrap_or(Scheduler::PROBE_INTERVAL * 10)) => {}
            }
            return Ok(());
        };

        // Intents are rare, so their writer is prepared only now. The draft stands if its view was recent enough.
        let (writer, head) =
            if subject == Subject::Intent { (intents, grounds.intents) } else { (plans, grounds.plans) };
        let needed = writer.prepare().await?;
        let commit = match needed <= grounds.index {
            true => writer.commit(head, draft, COMMIT_TIMEOUT).await.map_err(|error| error.cause().clone())?,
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

    async fn decide(&self, rested: &mut Instant) -> (Option<Draft>, Grounds) {
        let began = Instant::now();
        let is_costly = *rested <= began && self.core.lock().has_costly_work();
        let decided = if is_costly {
            let (copy, grounds) = {
                let view = self.replica.read();
                (view.cluster.clone(), Grounds::of(&view))
            };
            self.empty_inbox(&copy);
            let core = Arc::clone(&self.core);
            let draft = blocking(move || core.lock().decide_costly(&copy, Now::read())).await;
            *rested = Instant::now() + began.elapsed() * REST_PER_COSTLY_PLAN;
            (draft, grounds)
        } else {
            let view = self.replica.read();
            self.empty_inbox(&view.cluster);
            (self.core.lock().decide(&view.cluster, Now::read()), Grounds::of(&view))
        };
        let mut core = self.core.lock();
        if self.is_active.swap(core.is_active(), Ordering::Relaxed) != core.is_active() {
            tracing::info!("this scheduler {}", if core.is_active() { "is active" } else { "stands by" });
        }
        core.take_questions().into_iter().for_each(|node| _ = self.questions.send(node));
        decided
    }

    fn empty_inbox(&self, cluster: &Cluster) {
        let (Inbox { probes, heartbeats, confirmations }, mut core) =
            (std::mem::take(&mut *self.inbox.lock()), self.core.lock());
        probes.into_iter().for_each(|(target, result, at)| core.probed(target, result, at));
        heartbeats.into_iter().for_each(|(node, at)| core.heard(cluster, node, at));
        confirmations.into_iter().for_each(|(node, (answer, asked))| core.confirmed(node, answer, asked));
    }

    async fn answer_heartbeats(&self, mut heartbeats: Requests<Heartbeat>) {
        while let Some((heartbeat, caller)) = heartbeats.next().await {
            let Topic::Heartbeat(node) = caller.topic() else { continue };
            if self.is_active.load(Ordering::Relaxed) {
                let (epoch, now) = (self.replica.log().epoch(), Now::read());
                let reply = answer_heartbeat(&self.config, &self.replica.read().cluster, epoch, node, now);
                self.inbox.lock().heartbeats.insert(node, now);
                caller.responder(&heartbeat).reply(&reply).await.ok();
            }
        }
    }

    async fn ask_nodes(&self, mut nodes: mpsc::UnboundedReceiver<NodeId>) {
        let ask = |node| async move {
            let asked = Now::read();
            let answer = self.bus.ask(Topic::Node(node), Confirm, CONFIRMATION_TIMEOUT).await;
            if let Ok(Ok(confirmation)) = answer {
                self.inbox.lock().confirmations.insert(node, (confirmation, asked));
                self.stirred.notify_one();
            }
        };
        stream::poll_fn(|context| nodes.poll_recv(context)).for_each_concurrent(None, ask).await;
    }

    async fn probe(&self) {
        // The view may be far behind at the start, and whoever was elected back then is of no interest.
        while self.replica.catch_up().await.is_err() {
            sleep(RETRY_PAUSE).await;
        }
        loop {
            let elected = self.replica.read().cluster.election().map(|election| election.scheduler);
            if let Some(target) = elected {
                let result = match self.bus.ask(Topic::Scheduler(target), Ping, Scheduler::PROBE_TIMEOUT).await {
                    Ok(()) | Err(BusError::Malformed(_) | BusError::TooLarge { .. }) => Probe::Answered,
                    Err(BusError::NoResponders) => Probe::Gone,
                    Err(BusError::Timeout) => Probe::Silent,
                    Err(BusError::Disconnected) => Probe::CutOff,
                };
                let probes = &mut self.inbox.lock().probes;
                probes.drain(..probes.len().saturating_sub(MAX_PROBES));
                probes.push_back((target, result, Now::read()));
                self.stirred.notify_one();
            }
            sleep(Scheduler::PROBE_INTERVAL).await;
        }
    }
}
