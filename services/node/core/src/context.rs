//! The state that all allocs share, and the [`Context`] through which one alloc borrows that state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orch_model::node::NodeInfo;
use orch_model::{Entropy, Now};

use crate::cores::CoreReservations;
use crate::hooks::{CallTable, HookId, HookOutput};
use crate::{Effect, HostView, MAX_STARTS, Settings};

#[derive(Debug)]
pub(crate) struct SharedState {
    pub entropy: Entropy,
    /// The effects that the current input has caused so far.
    pub effects: Vec<Effect>,
    /// How many of the [`MAX_STARTS`] slots are free.
    pub free_starts: usize,
    pub hook_calls: CallTable,
    pub node: Arc<NodeInfo>,
    pub host: Arc<HostView>,
    pub cores: CoreReservations,
    /// When the node begins to count as cut off from the scheduler, for `stop_on_client_after`, on the monotonic clock.
    /// Each reply to a heartbeat postpones it.
    pub cut_off_from: Duration,
}

/// [`SharedState`], borrowed by one alloc, with the current time.
pub(crate) struct Context<'a> {
    pub now: Now,
    pub entropy: &'a mut Entropy,
    pub effects: &'a mut Vec<Effect>,
    pub free_starts: &'a mut usize,
    pub hook_calls: &'a mut CallTable,
    pub node: &'a Arc<NodeInfo>,
    pub host: &'a HostView,
    pub cores: &'a CoreReservations,
    pub cut_off_from: Duration,
}

impl SharedState {
    pub fn new(
        settings: &Settings,
        hook_resources: BTreeMap<HookId, Option<HookOutput>>,
        cut_off_from: Duration,
        entropy: Entropy,
    ) -> Self {
        Self {
            entropy,
            effects: Vec::new(),
            free_starts: MAX_STARTS,
            hook_calls: CallTable::new(hook_resources),
            node: Arc::clone(&settings.info),
            host: Arc::clone(&settings.host),
            cores: CoreReservations::default(),
            cut_off_from,
        }
    }

    pub fn context(&mut self, now: Now) -> Context<'_> {
        let Self { entropy, effects, free_starts, hook_calls, node, host, cores, cut_off_from } = self;
        Context { now, entropy, effects, free_starts, hook_calls, node, host, cores, cut_off_from: *cut_off_from }
    }
}
