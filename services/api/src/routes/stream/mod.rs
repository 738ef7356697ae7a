//! Nomad's event stream. A subscriber reads from the [`Hub`], and folds for itself only what is too old to be there.

mod hub;

use std::pin::pin;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use orch_model::Index;
use orch_replica::history::HistoryError;
use orch_state::Cluster;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::hub::Hub;
use self::hub::frames_of;
use super::recent;
use crate::access::Need;
use crate::error::{Error, Lag, Result};
use crate::http::{JSON, Namespaces, Outlet, Params, StreamSlot, patiently, too_slow};
use crate::nomad::event::{Frame, NomadEvent, Topic};
use crate::{Api, limits};

pub async fn subscribe(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.without_at()?;
    let interest = Interest::new(&params)?;
    let from = params.number("index")?.map(Index).filter(|&from| from != Index::ZERO);
    let slot = StreamSlot::take(&api, &params)?;

    let history = api.replica.history();
    let last = history.last().await?;
    let mut recent = api.hub.frames.subscribe();
    let sent = match from {
        Some(from) => history.base_before(from.previous()).await.map(|_| from.previous())?,
        // The hub may start later than `last`. Nothing has been promised yet, so "now" can be then.
        None => {
            let started = timeout(limits::CATCH_UP_TIME, recent.wait_for(|state| state.recent().is_some())).await;
            let started = started.map_err(|_| Error::Unavailable(Lag::Behind))?.map_err(|_| Error::ShuttingDown)?;
            started.recent().map_or(last, |recent| recent.after.max(last))
        }
    };
    let subscriber = |outlet| Subscriber { api: Arc::clone(&api), interest, recent, outlet, sent }.write();
    Ok(slot.feed(&api, JSON, |error| json!({"Error": error.to_string()}), subscriber))
}

struct Interest {
    namespaces: Namespaces,
    /// An event must match one of these, unless there are none. `None` stands for `*`.
    topics: Vec<(Option<Topic>, Option<String>)>,
}

impl Interest {
    fn new(params: &Params) -> Result<Self> {
        let read = |text: &str| {
            let (topic, key) = text.split_once(':').unwrap_or((text, "*"));
            let named = (topic != "*").then(|| topic.parse()).transpose();
            let named = named.map_err(|_| Error::UnknownTopic(topic.to_owned()))?;
            Ok((named, (!matches!(key, "*" | "")).then(|| key.to_owned())))
        };
        let topics: Vec<_> = params.all("topic").map(read).collect::<Result<_>>()?;
        if topics.is_empty() || topics.iter().any(|(topic, _)| *topic != Some(Topic::Service)) {
            params.caller().require_more_than_catalog()?;
        }
        Ok(Self { namespaces: params.namespaces(), topics })
    }

    fn takes(&self, event: &NomadEvent) -> bool {
        let matches = |(topic, key): &(Option<Topic>, Option<String>)| {
            topic.is_none_or(|topic| topic == event.topic) && key.as_deref().is_none_or(|key| event.has_key(key))
        };
        let has = |need| self.namespaces.caller.rights().meet(need, None);
        let visible = match event.topic {
            _ if !event.namespace.is_empty() => self.namespaces.include(&event.namespace),
            Topic::Node => has(Need::READ_NODE),
            _ => has(Need::Management),
        };
        visible && (self.topics.is_empty() || self.topics.iter().any(matches))
    }
}

struct Subscriber {
    api: Arc<Api>,
    interest: Interest,
    recent: watch::Receiver<recent::State<Frame>>,
    outlet: Outlet,
    /// It has had all that it wants up to here.
    sent: Index,
}

impl Subscriber {
    async fn write(mut self) -> Result<()> {
        // Clients wait for a first line before they take themselves to be subscribed.
        self.outlet.send(b"{}\n".to_vec()).await;
        loop {
            let sent = self.sent;
            let next = {
                let has_news = |state: &recent::State<_>| state.recent().is_some_and(|recent| recent.through > sent);
                let state = self.recent.wait_for(has_news).await.map_err(|_| Error::ShuttingDown)?;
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

    /// A frame is one line, which is made as the client takes it. One with nothing of interest is left out.
    async fn send(&self, frame: &Frame) -> Result<()> {
        let (mut piece, mut is_open) = (Vec::new(), false);
        for event in frame.events.iter().filter(|event| self.interest.takes(event)) {
            if piece.len() >= limits::PIECE_BYTES {
                self.outlet.send(std::mem::take(&mut piece)).await;
            }
            if piece.is_empty() {
                self.outlet.ready().await;
            }
            match std::mem::replace(&mut is_open, true) {
                true => piece.push(b','),
                false => piece.extend(format!(r#"{{"Index":{},"Events":["#, frame.index).bytes()),
            }
            event.write(&mut piece).map_err(Error::bug)?;
        }
        if is_open {
            piece.extend(b"]}\n");
        }
        self.outlet.send(piece).await;
        Ok(())
    }

    /// Folds a cluster of its own, until the hub has what comes next or the client proves slow. Tells how far it came.
    async fn catch_up(&self) -> Result<Index> {
        self.outlet.ready().await;
        let (turns, history, mut sent) = (&self.api.hub.catching_up, self.api.replica.history(), self.sent);
        let turn = turns.take(self.interest.namespaces.caller.client()).await;
        let mut cluster = history.fold_to::<Cluster>(sent).await?.state;
        let mut entries = history.follow(sent);
        while self.recent.borrow().recent().is_some_and(|recent| sent < recent.after) {
            let delivery = patiently(&mut entries).await?.ok_or(HistoryError::Future { last: sent })?;
            sent = delivery.cursor.index;
            let frames;
            (cluster, frames) = frames_of(history, cluster, delivery).await;
            let mut frames = frames.into_iter();
            while let Some(frame) = frames.next() {
                let mut sending = pin!(self.send(&frame.value));
                tokio::select! {
                    biased;
                    result = &mut sending => result?,
                    () = too_slow(turns) => {
                        drop((turn, cluster, entries, frames));
                        return sending.await.map(|()| frame.index);
                    }
                }
            }
        }
        Ok(sent)
    }
}
