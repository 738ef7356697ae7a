//! The surroundings of the product's code: time, randomness, the log, the archive, and the hosts with their process
//! tables.

mod clock;
mod dice;
mod executor;
mod host;
mod journal;
mod log;
mod machine;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use orch_log::Appended;
use orch_log::archive::{Archive, MemoryStore};
use orch_model::draft::{Draft, Proposal};
use orch_model::record::Role;
use orch_model::{Entropy, Epoch, Event, Index, Name, Subject, Timestamp};

pub use self::clock::{Bell, Clock};
pub use self::dice::Dice;
pub use self::executor::Executor;
use self::executor::Task;
pub use self::host::{Ailments, Blow, Fuse, Host, Point};
pub use self::journal::{Decision, Deed, Journal, Note};
pub use self::log::{Link, Snapshot, Stream};
pub use self::machine::{HookFailure, HookFault, HookStage, Machine, is_meant_to_end};

pub struct World {
    pub clock: Clock,
    pub dice: Dice,
    pub journal: Journal,
    pub stream: Arc<Stream>,
    pub blobs: MemoryStore,
    /// Once this is set, every program that is started works.
    pub healed: Cell<bool>,
    spawned: RefCell<Vec<Task>>,
}

impl World {
    pub fn new(seed: u64) -> Rc<Self> {
        let dice = Dice::new(Entropy::from_seed(seed));
        let journal = Journal::default();
        let stream = Arc::new(Stream::new(Epoch::random(&mut dice.entropy()), journal.clone()));
        let world = Rc::new(Self {
            clock: Clock::default(),
            dice,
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
        Host::new(name, self.clock.clone(), Dice::new(self.dice.entropy()), self.journal.clone())
    }

    pub fn link(&self, host: Option<&Host>) -> Link {
        Link { stream: Arc::clone(&self.stream), host: host.cloned() }
    }

    /// Appends an operator's event directly, without any service.
    pub fn append(&self, subject: Subject, event: Event) {
        let proposal = Proposal { subject, actor: Role::User.named("operator"), cause: None, events: vec![event] };
        let draft = Draft::from(proposal);
        let mut expect = Index::ZERO;
        let encode = |expect| draft.clone().encode(self.stream.epoch(), expect, self.now(), &mut self.dice.entropy());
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
                world.clock.sleep(world.dice.millis(log::MAX_APPEND_DELAY_MS)).await;
                if world.stream.rewinds() == rewinds {
                    world.stream.append(&batch);
                }
            });
        }
    }
}
