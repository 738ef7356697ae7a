//! A control service's own view of the log, and what any service keeps in its `state`.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use orch_log::{Commit, Log, LogError, Scope};
use orch_model::draft::Draft;
use orch_model::{Cursor, Delivery, Event, Index};
use orch_replica::History;
use orch_state::{Projection, View};

use super::{RETRY_PAUSE, Writer};
use crate::world::{Bell, Host, Link, World};

/// The last checkpoint, which outlives a crash.
#[derive(Clone, Default)]
pub struct Disk<P>(Rc<RefCell<Option<(P, Cursor)>>>);

impl<P: Projection + Clone> Disk<P> {
    /// Saves only now and then, so a checkpoint can be of any age.
    pub fn offer(&self, host: &Host, state: &P, cursor: Cursor) {
        if host.dice().one_in(6) {
            self.0.replace(Some((state.clone(), cursor)));
        }
    }

    /// Changes the checkpoint, and takes its place in the log away.
    pub fn lose_place(&self, change: impl FnOnce(&mut P)) {
        if let Some((state, cursor)) = &mut *self.0.borrow_mut() {
            change(state);
            *cursor = Cursor::default();
        }
    }

    /// Only what a store would hold comes back: the tables' rows, through their encoding.
    pub fn restore(&self, host: &Host) -> Option<(P, Cursor)> {
        if std::mem::take(&mut host.ailments().amnesia) {
            self.0.take();
        }
        let ((mut saved, cursor), mut state) = (self.0.borrow().clone()?, P::default());
        for ((_, from), (_, to)) in saved.tables().into_iter().zip(state.tables()) {
            from.track(true);
            for change in from.take_changes() {
                let (key, row) = change.expect("a row can be encoded");
                to.load(&key, &row.unwrap_or_default()).expect("a stored row can be loaded");
            }
        }
        state.reindex(cursor.index);
        Some((state, cursor))
    }
}

pub struct Replica {
    pub host: Host,
    pub link: Link,
    /// Rings when the view moves. Its service rings it too, for whatever else calls for a look.
    pub stirred: Bell,
    view: RefCell<View>,
}

impl Replica {
    pub fn start(world: &World, host: Host, disk: &Disk<View>) -> Rc<Self> {
        let mut view = View::default();
        if let Some((state, cursor)) = disk.restore(&host) {
            view = state;
            view.cursor = cursor;
        }
        let link = world.link(Some(&host));
        let history = History::new(Arc::new(link.clone()), world.archive());
        let replica = Rc::new(Self { host, link, stirred: Bell::default(), view: RefCell::new(view) });
        world.spawn(Some(&replica.host), Rc::clone(&replica).follow(history, disk.clone()));
        replica
    }

    pub fn view(&self) -> Ref<'_, View> {
        self.view.borrow()
    }

    pub async fn reach(&self, index: Index) {
        self.stirred.until(|| (self.view().index() >= index).then_some(())).await;
    }

    pub async fn catch_up(&self) -> Result<(), LogError> {
        self.reach(self.link.extent().await?.last).await;
        Ok(())
    }

    /// Commits a draft that was decided on the view as it is now, unless that is behind the writer's subject.
    pub async fn commit_if_current(&self, writer: &mut Writer, draft: Draft) -> Result<Commit, LogError> {
        let (decided, head) = (self.view().index(), self.view().head(draft.0[0].subject));
        let needed = writer.prepare().await?;
        if needed > decided {
            self.reach(needed).await;
            return Ok(Commit::Refused);
        }
        writer.commit(head, draft).await.map_err(|error| error.cause().clone())
    }

    async fn follow(self: Rc<Self>, history: History, disk: Disk<View>) {
        loop {
            let reached = self.view().index();
            match self.link.next(reached, Scope::All).await {
                Ok(batch) if self.host.ailments().blind => self.view.borrow_mut().advance(&without_stops(&batch)),
                Ok(batch) => {
                    self.view.borrow_mut().advance(&batch);
                    disk.offer(&self.host, &self.view(), batch.cursor);
                }
                Err(_) => match history.latest_base::<View>().await {
                    Ok(base) => drop(self.view.replace(base.into())),
                    Err(error) if error.is_transient() => self.host.sleep(RETRY_PAUSE).await,
                    Err(error) => panic!("{} cannot load the base: {error}", self.host.name()),
                },
            }
            self.stirred.ring();
        }
    }
}

fn without_stops(batch: &Delivery) -> Delivery {
    let mut batch = batch.clone();
    for entry in &mut batch.entries {
        entry.record.events.retain(|event| !matches!(event, Event::JobDeregistered { .. }));
    }
    batch
}
