//! Starts a control service's process as `orchd` does: it resumes the replica, checks the log, and follows it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use orch_log::LogError;
use orch_model::Epoch;
use orch_replica::replica::Follower;
use orch_replica::store::{Position, Resumed};
use orch_state::View;
use parking_lot::RwLockReadGuard;
use tokio_util::sync::CancellationToken;

use super::{Disk, env};
use crate::world::{Host, World};

/// A control service's checkpoint, with the epoch of the log that it was taken from.
#[derive(Clone, Default)]
pub struct ViewDisk {
    checkpoint: Disk<View>,
    epoch: Rc<Cell<Option<Epoch>>>,
}

/// The product's replica, and the host that it runs on.
pub struct ControlReplica {
    pub host: Host,
    pub inner: orch_replica::Replica,
    /// A signal that the service may start. It is cancelled once the replica has checked that the log was not rewound.
    checked: CancellationToken,
}

impl ControlReplica {
    pub fn start(world: &World, host: Host, disk: &ViewDisk) -> Rc<Self> {
        let checkpoint = disk.checkpoint.restore(&host).zip(disk.epoch.get());
        let checkpoint =
            checkpoint.map(|((state, cursor), epoch)| Resumed { position: Position { epoch, cursor }, state });
        let log = Arc::new(world.link(Some(&host)));
        let (inner, follower) = orch_replica::Replica::resume(env(world, &host), log, world.archive(), checkpoint);
        let replica = Rc::new(Self { host, inner, checked: CancellationToken::new() });
        world.spawn(Some(&replica.host), Rc::clone(&replica).follow(follower));
        world.spawn(Some(&replica.host), Rc::clone(&replica).save_checkpoints(disk.clone()));
        replica
    }

    /// Spawns one of `service`'s tasks, to start once the log has been checked. The task keeps `service` alive.
    pub fn spawn<S: 'static>(&self, world: &World, service: &Rc<S>, task: impl AsyncFnOnce(&S) + 'static) {
        let checked = self.checked.clone();
        let service = Rc::clone(service);
        world.spawn(Some(&self.host), async move {
            checked.cancelled().await;
            task(&service).await;
        });
    }

    pub fn view(&self) -> RwLockReadGuard<'_, View> {
        self.inner.read()
    }

    pub async fn catch_up(&self) -> Result<(), LogError> {
        self.inner.catch_up().await
    }

    /// A script recovers a rewound log before it restarts the services, so a replica that halts or stops is a bug.
    async fn follow(self: Rc<Self>, follower: Follower) {
        follower.check().await;
        self.checked.cancel();
        let ended = self.inner.halted().run_until_cancelled(follower.run(CancellationToken::new())).await;
        panic!("{} cannot follow the log: {ended:?}, {:?}", self.host.name(), self.inner.halt());
    }

    async fn save_checkpoints(self: Rc<Self>, disk: ViewDisk) {
        let mut folded = self.inner.watch();
        while folded.changed().await.is_ok() {
            // The `blind` fault makes the view miss events. A crash is meant to repair that, so such a view is not
            // saved.
            if self.host.faults().blind {
                continue;
            }
            let view = self.view();
            if disk.checkpoint.maybe_save(&self.host, &view, view.cursor) {
                disk.epoch.set(Some(self.inner.log().epoch()));
            }
        }
    }
}
