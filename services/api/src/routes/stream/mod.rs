//! Nomad's event stream. A subscriber reads from the [`Hub`], and folds for itself only what is too old to be there.

mod hub;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use orch_events::Index;
use orch_projections::Cluster;
use orch_projections::history::HistoryError;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::timeout;

pub use self::hub::Hub;
use self::hub::{Recent, frames_of};
use crate::access::Need;
use crate::error::{Error, Lag, Result};
use crate::http::{JSON, Namespaces, Outlet, Params, StreamSlot, patiently};
use crate::nomad::event::{Frame, NomadEvent, Topic};
use crate::{Api, limits};

/// A client that reads nothing for this long gives up its turn to fold the past, and waits for another.
const SLOW_CLIENT: Duration = Duration::from_secs(10);

/// How many of the hub's frames a subscriber holds at a time.
const FRAMES_PER_TURN: usize = 64;

pub async fn subscribe(State(api): State<Arc<Api>>, params: Params) -> Result<Response> {
    let params = params.without_at()?;
    let interest = Interest::new(&params)?;
    let from = params.number("index")?.map(Index).filter(|&from| from != Index::ZERO);
    let slot = StreamSlot::take(&api)?;

    let history = api.replica.history();
    let last = history.last().await?;
    let mut recent = api.hub.subscribe();
    let sent = match from {
        Some(from) => history.base_before(from.previous()).await.map(|_| from.previous())?,
        // The hub may start later than `last`. Nothing has been promised yet, so "now" can be then.
        None => {
            let started = timeout(limits::CATCH_UP_TIME, recent.wait_for(Option::is_some)).await;
            let started = started.map_err(|_| Error::Unavailable(Lag::Behind))?.map_err(|_| Error::ShuttingDown)?;
            started.as_ref().map_or(last, |recent| recent.after.max(last))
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
        Ok(Self { namespaces: params.namespaces(), topics: params.all("topic").map(read).collect::<Result<_>>()? })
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

    /// Empty when nothing in the frame is of interest.
    fn line(&self, frame: &Frame) -> Result<Vec<u8>> {
        let wanted = frame.events.iter().filter(|event| self.takes(event));
        let events = wanted.map(NomadEvent::text).collect::<Result<Vec<_>, _>>().map_err(Error::bug)?;
        let mut line = Vec::new();
        if !events.is_empty() {
            writeln!(line, r#"{{"Index":{},"Events":[{}]}}"#, frame.index, events.join(",")).map_err(Error::bug)?;
        }
        Ok(line)
    }
}

struct Subscriber {
    api: Arc<Api>,
    interest: Interest,
    recent: watch::Receiver<Option<Recent>>,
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
            let frames = {
                let has_news = |recent: &Option<Recent>| recent.as_ref().is_some_and(|recent| recent.through > sent);
                let recent = self.recent.wait_for(has_news).await.map_err(|_| Error::ShuttingDown)?;
                recent.as_ref().filter(|recent| recent.after <= sent).map(|recent| {
                    (recent.since(sent).take(FRAMES_PER_TURN).cloned().collect::<Vec<_>>(), recent.through)
                })
            };
            match frames {
                Some((frames, through)) => {
                    for frame in &frames {
                        self.outlet.send(self.interest.line(frame)?).await;
                    }
                    self.sent = frames.last().map_or(through, |frame| frame.index);
                }
                None => self.catch_up().await?,
            }
        }
    }

    /// Folds a cluster of its own, until the hub has what comes next or the client proves slow.
    async fn catch_up(&mut self) -> Result<()> {
        self.outlet.ready().await;
        let (api, history) = (&self.api, self.api.replica.history());
        let _turn = api.hub.catching_up.acquire().await;
        let mut cluster = history.fold_to::<Cluster>(self.sent).await?.state;
        let mut entries = history.follow(self.sent);
        while self.recent.borrow().as_ref().is_some_and(|recent| self.sent < recent.after) {
            let delivery = patiently(&mut entries).await?.ok_or(HistoryError::Future { last: self.sent })?;
            let through = delivery.cursor.index;
            let frames;
            (cluster, frames) = frames_of(history, cluster, delivery).await;
            for frame in frames {
                if timeout(SLOW_CLIENT, self.outlet.send(self.interest.line(&frame)?)).await.is_err() {
                    return Ok(());
                }
                self.sent = frame.index;
            }
            self.sent = through;
        }
        Ok(())
    }
}
