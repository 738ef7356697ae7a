//! Drives gc's core and its compactor.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use orch_gc::compaction::{Compactor, Step};
use orch_gc_core::{Config, Gc as Core, Round};
use orch_log::{Log, LogError};
use orch_model::record::Role;
use orch_model::{Index, Subject};

use super::{RETRY_PAUSE, Replica, Writer};
use crate::world::{Bell, Point, World};

const PACE: Duration = Duration::from_millis(50);
const BREATH: Duration = Duration::from_millis(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_secs(4);

pub struct Gc {
    pub replica: Rc<Replica>,
    core: RefCell<Core>,
    /// Whether a forced collection is under way. A compaction follows it.
    collecting: Cell<bool>,
    compact_through: Cell<Option<Index>>,
    compaction_asked: Bell,
}

impl Gc {
    pub fn start(world: &Rc<World>, replica: Rc<Replica>, config: &Config) -> Rc<Self> {
        let host = replica.host.clone();
        let (actor, log) = (Role::Gc.named(host.name().clone()), Arc::new(replica.link.clone()));
        let core = RefCell::new(Core::new(&Config { name: host.name().clone(), ..config.clone() }));
        let (collecting, compact_through, compaction_asked) = Default::default();
        let gc = Rc::new(Self { replica, core, collecting, compact_through, compaction_asked });

        let writers = [Subject::Gc, Subject::Intent].map(|subject| Writer::new(world, &host, subject, actor.clone()));
        let compactor = Compactor::new(log, world.archive(), config.compaction, actor, host.dice().entropy());
        world.spawn(Some(&host), Rc::clone(&gc).collect(writers));
        world.spawn(Some(&host), Rc::clone(&gc).keep_compacting(compactor));
        gc
    }

    /// What `system gc` does.
    pub fn force(&self) {
        self.core.borrow_mut().force(self.replica.link.stream.extent().last);
        self.collecting.set(true);
        self.replica.stirred.ring();
    }

    /// Compacts all that is in the log, and purges it at once.
    pub fn compact(&self) {
        self.compact_through.set(Some(self.replica.link.stream.extent().last));
        self.compaction_asked.ring();
    }

    pub fn is_busy(&self) -> bool {
        self.collecting.get() || self.compact_through.get().is_some()
    }

    async fn collect(self: Rc<Self>, mut writers: [Writer; 2]) {
        let host = &self.replica.host;
        loop {
            let seen = self.replica.view().index();
            let Ok(next) = self.round(&mut writers).await else {
                self.core.borrow_mut().interrupted();
                host.sleep(RETRY_PAUSE).await;
                continue;
            };
            let wait = next.map_or(LONGEST_SLEEP, |at| at.saturating_sub(host.now().steady));
            let changed = async {
                host.sleep(PACE).await;
                self.replica
                    .stirred
                    .until(|| (self.collecting.get() || self.replica.view().index() > seen).then_some(()))
                    .await;
            };
            host.clock().timeout(wait.clamp(BREATH, LONGEST_SLEEP), changed).await;
        }
    }

    async fn round(&self, [on_gc, on_intent]: &mut [Writer; 2]) -> Result<Option<Duration>, LogError> {
        let host = &self.replica.host;
        let caught_up = host.now().steady;
        self.replica.reach(self.replica.link.extent().await?.last).await;
        let entropy = &mut host.dice().entropy();
        let Round { draft, next } = self.core.borrow_mut().decide(&self.replica.view(), caught_up, host.now(), entropy);
        if !self.core.borrow().is_forcing() && self.collecting.take() {
            self.compact();
        }
        if let Some(draft) = draft {
            let writer = if draft.0[0].subject == Subject::Intent { on_intent } else { on_gc };
            self.replica.commit_if_current(writer, draft).await?;
        }
        Ok(next)
    }

    async fn keep_compacting(self: Rc<Self>, mut compactor: Compactor) {
        let host = &self.replica.host;
        loop {
            let forced = self.compact_through.get();
            compactor.write_up_to(self.replica.view().cluster.level());
            match compactor.step(host.now(), forced).await {
                Ok(Step::Rested) => {
                    self.compact_through.update(|asked| asked.filter(|_| asked != forced));
                    host.clock().timeout(LOOK_EVERY, self.compaction_asked.until(|| self.compact_through.get())).await;
                }
                Ok(_) => {
                    host.pass(Point::CompactionStep).await;
                    host.delay().await;
                }
                Err(error) if error.is_transient() => host.sleep(RETRY_PAUSE).await,
                Err(error) => panic!("{} cannot compact: {error}", host.name()),
            }
        }
    }
}
