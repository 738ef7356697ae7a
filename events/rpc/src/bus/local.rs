//! The bus inside one process.

use std::collections::HashMap;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{BusError, Incoming, Interest, QUEUE, Replies, Route, Topic};

/// NATS's default, so that what works here works there.
pub const MAX_PAYLOAD: usize = 1024 * 1024;

#[derive(Debug, Default)]
pub struct Exchange(Mutex<HashMap<Interest, Vec<mpsc::Sender<Incoming>>>>);

impl Exchange {
    pub fn listen(&self, interest: Interest, server: mpsc::Sender<Incoming>) {
        let mut interests = self.0.lock();
        let servers = interests.entry(interest).or_default();
        servers.retain(|server| !server.is_closed());
        servers.push(server);
    }

    /// The replies end once every server has answered or declined to.
    pub fn send(&self, topic: Topic, body: Bytes) -> Result<Replies, BusError> {
        let (asker, mut replies) = mpsc::channel(QUEUE);
        let mut heard = false;
        let interests = self.0.lock();
        let servers = Interest::covering(topic).filter_map(|interest| interests.get(&interest)).flatten();
        for server in servers.filter(|server| !server.is_closed()) {
            heard = true;
            let _ = server.try_send(Incoming { body: body.clone(), topic, route: Route::Local(asker.clone()) });
        }
        if !heard {
            return Err(BusError::NoResponders);
        }
        Ok(stream::poll_fn(move |context| replies.poll_recv(context)).map(Ok).boxed())
    }
}
