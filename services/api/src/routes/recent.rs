//! A bounded buffer of items that are derived from the newest records. All the streams that follow the log share it, so
//! each item is built only once.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use orch_model::Index;
use orch_replica::history::HistoryError;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::limits;

/// How long the buffer is still filled after its last subscriber has left, so that one that reconnects can resume from
/// it.
const LINGER: Duration = Duration::from_mins(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct SharedBuffer<T> {
    state: watch::Sender<BufferState<T>>,
    new_subscriber: Notify,
}

pub enum BufferState<T> {
    /// The log is not being read, as when there is no subscriber.
    Idle,
    Following(Recent<T>),
    /// Reading the log failed. The buffer is about to start again from the log's current end.
    Failed(HistoryError),
}

/// The items of the records after the index `after`, up to and including `through`.
pub struct Recent<T> {
    pub after: Index,
    pub through: Index,
    items: VecDeque<Item<T>>,
    bytes: usize,
}

pub struct Item<T> {
    pub index: Index,
    /// The size that the item counts as against [`limits::RECENT_BYTES`].
    pub bytes: usize,
    pub value: Arc<T>,
}

impl<T> BufferState<T> {
    pub fn recent(&self) -> Option<&Recent<T>> {
        if let Self::Following(recent) = self { Some(recent) } else { None }
    }
}

impl<T> Recent<T> {
    pub fn since(&self, index: Index) -> impl Iterator<Item = &Item<T>> {
        self.items.range(self.items.partition_point(|item| item.index <= index)..)
    }
}

impl<T> Default for SharedBuffer<T> {
    fn default() -> Self {
        Self { state: watch::Sender::new(BufferState::Idle), new_subscriber: Notify::new() }
    }
}

impl<T> SharedBuffer<T> {
    pub fn subscribe(&self) -> watch::Receiver<BufferState<T>> {
        let receiver = self.state.subscribe();
        self.new_subscriber.notify_one();
        receiver
    }

    /// Runs `follow`, which calls [`Self::begin`] and then [`Self::extend`], whenever there is a subscriber. It
    /// never returns.
    pub async fn run<F: Future<Output = Result<Infallible, HistoryError>>>(&self, follow: impl Fn() -> F) {
        loop {
            while self.state.is_closed() {
                self.new_subscriber.notified().await;
            }
            tokio::select! {
                () = self.wait_until_unused() => {}
                Err(error) = follow() => {
                    tracing::warn!("event streams start again from the present: {error}");
                    self.state.send_replace(BufferState::Failed(error));
                    sleep(RETRY_DELAY).await;
                }
            }
            self.state.send_replace(BufferState::Idle);
        }
    }

    async fn wait_until_unused(&self) {
        loop {
            self.state.closed().await;
            sleep(LINGER).await;
            if self.state.is_closed() {
                return;
            }
        }
    }

    pub fn begin(&self, after: Index) {
        self.state.send_replace(BufferState::Following(Recent {
            after,
            through: after,
            items: VecDeque::new(),
            bytes: 0,
        }));
    }

    pub fn extend(&self, items: Vec<Item<T>>, through: Index) {
        self.state.send_modify(|state| {
            let BufferState::Following(recent) = state else { return };
            recent.bytes += items.iter().map(|item| item.bytes).sum::<usize>();
            recent.items.extend(items);
            recent.through = through;
            while recent.bytes > limits::RECENT_BYTES
                && let Some(oldest) = recent.items.pop_front()
            {
                recent.after = oldest.index;
                recent.bytes -= oldest.bytes;
            }
        });
    }
}
