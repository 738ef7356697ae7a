//! The surroundings of the product's code: time, randomness, the log, the archive, and the hosts with their process
//! tables.

mod clock;
mod executor;
mod host;
mod journal;
mod log;
mod machine;
mod rng;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use orch_log::Appended;
use orch_log::archive::{Archive, MemoryStore};
use orch_model::draft::{Draft, Proposal};
use orch_model::record::Role;
use orch_model::{Entropy, Epoch, Event, Index, Name, Subject, Timestamp};

pub use self::clock::{Clock, Notifier};
pub use self::executor::Executor;
use self::executor::Task;
pub use self::host::{Host, HostFaults, Interruption, PendingFault, Point};
pub use self::journal::{Decision, Journal, Note, ProcessEvent};
pub use self::log::{Link, LogSnapshot, Stream};
pub use self::machine::{HookFailure, HookFault, HookStage, Machine, is_meant_to_end};
pub use self::rng::Rng;

pub struct World {
    pub clock: Clock,
    pub rng: Rng,
    pub journal: Journal,
    pub stream: Arc<Stream>,
    pub blobs: MemoryStore,
    /// Set when the script is over. From then on, every task that starts works, and health checks and hooks no longer
    /// fail.
    pub healed: Cell<bool>,
    spawned: RefCell<Vec<Task>>,
}

impl World {
    pub fn new(seed: u64) -> Rc<Self> {
        let rng = Rng::new(Entropy::from_seed(seed));
        let journal = Journal::default();
        let stream = Arc::new(Stream::new(Epoch::random(&mut rng.entropy()), journal.clone()));
        let world = Rc::new(Self {
            clock: Clock::default(),
            rng,
            journal,
            stream,
            blobs: MemoryStore::default(),
            healed: Cell::new(false),
            spawned: RefCell::default(),
        });
        world.spawn(None, Rc::clone(&world).land_delayed_appends());
        world
    }

    /// What a correct wall clock reads.
    pub fn now(&self) -> Timestamp {
        host::START_TIME + self.clock.now()
    }

    pub fn spawn(&self, owner: Option<&Host>, future: impl Future<Output = ()> + 'static) {
        self.spawned.borrow_mut().push(Task { owner: owner.cloned(), future: Box::pin(future) });
    }

    pub fn new_host(&self, name: Name) -> Host {
        Host::new(name, self.clock.clone(), Rng::new(self.rng.entropy()), self.journal.clone())
    }

    pub fn link(&self, host: Option<&Host>) -> Link {
        Link { stream: Arc::clone(&self.stream), host: host.cloned() }
    }

    /// Appends an operator's event directly, without any service.
    pub fn append(&self, subject: Subject, event: Event) {
        let proposal =
            Proposal { subject, actor: Role::User.named("operator"), sender: None, cause: None, events: vec![event] };
        let draft = Draft::from(proposal);
        let mut expect = Index::ZERO;
        let encode = |expect| draft.clone().encode(self.stream.epoch(), expect, self.now(), &mut self.rng.entropy());
        while let Appended::Conflict { last } = self.stream.append(&encode(expect).expect("one event fits the log")) {
            expect = last;
        }
    }

    pub fn archive(&self) -> Archive {
        Archive::in_memory(self.blobs.clone())
    }

    async fn land_delayed_appends(self: Rc<Self>) {
        loop {
            let batch = self.stream.next_delayed().await;
            let world = Rc::clone(&self);
            self.spawn(None, async move {
                let rewinds = world.stream.rewinds();
                world.clock.sleep(world.rng.millis(log::MAX_APPEND_DELAY_MS)).await;
                if world.stream.rewinds() == rewinds {
                    world.stream.append(&batch);
                }
            });
        }
    }
}
