//! Runs the gc service, and passes it the script's requests to collect and to compact.

use std::cell::Cell;
use std::rc::Rc;

use orch_gc::{Handle, Service};
use orch_gc_core::Config;

use super::ControlReplica;
use crate::world::World;

pub struct Gc {
    pub replica: Rc<ControlReplica>,
    handle: Handle,
    requests_in_flight: Cell<usize>,
}

impl Gc {
    pub fn start(world: &Rc<World>, replica: Rc<ControlReplica>, config: &Config) -> Rc<Self> {
        let config = Config { name: replica.host.name().clone(), ..config.clone() };
        let (service, handle) = Service::new(config, replica.inner.clone());
        let gc = Rc::new(Self { replica, handle, requests_in_flight: Cell::new(0) });
        gc.replica.spawn(world, &gc, async |gc| {
            let error = service.run().await;
            panic!("{} stops: {error}", gc.replica.host.name())
        });
        gc
    }

    /// Does what `system gc` does: a forced collection, and then a compaction.
    pub fn force(self: &Rc<Self>, world: &World) {
        let through = world.stream.extent().last;
        self.request(world, async move |handle| {
            if handle.collect(through).await.is_some() {
                handle.compact().await;
            }
        });
    }

    /// Compacts the whole log, and purges it at once.
    pub fn compact(self: &Rc<Self>, world: &World) {
        self.request(world, async |handle| drop(handle.compact().await));
    }

    pub fn is_busy(&self) -> bool {
        self.requests_in_flight.get() > 0
    }

    fn request(self: &Rc<Self>, world: &World, send: impl AsyncFnOnce(&Handle) + 'static) {
        self.requests_in_flight.update(|count| count + 1);
        self.replica.spawn(world, self, async |gc| {
            send(&gc.handle).await;
            gc.requests_in_flight.update(|count| count - 1);
        });
    }
}
