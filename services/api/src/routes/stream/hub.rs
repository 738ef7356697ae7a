//! The one fold that all live subscribers share, and the frames that it has made lately.
//!
//! The replica's view cannot serve them: it moves a whole delivery at a time, and they need each record's own state.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use orch_events::Index;
use orch_events::log::Delivery;
use orch_projections::history::HistoryError;
use orch_projections::{Cluster, History, Replica};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::sleep;

use crate::http::patiently;
use crate::limits;
use crate::nomad::event::{self, Frame};

/// A subscriber that is further behind than this many events has to fold them for itself.
const RECENT_EVENTS: usize = 16_384;

/// The fold goes on for this long with no subscriber, so that one that reconnects finds its place.
const LINGER: Duration = Duration::from_mins(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Hub {
    /// `None` while nothing is being folded.
    recent: watch::Sender<Option<Recent>>,
    wanted: Notify,
    pub catching_up: Semaphore,
}

/// Every frame after one index, up to and including another.
pub struct Recent {
    pub after: Index,
    pub through: Index,
    frames: VecDeque<Arc<Frame>>,
    events: usize,
}

impl Recent {
    pub fn since(&self, index: Index) -> impl Iterator<Item = &Arc<Frame>> {
        self.frames.range(self.frames.partition_point(|frame| frame.index <= index)..)
    }

    fn extend(&mut self, frames: Vec<Arc<Frame>>, through: Index) {
        self.events += frames.iter().map(|frame| frame.events.len()).sum::<usize>();
        self.frames.extend(frames);
        self.through = through;
        while self.events > RECENT_EVENTS
            && let Some(oldest) = self.frames.pop_front()
        {
            (self.after, self.events) = (oldest.index, self.events - oldest.events.len());
        }
    }
}

impl Default for Hub {
    fn default() -> Self {
        let catching_up = Semaphore::new(limits::CATCHING_UP);
        Self { recent: watch::Sender::new(None), wanted: Notify::new(), catching_up }
    }
}

impl Hub {
    pub fn subscribe(&self) -> watch::Receiver<Option<Recent>> {
        let receiver = self.recent.subscribe();
        self.wanted.notify_one();
        receiver
    }

    /// Folds for as long as anybody listens. It never returns.
    pub async fn run(&self, replica: &Replica) {
        loop {
            while self.recent.is_closed() {
                self.wanted.notified().await;
            }
            tokio::select! {
                () = self.deserted() => {}
                Err(error) = self.fold(replica) => {
                    tracing::warn!("the event stream starts again from the present: {error}");
                    sleep(RETRY_PAUSE).await;
                }
            }
            self.recent.send_replace(None);
        }
    }

    async fn deserted(&self) {
        loop {
            self.recent.closed().await;
            sleep(LINGER).await;
            if self.recent.is_closed() {
                return;
            }
        }
    }

    async fn fold(&self, replica: &Replica) -> Result<Infallible, HistoryError> {
        loop {
            let (mut cluster, after) = {
                let view = replica.read();
                (view.cluster.clone(), view.index())
            };
            self.recent.send_replace(Some(Recent { after, through: after, frames: VecDeque::new(), events: 0 }));
            let mut entries = replica.history().follow(after);
            // Whatever a rebuild has mended in the view is still wrong in this copy of it.
            while let Some(delivery) = patiently(&mut entries).await?
                && cluster.changes().rebuilds == replica.read().cluster.changes().rebuilds
            {
                let through = delivery.cursor.index;
                let frames;
                (cluster, frames) = frames_of(replica.history(), cluster, delivery).await;
                self.recent.send_modify(|recent| {
                    if let Some(recent) = recent {
                        recent.extend(frames, through);
                    }
                });
            }
        }
    }
}

/// Folds a delivery, and gives the frames that have events.
pub async fn frames_of(history: &History, mut cluster: Cluster, delivery: Delivery) -> (Cluster, Vec<Arc<Frame>>) {
    let fold = move || {
        let frames = delivery.entries.iter().map(|entry| event::fold(&mut cluster, entry));
        let frames = frames.filter(|frame| !frame.events.is_empty()).map(Arc::new).collect();
        (cluster, frames)
    };
    history.archive().work(fold).await
}
