//! What the newest records came to, made once for all the streams that follow the log.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use orch_model::Index;
use orch_replica::history::HistoryError;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use crate::limits;

/// It goes on for this long with no subscriber, so that one that reconnects finds its place.
const LINGER: Duration = Duration::from_mins(1);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Source<T> {
    state: watch::Sender<State<T>>,
    wanted: Notify,
}

pub enum State<T> {
    Idle,
    Following(Recent<T>),
    /// It is about to start again from the present.
    Failed(HistoryError),
}

/// Every item after one index, up to and including another.
pub struct Recent<T> {
    pub after: Index,
    pub through: Index,
    items: VecDeque<Item<T>>,
    bytes: usize,
}

pub struct Item<T> {
    pub index: Index,
    /// What it counts for against [`limits::RECENT_BYTES`].
    pub bytes: usize,
    pub value: Arc<T>,
}

impl<T> State<T> {
    pub fn recent(&self) -> Option<&Recent<T>> {
        if let Self::Following(recent) = self { Some(recent) } else { None }
    }
}

impl<T> Recent<T> {
    pub fn since(&self, index: Index) -> impl Iterator<Item = &Item<T>> {
        self.items.range(self.items.partition_point(|item| item.index <= index)..)
    }
}

impl<T> Default for Source<T> {
    fn default() -> Self {
        Self { state: watch::Sender::new(State::Idle), wanted: Notify::new() }
    }
}

impl<T> Source<T> {
    pub fn subscribe(&self) -> watch::Receiver<State<T>> {
        let receiver = self.state.subscribe();
        self.wanted.notify_one();
        receiver
    }

    /// Runs `follow`, which calls [`Self::begin`] and then [`Self::extend`], for as long as anybody listens. It never
    /// returns.
    pub async fn run<F: Future<Output = Result<Infallible, HistoryError>>>(&self, follow: impl Fn() -> F) {
        loop {
            while self.state.is_closed() {
                self.wanted.notified().await;
            }
            tokio::select! {
                () = self.deserted() => {}
                Err(error) = follow() => {
                    tracing::warn!("event streams start again from the present: {error}");
                    self.state.send_replace(State::Failed(error));
                    sleep(RETRY_PAUSE).await;
                }
            }
            self.state.send_replace(State::Idle);
        }
    }

    async fn deserted(&self) {
        loop {
            self.state.closed().await;
            sleep(LINGER).await;
            if self.state.is_closed() {
                return;
            }
        }
    }

    pub fn begin(&self, after: Index) {
        self.state.send_replace(State::Following(Recent { after, through: after, items: VecDeque::new(), bytes: 0 }));
    }

    pub fn extend(&self, items: Vec<Item<T>>, through: Index) {
        self.state.send_modify(|state| {
            let State::Following(recent) = state else { return };
            recent.bytes += items.iter().map(|item| item.bytes).sum::<usize>();
            recent.items.extend(items);
            recent.through = through;
            while recent.bytes > limits::RECENT_BYTES
                && let Some(oldest) = recent.items.pop_front()
            {
                (recent.after, recent.bytes) = (oldest.index, recent.bytes - oldest.bytes);
            }
        });
    }
}
