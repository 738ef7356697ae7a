//! The one fold that all live subscribers share, and the frames that it has made lately.
//!
//! The replica's view cannot serve them: it moves a whole delivery at a time, and they need each record's own state.

use std::convert::Infallible;
use std::sync::Arc;

use orch_model::Delivery;
use orch_model::record::encoded_len;
use orch_replica::history::HistoryError;
use orch_replica::{History, Replica};
use orch_runtime::FairSemaphore;
use orch_state::Cluster;

use crate::http::patiently;
use crate::limits;
use crate::nomad::event::{self, Frame};
use crate::peer::Client;
use crate::routes::recent::{Item, Source};

/// The least that an event counts for. A frame counts for at least its record, whose content it keeps alive.
const EVENT_BYTES: usize = 512;

pub struct Hub {
    /// A subscriber that is further behind than these has to fold for itself.
    pub(super) frames: Source<Frame>,
    pub catching_up: FairSemaphore<Client>,
}

impl Default for Hub {
    fn default() -> Self {
        Self { frames: Source::default(), catching_up: limits::CATCHING_UP.turns() }
    }
}

impl Hub {
    /// Folds for as long as anybody listens. It never returns.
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
            // Whatever a rebuild has mended in the view is still wrong in this copy of it.
            while let Some(delivery) = patiently(&mut entries).await?
                && cluster.changes().rebuilds == replica.read().cluster.changes().rebuilds
            {
                let through = delivery.cursor.index;
                let frames;
                (cluster, frames) = frames_of(replica.history(), cluster, delivery).await;
                self.frames.extend(frames, through);
            }
        }
    }
}

/// Folds a delivery, and gives the frames that have events.
pub async fn frames_of(history: &History, mut cluster: Cluster, delivery: Delivery) -> (Cluster, Vec<Item<Frame>>) {
    let fold = move || {
        let frames = delivery.entries.iter().filter_map(|entry| {
            let frame = Some(event::fold(&mut cluster, entry)).filter(|frame| !frame.events.is_empty())?;
            let bytes = encoded_len(&entry.record).max(frame.events.len() * EVENT_BYTES);
            Some(Item { index: frame.index, bytes, value: Arc::new(frame) })
        });
        let frames = frames.collect();
        (cluster, frames)
    };
    history.archive().work(fold).await
}
