//! What a control process does for the cluster besides its services: it says what it is, and it rebuilds and verifies
//! its replica when an operator asks.

pub mod level;
mod messages;

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use orch_log::fault::Fault;
use orch_model::id::OperationId;
use orch_model::{Actor, Entropy, FormatLevel, Name};
use orch_rpc::{Bus, Topic};
use orch_state::{Projection, View};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;

pub use self::messages::{Action, Chore, OperationState, Order, ProjectionStatus, Report, Request};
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
    chore: Mutex<Option<Chore>>,
}

/// Answers on [`Topic::Replicas`], and raises the log's format level when it can, until it is dropped. `actor` and
/// `services` say which process this is.
pub async fn serve(replica: Replica, bus: Bus, actor: Actor, services: Vec<Name>, faults: ServiceFaults) {
    let (process, name) = (OperationId::random(&mut Entropy::from_os()).short(), actor.name.clone());
    let upkeep = Upkeep { replica, process, name, services, faults, chore: Mutex::default() };
    let (start, started) = mpsc::channel(1);
    let raising = level::raise_when_all_can(&upkeep.replica, &bus, &upkeep.process, actor);
    tokio::join!(upkeep.answer(&bus, start), upkeep.work(started), raising);
}

impl Upkeep {
    async fn answer(&self, bus: &Bus, start: mpsc::Sender<Order>) {
        loop {
            match bus.serve::<Request>(Topic::Replicas).await {
                Ok(mut requests) => {
                    while let Some((request, caller)) = requests.next().await {
                        let responder = caller.responder(&request);
                        if let Request::Start(order) = request {
                            self.accept(order, &start);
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

    fn accept(&self, order: Order, start: &mpsc::Sender<Order>) {
        let mut chore = self.chore.lock();
        let is_free =
            chore.as_ref().is_none_or(|last| last.state != OperationState::Running && last.order.id != order.id);
        if is_free && start.try_send(order.clone()).is_ok() {
            let (first, reached, last, events, comparison, error) = Default::default();
            *chore =
                Some(Chore { order, state: OperationState::Running, first, reached, last, events, comparison, error });
        }
    }

    async fn report(&self) -> Report {
        let failures = (self.faults)().await.into_iter().chain(self.replica.halt().map(|halt| halt.fault()));
        let cursor = self.replica.read().index();
        let each = View::FOLDS.iter().map(|it| ProjectionStatus {
            name: it.name.into(),
            version: it.version,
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
            projections: each.collect(),
            chore: self.chore.lock().clone(),
        }
    }

    async fn work(&self, mut started: mpsc::Receiver<Order>) {
        while let Some(order) = started.recv().await {
            let result = self.carry_out(&order).await;
            match &result {
                Ok(()) => tracing::info!(action = ?order.action, "finished with the projections"),
                Err(error) => tracing::warn!(action = ?order.action, "failed with the projections: {error}"),
            }
            self.note(|chore| {
                chore.state = if result.is_ok() { OperationState::Done } else { OperationState::Failed };
                chore.error = result.err().map(|error| error.to_string());
            });
        }
    }

    async fn carry_out(&self, order: &Order) -> Result<(), HistoryError> {
        let show = |Progress { first, reached, last, events }| {
            self.note(|chore| (chore.first, chore.reached, chore.last, chore.events) = (first, reached, last, events));
        };
        let fresh = self.replica.history().rebuild::<View>(show).await?.into();
        let only = order.projection.clone();
        let (index, comparison) = match order.action {
            Action::Rebuild => (self.replica.adopt(fresh, only).await?, None),
            Action::Verify => self.replica.compare(fresh, only).await.map(|(index, found)| (index, Some(found)))?,
        };
        self.note(|chore| (chore.reached, chore.last, chore.comparison) = (index, index, comparison));
        Ok(())
    }

    fn note(&self, change: impl FnOnce(&mut Chore)) {
        if let Some(chore) = &mut *self.chore.lock() {
            change(chore);
        }
    }
}
