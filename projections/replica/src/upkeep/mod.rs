//! What a control process does besides running its services: it reports its version and state, and it rebuilds or
//! verifies its replica when an operator asks.

pub mod level;
mod messages;

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use orch_log::fault::Fault;
use orch_model::id::OperationId;
use orch_model::{Actor, Entropy, FormatLevel, Index, Name};
use orch_rpc::{Bus, Topic};
use orch_state::{Projection, View};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;

pub use self::messages::{
    Action, OperationProgress, OperationState, ProjectionOperation, ProjectionStatus, Report, Request,
};
use crate::Replica;
use crate::history::{HistoryError, Progress};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Finds the faults that only the services of this process know of.
pub type ServiceFaults = Box<dyn Fn() -> BoxFuture<'static, Vec<Fault>> + Send + Sync>;

struct Upkeep {
    replica: Replica,
    process: String,
    name: Name,
    services: Vec<Name>,
    faults: ServiceFaults,
    operation: Mutex<Option<OperationProgress>>,
}

/// Serves [`Topic::Replicas`], and raises the log's format level when it can, until the future is dropped. `actor` and
/// `services` describe this process.
pub fn serve(
    replica: Replica,
    bus: Bus,
    actor: Actor,
    services: Vec<Name>,
    faults: ServiceFaults,
) -> BoxFuture<'static, ()> {
    let process = OperationId::random(&mut Entropy::from_os()).short();
    let upkeep = Upkeep { replica, process, name: actor.name.clone(), services, faults, operation: Mutex::default() };
    Box::pin(async move {
        let (start, started) = mpsc::channel(1);
        let raising = level::raise_when_all_can(&upkeep.replica, &bus, &upkeep.process, actor);
        tokio::join!(upkeep.serve_requests(&bus, start), upkeep.run_operations(started), raising);
    })
}

impl Upkeep {
    async fn serve_requests(&self, bus: &Bus, start: mpsc::Sender<ProjectionOperation>) {
        loop {
            match bus.serve::<Request>(Topic::Replicas).await {
                Ok(mut requests) => {
                    while let Some((request, caller)) = requests.next().await {
                        let responder = caller.responder(&request);
                        if let Request::Start(order) = request {
                            self.start_if_idle(order, &start);
                        }
                        if let Err(error) = responder.reply(&self.report().await).await {
                            tracing::debug!(%error, "cannot report on the projections");
                        }
                    }
                }
                Err(error) => tracing::debug!(%error, "cannot listen for requests yet"),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn start_if_idle(&self, order: ProjectionOperation, start: &mpsc::Sender<ProjectionOperation>) {
        let mut operation = self.operation.lock();
        let is_free =
            operation.as_ref().is_none_or(|last| last.state != OperationState::Running && last.order.id != order.id);
        if is_free && start.try_send(order.clone()).is_ok() {
            *operation = Some(OperationProgress {
                order,
                state: OperationState::Running,
                first: Index::ZERO,
                reached: Index::ZERO,
                last: Index::ZERO,
                events: 0,
                comparison: None,
                error: None,
            });
        }
    }

    async fn report(&self) -> Report {
        let failures = (self.faults)().await.into_iter().chain(self.replica.halt().map(|halt| halt.fault()));
        let cursor = self.replica.read().index();
        let projections = View::FOLDS.iter().map(|fold| ProjectionStatus {
            name: fold.name.into(),
            version: fold.version,
            cursor,
            lag: None,
        });
        Report {
            process: self.process.clone(),
            name: self.name.clone(),
            services: self.services.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            format_level: FormatLevel::NEWEST,
            failures: failures.map(|fault| fault.message).collect(),
            projections: projections.collect(),
            chore: self.operation.lock().clone(),
        }
    }

    async fn run_operations(&self, mut started: mpsc::Receiver<ProjectionOperation>) {
        while let Some(order) = started.recv().await {
            let result = self.run_operation(&order).await;
            match &result {
                Ok(()) => tracing::info!(action = ?order.action, "finished with the projections"),
                Err(error) => tracing::warn!(action = ?order.action, "failed with the projections: {error}"),
            }
            self.update_operation(|operation| {
                operation.state = if result.is_ok() { OperationState::Done } else { OperationState::Failed };
                operation.error = result.err().map(|error| error.to_string());
            });
        }
    }

    async fn run_operation(&self, order: &ProjectionOperation) -> Result<(), HistoryError> {
        let record_progress = |Progress { first, reached, last, events }| {
            self.update_operation(|operation| {
                operation.first = first;
                operation.reached = reached;
                operation.last = last;
                operation.events = events;
            });
        };
        let fresh = self.replica.history().rebuild::<View>(record_progress).await?.into();
        let only = order.projection.clone();
        let (index, comparison) = match order.action {
            Action::Rebuild => (self.replica.adopt(fresh, only).await?, None),
            Action::Verify => self.replica.compare(fresh, only).await.map(|(index, found)| (index, Some(found)))?,
        };
        self.update_operation(|operation| {
            operation.reached = index;
            operation.last = index;
            operation.comparison = comparison;
        });
        Ok(())
    }

    fn update_operation(&self, change: impl FnOnce(&mut OperationProgress)) {
        if let Some(operation) = &mut *self.operation.lock() {
            change(operation);
        }
    }
}
