//! Nomad's event stream. Each line is a frame, which holds the events of one record. A subscriber takes frames from the
//! shared [`Hub`]. Only while it needs older frames than the hub has does it fold a state of its own to build them.

mod hub;

use std::pin::pin;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use orch_model::Index;
use orch_nomad::event::Topic;
use orch_replica::history::HistoryError;
use orch_state::Cluster;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::hub::Hub;
use self::hub::fold_into_frames;
use super::recent::BufferState;
use crate::access::Need;
use crate::error::{CatchUpError, Error, Result};
use crate::http::{JSON, Namespaces, Params, StreamPermit, StreamSender, client_too_slow, next_with_retries};
use crate::nomad::event::{Frame, SharedEvent};
use crate::{Api, limits};

pub async fn subscribe(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.reject_past_reads()?;
    let subscription = Subscription::new(&params)?;
    let from = params.number("index")?.map(Index).filter(|&from| from != Index::ZERO);
    let slot = StreamPermit::take(&api, &params)?;

    let history = api.replica.history();
    let last = history.last().await?;
    let mut recent = api.hub.frames.subscribe();
    let sent = match from {
        Some(from) => {
            // This fails if the index is past the retention. It is checked before the response starts, so that the
            // error can still set the status.
            history.base_before(from.previous()).await?;
            from.previous()
        }
        // The hub may start after `last`. The request names no index, so the stream can start wherever the hub does.
        None => {
            let started = timeout(limits::CATCH_UP_TIME, recent.wait_for(|state| state.recent().is_some())).await;
            let started =
                started.map_err(|_| Error::Unavailable(CatchUpError::Behind))?.map_err(|_| Error::ShuttingDown)?;
            started.recent().map_or(last, |recent| recent.after.max(last))
        }
    };
    let subscriber = |sender| Subscriber { api: Arc::clone(&api), subscription, recent, sender, sent }.write();
    Ok(slot.feed(&api, JSON, |error| json!({"Error": error.to_string()}), subscriber))
}

struct Subscription {
    namespaces: Namespaces,
    /// Pairs of a topic and a key, where `None` stands for `*`. An event must match one pair. An empty list matches
    /// every event.
    topics: Vec<(Option<Topic>, Option<String>)>,
}

impl Subscription {
    fn new(params: &Params) -> Result<Self> {
        let parse = |text: &str| {
            let (topic, key) = text.split_once(':').unwrap_or((text, "*"));
            let named = (topic != "*").then(|| topic.parse()).transpose();
            let named = named.map_err(|_| Error::UnknownTopic(topic.to_owned()))?;
            Ok((named, (!matches!(key, "*" | "")).then(|| key.to_owned())))
        };
        let topics: Vec<_> = params.all("topic").map(parse).collect::<Result<_>>()?;
        if topics.is_empty() || topics.iter().any(|(topic, _)| *topic != Some(Topic::Service)) {
            params.caller().deny_isolated_task_without_acls()?;
        }
        Ok(Self { namespaces: params.namespaces(), topics })
    }

    fn includes(&self, event: &SharedEvent) -> bool {
        let matches = |(topic, key): &(Option<Topic>, Option<String>)| {
            topic.is_none_or(|topic| topic == event.topic()) && key.as_deref().is_none_or(|key| event.has_key(key))
        };
        let has_right = |need| self.namespaces.caller.rights().satisfy(need, None);
        let visible = match event.topic() {
            _ if !event.namespace().is_empty() => self.namespaces.include(event.namespace()),
            Topic::Node => has_right(Need::READ_NODE),
            _ => has_right(Need::Management),
        };
        visible && (self.topics.is_empty() || self.topics.iter().any(matches))
    }
}

struct Subscriber {
    api: Arc<Api>,
    subscription: Subscription,
    recent: watch::Receiver<BufferState<Frame>>,
    sender: StreamSender,
    /// Every matching event up to this index has been sent.
    sent: Index,
}

impl Subscriber {
    async fn write(mut self) -> Result<()> {
        // Clients wait for a first line before they consider themselves subscribed.
        self.sender.send(b"{}\n".to_vec()).await;
        loop {
            let sent = self.sent;
            // `next` is `None` if the hub has already dropped the next frame. Otherwise it holds that frame, if there
            // is one, and the last index that the hub has folded.
            let next = {
                let has_new_frames =
                    |state: &BufferState<_>| state.recent().is_some_and(|recent| recent.through > sent);
                let state = self.recent.wait_for(has_new_frames).await.map_err(|_| Error::ShuttingDown)?;
                let recent = state.recent().filter(|recent| recent.after <= sent);
                recent.map(|recent| (recent.since(sent).next().map(|item| Arc::clone(&item.value)), recent.through))
            };
            self.sent = match next {
                Some((Some(frame), _)) => self.send(&frame).await.map(|()| frame.index)?,
                Some((None, through)) => through,
                None => self.catch_up().await?,
            };
        }
    }

    /// Sends a frame as one line, which is encoded in chunks as the client reads it. A frame with no matching event is
    /// left out.
    async fn send(&self, frame: &Frame) -> Result<()> {
        let mut chunk = Vec::new();
        let mut has_started_line = false;
        for event in frame.events.iter().filter(|event| self.subscription.includes(event)) {
            if chunk.len() >= limits::CHUNK_BYTES {
                self.sender.send(std::mem::take(&mut chunk)).await;
            }
            if chunk.is_empty() {
                self.sender.ready().await;
            }
            if has_started_line {
                chunk.push(b',');
            } else {
                chunk.extend(format!(r#"{{"Index":{},"Events":["#, frame.index).bytes());
                has_started_line = true;
            }
            event.write_json(&mut chunk).map_err(Error::bug)?;
        }
        if has_started_line {
            chunk.extend(b"]}\n");
        }
        self.sender.send(chunk).await;
        Ok(())
    }

    /// Folds a separate state and sends its frames, until the hub has the next frame or the client is too slow. Returns
    /// the last index that was sent.
    async fn catch_up(&self) -> Result<Index> {
        self.sender.ready().await;
        let permits = &self.api.hub.catching_up;
        let history = self.api.replica.history();
        let mut sent = self.sent;
        let permit = permits.acquire(self.subscription.namespaces.caller.client()).await;
        let mut cluster = history.fold_to::<Cluster>(sent).await?.state;
        let mut entries = history.follow(sent);
        while self.recent.borrow().recent().is_some_and(|recent| sent < recent.after) {
            let delivery = next_with_retries(&mut entries).await?.ok_or(HistoryError::Future { last: sent })?;
            sent = delivery.cursor.index;
            let frames;
            (cluster, frames) = fold_into_frames(history, cluster, delivery).await;
            let mut frames = frames.into_iter();
            while let Some(frame) = frames.next() {
                let mut sending = pin!(self.send(&frame.value));
                tokio::select! {
                    biased;
                    result = &mut sending => result?,
                    () = client_too_slow(permits) => {
                        // A slow client must not keep the permit or the memory of this fold.
                        drop((permit, cluster, entries, frames));
                        return sending.await.map(|()| frame.index);
                    }
                }
            }
        }
        Ok(sent)
    }
}
