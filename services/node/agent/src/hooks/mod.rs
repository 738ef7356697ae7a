//! Does the work of hooks. The core decides when each runs, retries it, and orders its teardown.
//!
//! Each hook is a module that implements [`Hook`], and has one line in [`Hooks::open`]. Hooks may use `drivers` and
//! `host`, and neither of those may use hooks.

mod artifact;
mod change_mode;
mod disk;
mod durable;
mod network;
mod pools;
mod task_files;
mod template;

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::FutureExt;
use orch_node_core::hooks::{DiskOutcome, HookAction, HookError, HookEvent, HookId, HookKind, HookOutput, PrepareArgs};
use orch_node_core::{AttemptSpec, Input};
use orch_rpc::Bus;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::task_files::FileWorkers;
use crate::Error;
use crate::drivers::{TaskHost, TaskRuntime};
use crate::host::directories::Directories;
use crate::host::network::{NetworkManager, Networks};
use crate::host::pool::Pool;

/// How many events can wait for the agent. When the queue is full, hooks wait to send more.
const EVENT_QUEUE: usize = 64;

/// What earlier agents' hooks have left on the node that needs a teardown, such as networks. Each comes with the hook's
/// output, such as the network's address, if that can be read back.
pub type Resources = BTreeMap<HookId, Option<HookOutput>>;

/// Each method must be idempotent. It is called again after a failure, and after a crash at any point.
#[async_trait]
trait Hook: Send + Sync {
    /// Lists what the hook has on the node and would have to tear down. It is called as the agent starts, and may
    /// block.
    fn recover(&self) -> Result<Resources, Error> {
        Ok(Resources::new())
    }

    /// Creates whatever is missing. Even if the call is cancelled, it must not return while any of its work is still
    /// running.
    async fn prepare(&self, call: PrepareCall) -> Result<Option<HookOutput>, HookError>;

    /// Removes all that the hook has made. It is called only if the hook's policy in the core has `needs_teardown`.
    async fn tear_down(&self, _id: &HookId) -> Result<(), HookError> {
        Ok(())
    }
}

struct PrepareCall {
    /// The task that the hook runs for. A hook that runs for a whole alloc gets the alloc's first task.
    task: AttemptSpec,
    args: PrepareArgs,
    events: EventSender,
    /// Cancelled when the core no longer wants the call, if the hook's policy allows that.
    cancellation: CancellationToken,
}

/// Sends the events of one hook to the core.
#[derive(Clone)]
struct EventSender {
    id: HookId,
    queue: mpsc::Sender<Box<(HookId, HookEvent)>>,
}

impl EventSender {
    async fn send(&self, event: HookEvent) {
        // The send fails only if the agent has ended.
        let _ = self.queue.send(Box::new((self.id.clone(), event))).await;
    }
}

/// What hooks are built from.
pub struct Dependencies {
    pub directories: Directories,
    pub task_host: Arc<TaskHost>,
    pub networks: Networks,
    pub network_manager: NetworkManager,
    /// Empty until the node has reached the cluster.
    pub bus: Arc<OnceLock<Bus>>,
    pub transfer_pool: Pool,
    pub artifact_max_mb: u64,
}

/// All hooks, and their calls in flight. Dropping it ends those calls.
pub struct Hooks {
    /// `None` on a simulated node.
    registry: Option<BTreeMap<HookKind, Arc<dyn Hook>>>,
    runtime: Arc<dyn TaskRuntime>,
    calls: JoinSet<()>,
    /// Dropping a guard cancels its `Prepare` call.
    cancellations: BTreeMap<HookId, DropGuard>,
    sender: mpsc::Sender<Box<(HookId, HookEvent)>>,
    receiver: mpsc::Receiver<Box<(HookId, HookEvent)>>,
}

impl Hooks {
    pub fn open(runtime: Arc<dyn TaskRuntime>, dependencies: &Dependencies) -> Result<Self, Error> {
        let file_workers = FileWorkers::new(dependencies)?;
        let registry: [(HookKind, Arc<dyn Hook>); _] = [
            (HookKind::Disk, Arc::new(disk::DiskHook::new(dependencies))),
            (HookKind::Network, Arc::new(network::NetworkHook::new(dependencies))),
            (HookKind::Artifact, Arc::new(artifact::ArtifactHook::new(dependencies, file_workers.clone()))),
            (HookKind::Template, Arc::new(template::TemplateHook::new(file_workers))),
        ];
        Ok(Self { registry: Some(registry.into()), ..Self::simulated(runtime) })
    }

    /// Hooks that succeed at once, and touch nothing.
    pub fn simulated(runtime: Arc<dyn TaskRuntime>) -> Self {
        let (sender, receiver) = mpsc::channel(EVENT_QUEUE);
        Self { registry: None, runtime, calls: JoinSet::new(), cancellations: BTreeMap::new(), sender, receiver }
    }

    /// Lists what all hooks have on the node. It blocks on the disk.
    pub fn recover(&self) -> Result<Resources, Error> {
        let mut resources = Resources::new();
        for hook in self.registry.iter().flat_map(BTreeMap::values) {
            resources.extend(hook.recover()?);
        }
        Ok(resources)
    }

    /// Begins an action. A `Prepare` call first waits for `before_prepare`.
    pub fn dispatch(
        &mut self,
        id: HookId,
        action: HookAction,
        before_prepare: impl Future<Output = ()> + Send + 'static,
    ) {
        while self.calls.try_join_next().is_some() {}
        let hook = self.hook(id.kind);
        let events = EventSender { id: id.clone(), queue: self.sender.clone() };
        match action {
            HookAction::Prepare { task, args } => {
                let cancellation = CancellationToken::new();
                self.cancellations.insert(id, cancellation.clone().drop_guard());
                let call = PrepareCall { task: *task, args, events: events.clone(), cancellation };
                self.calls.spawn(async move {
                    before_prepare.await;
                    events.send(HookEvent::Prepared(catch_panic(hook.prepare(call)).await)).await;
                });
            }
            HookAction::Cancel => drop(self.cancellations.remove(&id)),
            HookAction::Update(change) => {
                let runtime = Arc::clone(&self.runtime);
                self.calls.spawn(async move {
                    if let Some(result) = change_mode::apply(&*runtime, change).await {
                        events.send(HookEvent::Updated(result)).await;
                    }
                });
            }
            HookAction::TearDown => {
                self.calls.spawn(async move {
                    events.send(HookEvent::TornDown(catch_panic(hook.tear_down(&id)).await)).await;
                });
            }
        }
    }

    /// Waits for the next event of any hook. This is cancel safe.
    pub async fn next_input(&mut self) -> Input {
        let event = self.receiver.recv().await.expect("the queue stays open, since this holds a sender");
        self.received(*event)
    }

    pub fn try_next_input(&mut self) -> Option<Input> {
        let event = self.receiver.try_recv().ok()?;
        Some(self.received(*event))
    }

    fn received(&mut self, (id, event): (HookId, HookEvent)) -> Input {
        if matches!(event, HookEvent::Prepared(_)) {
            self.cancellations.remove(&id);
        }
        Input::Hook(id, event)
    }

    fn hook(&self, kind: HookKind) -> Arc<dyn Hook> {
        match &self.registry {
            Some(registry) => Arc::clone(registry.get(&kind).expect("every hook that makes calls is in the registry")),
            None => Arc::new(SimulatedHook),
        }
    }
}

/// Turns a panic into an error, because the core waits for the end of every call.
async fn catch_panic<T>(call: impl Future<Output = Result<T, HookError>>) -> Result<T, HookError> {
    let panicked = |_| Err(HookError::transient("the agent hit a bug, which its log describes"));
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(panicked)
}

struct SimulatedHook;

#[async_trait]
impl Hook for SimulatedHook {
    async fn prepare(&self, call: PrepareCall) -> Result<Option<HookOutput>, HookError> {
        Ok((call.events.id.kind == HookKind::Disk).then_some(HookOutput::Disk(DiskOutcome::Transferred)))
    }
}

#[cfg(test)]
mod tests {
    use orch_node_core::testing::{self, Bench};

    use super::*;
    use crate::drivers::SimulatedRuntime;

    /// Reports that it is ready, and panics once it is cancelled.
    struct PanicsWhenCancelled;

    #[async_trait]
    impl Hook for PanicsWhenCancelled {
        async fn prepare(&self, call: PrepareCall) -> Result<Option<HookOutput>, HookError> {
            call.events.send(HookEvent::Ready).await;
            call.cancellation.cancelled().await;
            panic!("on purpose");
        }
    }

    #[tokio::test]
    async fn a_call_can_be_cancelled_and_ends_even_if_it_panics() {
        let hook: Arc<dyn Hook> = Arc::new(PanicsWhenCancelled);
        let registry = Some([(HookKind::Template, hook)].into());
        let mut hooks = Hooks { registry, ..Hooks::simulated(Arc::new(SimulatedRuntime)) };
        let task = Box::new(Bench::first_start(testing::web(), &[]));
        let id = HookId::of_alloc(task.attempt.alloc, HookKind::Template);

        hooks.dispatch(id.clone(), HookAction::Prepare { task, args: PrepareArgs::None }, async {});
        assert!(matches!(hooks.next_input().await, Input::Hook(_, HookEvent::Ready)));
        hooks.dispatch(id, HookAction::Cancel, async {});
        assert!(matches!(hooks.next_input().await, Input::Hook(_, HookEvent::Prepared(Err(_)))));
    }
}
