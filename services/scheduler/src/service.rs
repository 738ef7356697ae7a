//! The scheduler's loops: it commits the core's drafts, probes the leader, and asks nodes for confirmations.
//!
//! Only the scheduling loop calls the core. The other loops put their results in an inbox, so a long plan never delays
//! the reply to a heartbeat.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use orch_log::{Commit, LogError};
use orch_model::draft::Draft;
use orch_model::id::SchedulerId;
use orch_model::live::{Confirmation, HeartbeatReply};
use orch_model::{NodeId, Now, Subject};
use orch_replica::{DecidedAt, Proposer, Replica};
use orch_runtime::Env;
use orch_scheduler_core::{Config, Probe, Scheduler, reply_to_heartbeat};
use orch_state::Cluster;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use crate::COSTLY_PLAN_PAUSE_FACTOR;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// The inbox keeps the results of about this many probes, and drops the oldest. That is safe: the core treats a gap in
/// the probes as a pause of this scheduler, and marks no node down for it.
const MAX_PROBES: usize = 64;

/// One scheduler. Its owner runs [`schedule`](Self::schedule), [`probe_leader`](Self::probe_leader) and
/// [`confirm_nodes`](Self::confirm_nodes) concurrently, and passes it the nodes' heartbeats.
pub struct Service {
    id: SchedulerId,
    config: Config,
    env: Env,
    replica: Replica,
    core: Arc<Mutex<Scheduler>>,
    is_active: AtomicBool,
    inbox: Mutex<Inbox>,
    /// Notified when the inbox gets something that may call for a decision.
    inbox_changed: Notify,
    confirm_sender: mpsc::UnboundedSender<NodeId>,
    nodes_to_confirm: tokio::sync::Mutex<mpsc::UnboundedReceiver<NodeId>>,
}

/// What has arrived since the core last decided.
#[derive(Default)]
struct Inbox {
    probes: VecDeque<(SchedulerId, Probe, Now)>,
    heartbeats: BTreeMap<NodeId, Now>,
    /// Each node's reply, with the time at which it was requested.
    confirmations: BTreeMap<NodeId, (Confirmation, Now)>,
}

/// A draft, with the state and the time from which it was computed. The simulator checks each draft against these.
pub struct Decided {
    pub draft: Draft,
    pub cluster: Cluster,
    pub now: Now,
}

impl Service {
    pub fn new(config: Config, replica: Replica) -> Self {
        let env = replica.env().clone();
        let core = Scheduler::new(config.clone(), env.entropy());
        let (confirm_sender, nodes_to_confirm) = mpsc::unbounded_channel();
        Self {
            id: core.id(),
            config,
            env,
            replica,
            core: Arc::new(Mutex::new(core)),
            is_active: AtomicBool::new(false),
            inbox: Mutex::default(),
            inbox_changed: Notify::new(),
            confirm_sender,
            nodes_to_confirm: nodes_to_confirm.into(),
        }
    }

    pub fn id(&self) -> SchedulerId {
        self.id
    }

    /// Records a node's heartbeat, and returns the reply. A standby does not reply.
    pub fn heartbeat(&self, node: NodeId) -> Option<HeartbeatReply> {
        if !self.is_active.load(Ordering::Relaxed) {
            return None;
        }
        let now = self.env.now();
        let reply =
            reply_to_heartbeat(&self.config, &self.replica.read().cluster, self.replica.log().epoch(), node, now);
        self.inbox.lock().heartbeats.insert(node, now);
        Some(reply)
    }

    /// Decides and commits until the log fails in a way that a retry cannot fix.
    pub async fn schedule(&self) -> LogError {
        let mut proposer = Proposer::new(self.replica.clone(), self.core.lock().actor());
        let mut next_costly_plan = self.env.now().steady;
        loop {
            if let Err(error) = self.run_round(&mut proposer, &mut next_costly_plan).await {
                self.core.lock().abandon(self.env.now());
                if !error.is_transient() {
                    return error;
                }
                tracing::warn!("the scheduler cannot append, and keeps trying: {error}");
                self.env.sleep(RETRY_PAUSE).await;
            }
        }
    }

    /// Commits one draft, or waits until there may be one. `next_costly_plan` is the time, on the steady clock, from
    /// which a costly job may be planned.
    async fn run_round(&self, proposer: &mut Proposer, next_costly_plan: &mut Duration) -> Result<(), LogError> {
        proposer.catch_up_on(Subject::Plan).await?;
        let mut folded = self.replica.watch();
        let (draft, decided_at) = self.decide(next_costly_plan).await;
        match draft.filter(|draft| !draft.0.is_empty()) {
            Some(draft) => {
                if proposer.commit(draft, decided_at).await? == Commit::Refused {
                    self.core.lock().abandon(self.env.now());
                }
            }
            None => tokio::select! {
                biased;
                () = self.inbox_changed.notified() => {}
                _ = folded.changed() => {}
                () = self.env.sleep(self.idle_time(*next_costly_plan)) => {}
            },
        }
        Ok(())
    }

    /// How long the loop may sleep if neither the view nor the inbox changes.
    fn idle_time(&self, next_costly_plan: Duration) -> Duration {
        let core = self.core.lock();
        let now = self.env.now();
        let until_costly_plan = core.has_costly_work().then(|| next_costly_plan.saturating_sub(now.steady));
        [core.idle_timeout(now), until_costly_plan]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Scheduler::PROBE_INTERVAL * 10)
    }

    async fn decide(&self, next_costly_plan: &mut Duration) -> (Option<Draft>, DecidedAt) {
        let began = self.env.now().steady;
        let is_costly = *next_costly_plan <= began && self.core.lock().has_costly_work();
        let decided = if is_costly {
            // A costly plan is one that would hold the lock on the view for too long. It works on a copy of the state,
            // so that new records can be folded meanwhile.
            let (cluster, decided_at) = {
                let view = self.replica.read();
                (view.cluster.clone(), DecidedAt::of(&view))
            };
            self.drain_inbox(&cluster);
            let env = self.env.clone();
            let core = Arc::clone(&self.core);
            let draft = self.env.blocking(move || call_core(&env, &core, &cluster, Scheduler::decide_costly)).await;
            let ended = self.env.now().steady;
            *next_costly_plan = ended + (ended - began) * COSTLY_PLAN_PAUSE_FACTOR;
            (draft, decided_at)
        } else {
            let view = self.replica.read();
            self.drain_inbox(&view.cluster);
            (call_core(&self.env, &self.core, &view.cluster, Scheduler::decide), DecidedAt::of(&view))
        };
        let mut core = self.core.lock();
        if self.is_active.swap(core.is_active(), Ordering::Relaxed) != core.is_active() {
            tracing::info!("this scheduler {}", if core.is_active() { "is active" } else { "stands by" });
        }
        for node in core.take_confirmation_requests() {
            self.confirm_sender.send(node).expect("the service holds the receiver");
        }
        decided
    }

    fn drain_inbox(&self, cluster: &Cluster) {
        let Inbox { probes, heartbeats, confirmations } = std::mem::take(&mut *self.inbox.lock());
        let mut core = self.core.lock();
        for (leader, result, probed_at) in probes {
            core.record_probe(leader, result, probed_at);
        }
        for (node, received_at) in heartbeats {
            core.record_heartbeat(cluster, node, received_at);
        }
        for (node, (confirmation, requested_at)) in confirmations {
            core.record_confirmation(node, confirmation, requested_at);
        }
    }

    /// Calls `request` for each node from which the core wants a confirmation. It never returns.
    pub async fn confirm_nodes<F: Future<Output = Option<Confirmation>>>(&self, request: impl Fn(NodeId) -> F) {
        let mut nodes = self.nodes_to_confirm.lock().await;
        let confirm = |node| {
            let requested_at = self.env.now();
            let reply = request(node);
            async move {
                if let Some(confirmation) = reply.await {
                    self.inbox.lock().confirmations.insert(node, (confirmation, requested_at));
                    self.inbox_changed.notify_one();
                }
            }
        };
        stream::poll_fn(|context| nodes.poll_recv(context)).for_each_concurrent(None, confirm).await;
    }

    /// Calls `probe` on the elected scheduler at regular intervals. It never returns.
    pub async fn probe_leader<F: Future<Output = Probe>>(&self, probe: impl Fn(SchedulerId) -> F) {
        // The view may be far behind at the start, and name a leader that was replaced long ago.
        while self.replica.catch_up().await.is_err() {
            self.env.sleep(RETRY_PAUSE).await;
        }
        loop {
            let elected = self.replica.read().cluster.election().map(|election| election.scheduler);
            if let Some(leader) = elected {
                let result = probe(leader).await;
                let probes = &mut self.inbox.lock().probes;
                probes.drain(..probes.len().saturating_sub(MAX_PROBES));
                probes.push_back((leader, result, self.env.now()));
                self.inbox_changed.notify_one();
            }
            self.env.sleep(Scheduler::PROBE_INTERVAL).await;
        }
    }
}

/// Calls `decide`, which is `Scheduler::decide` or `Scheduler::decide_costly`, and shows the result to the simulator.
fn call_core(
    env: &Env,
    core: &Mutex<Scheduler>,
    cluster: &Cluster,
    decide: fn(&mut Scheduler, &Cluster, Now) -> Option<Draft>,
) -> Option<Draft> {
    let now = env.now();
    let draft = decide(&mut core.lock(), cluster, now)?;
    env.observe(|| Decided { draft: draft.clone(), cluster: cluster.clone(), now });
    Some(draft)
}
