//! What a service keeps in its `state` directory: a checkpoint of its projection.

use std::cell::RefCell;
use std::rc::Rc;

use orch_model::Cursor;
use orch_state::Projection;

use crate::world::Host;

/// The last checkpoint, which survives a crash.
#[derive(Clone, Default)]
pub struct Disk<P>(Rc<RefCell<Option<(P, Cursor)>>>);

impl<P: Projection + Clone> Disk<P> {
    /// Saves `state` only now and then, so that a checkpoint can be of any age. Returns whether it saved.
    pub fn maybe_save(&self, host: &Host, state: &P, cursor: Cursor) -> bool {
        let saves = host.rng().one_in(6);
        if saves {
            self.0.replace(Some((state.clone(), cursor)));
        }
        saves
    }

    /// Applies `change` to the checkpoint, and resets its position in the log, as an agent does when the log has lost
    /// what it had read.
    pub fn reset_cursor(&self, change: impl FnOnce(&mut P)) {
        if let Some((state, cursor)) = &mut *self.0.borrow_mut() {
            change(state);
            *cursor = Cursor::default();
        }
    }

    /// Loads the checkpoint. The rows go through their encoding, so only what a real store would hold comes back.
    pub fn restore(&self, host: &Host) -> Option<(P, Cursor)> {
        if std::mem::take(&mut host.faults().loses_state) {
            self.0.take();
        }
        let (mut saved, cursor) = self.0.borrow().clone()?;
        let mut state = P::default();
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
