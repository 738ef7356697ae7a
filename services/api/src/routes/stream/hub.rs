//! The hub folds one copy of the state for all subscribers of Nomad's event stream, and keeps the recent frames. A
//! frame is the stream's events for one record.
//!
//! The replica's own state cannot be used for this. It advances by a delivery of many records at a time, while an event
//! must carry its object as it was just after one record.

use std::convert::Infallible;
use std::sync::Arc;

use orch_model::Delivery;
use orch_model::record::encoded_len;
use orch_replica::history::HistoryError;
use orch_replica::{History, Replica};
use orch_runtime::FairSemaphore;
use orch_state::Cluster;

use crate::http::next_with_retries;
use crate::limits;
use crate::nomad::event::{self, Frame};
use crate::peer::Client;
use crate::routes::recent::{Item, SharedBuffer};

/// The memory that one event is assumed to take. A frame keeps its record's data alive, so it counts as at least the
/// size of that record.
const EVENT_BYTES: usize = 512;

pub struct Hub {
    /// The recent frames. A subscriber that needs older ones has to fold a state of its own.
    pub(super) frames: SharedBuffer<Frame>,
    /// The permits for such folds.
    pub catching_up: FairSemaphore<Client>,
}

impl Default for Hub {
    fn default() -> Self {
        Self { frames: SharedBuffer::default(), catching_up: limits::CATCHING_UP.semaphore() }
    }
}

impl Hub {
    /// Folds whenever there is a subscriber. It never returns.
    pub async fn run(&self, replica: &Replica) {
        self.frames.run(|| self.fold(replica)).await;
    }

    async fn fold(&self, replica: &Replica) -> Result<Infallible, HistoryError> {
        loop {
            let (mut cluster, after) = {
                let view = replica.read();
                (view.cluster.clone(), view.index())
            };
            self.frames.begin(after);
            let mut entries = replica.history().follow(after);
            // After a rebuild of the replica's state, this copy may be wrong, so the outer loop takes a new one.
            while let Some(delivery) = next_with_retries(&mut entries).await?
                && cluster.changes().rebuilds == replica.read().cluster.changes().rebuilds
            {
                let through = delivery.cursor.index;
                let frames;
                (cluster, frames) = fold_into_frames(replica.history(), cluster, delivery).await;
                self.frames.extend(frames, through);
            }
        }
    }
}

/// Folds a delivery on a worker thread, and returns the frames that have events.
pub async fn fold_into_frames(
    history: &History,
    mut cluster: Cluster,
    delivery: Delivery,
) -> (Cluster, Vec<Item<Frame>>) {
    let fold = move || {
        let mut frames = Vec::new();
        for entry in delivery.entries.iter() {
            let frame = event::fold(&mut cluster, entry);
            if !frame.events.is_empty() {
                let bytes = encoded_len(&entry.record).max(frame.events.len() * EVENT_BYTES);
                frames.push(Item { index: frame.index, bytes, value: Arc::new(frame) });
            }
        }
        (cluster, frames)
    };
    history.archive().work(fold).await
}
