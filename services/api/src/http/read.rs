//! The one way to read the cluster: the read barrier, blocking, the past, and Nomad's headers.
//!
//! A query runs under the view's lock, which stops the fold. So it only takes shared rows, whose shapes are built as
//! they are serialised.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use orch_model::{Index, Timestamp};
use orch_replica::history::{At, Moment};
use orch_state::Cluster;
use serde::Serialize;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::page::{Judge, Page, Paging, Position, Progress};
use super::span::Span;
use super::{JSON, Params, encode, json};
use crate::error::{Error, Result};
use crate::filter::{Bounds, FilterError};
use crate::lanes::Cost;
use crate::wakeups::Watch;
use crate::{Api, limits};

pub struct Read {
    pub api: Arc<Api>,
    pub params: Params,
    stale: bool,
    pretty: bool,
    /// The index to wait beyond, and for how long.
    block: Option<(Index, Duration)>,
    at: Option<At>,
    /// What `at` turned out to mean. Every look of one request sees the same.
    moment: OnceLock<Arc<Moment>>,
}

impl FromRequestParts<Arc<Api>> for Read {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let params = Params::from_request_parts(parts, api).await?;
        let (at, index) = (params.at()?, params.number("index")?.map(Index));
        if at.is_some() && index.is_some_and(|index| index != Index::ZERO) {
            return Err(Error::NotOfThePast("that never changes, so `index` cannot wait for it"));
        }
        let wait = params.read("wait", "a duration such as 30s", |text| humantime::parse_duration(text).ok())?;
        let wait = wait.filter(|wait| !wait.is_zero()).unwrap_or(limits::DEFAULT_WAIT).min(limits::LONGEST_WAIT);
        Ok(Self {
            api: Arc::clone(api),
            stale: params.switch("stale")?,
            pretty: params.switch("pretty")?,
            block: index.map(|index| (index, wait)),
            at,
            moment: OnceLock::new(),
            params,
        })
    }
}

impl Read {
    /// For a route whose answer is not in the log.
    pub fn of_the_present(self) -> Result<Self> {
        Ok(Self { params: self.params.without_at()?, ..self })
    }

    /// Runs `query` once the view is as fresh as the request wants, and says at what index `watch` then stood.
    pub async fn look<T>(&self, watch: &Watch, query: impl FnOnce(&Cluster) -> T) -> Result<(Index, T)> {
        self.params.no_filter_left()?;
        if let Some(at) = self.at {
            let moment = match self.moment.get() {
                Some(moment) => Arc::clone(moment),
                None => self.api.past.moment(self.params.client(), at).await?,
            };
            let cluster = &self.moment.get_or_init(|| moment).view.cluster;
            self.admit(&self.api.replica.read().cluster, watch, cluster)?;
            return Ok((watch.index(cluster), query(cluster)));
        }
        let Api { replica, wakeups, shutdown, .. } = &*self.api;
        if !self.stale {
            self.api.catch_up().await.map_err(Error::NotCurrent)?;
        }
        if let Some((after, wait)) = self.block
            && let Ok(Some(waited)) =
                timeout(wait, shutdown.run_until_cancelled(wakeups.wait(self.params.client(), replica, watch, after)))
                    .await
        {
            waited?;
        }
        let view = replica.read();
        self.admit(&view.cluster, watch, &view.cluster)?;
        Ok((watch.index(&view.cluster), query(&view.cluster)))
    }

    /// Of the secrets that a look at the past has found, gives those that the present still `keeps`.
    pub async fn unless_purged<T>(&self, mut found: Vec<T>, keeps: impl Fn(&Cluster, &T) -> bool) -> Result<Vec<T>> {
        if self.at.is_some() {
            self.api.catch_up().await.map_err(Error::NotCurrent)?;
            let present = self.api.replica.read();
            found.retain(|secret| keeps(&present.cluster, secret));
        }
        Ok(found)
    }

    /// Goes through a span a few rows at a time, and lets the fold go on between them. It must follow a
    /// [`look`](Self::look), and shows each row as it was then or later.
    pub async fn sweep<S: Span>(&self, span: S, mut visit: impl FnMut(&Cluster, &[&Arc<S::Row>])) {
        let mut after: Option<Arc<S::Row>> = None;
        loop {
            let mut step = |cluster: &Cluster| {
                let rows = span.rows(cluster, after.as_deref(), limits::SWEPT_ROWS);
                visit(cluster, &rows);
                rows.get(limits::SWEPT_ROWS - 1).copied().cloned()
            };
            after = match self.moment.get() {
                Some(moment) => step(&moment.view.cluster),
                None => step(&self.api.replica.read().cluster),
            };
            if after.is_none() {
                return;
            }
            tokio::task::yield_now().await;
        }
    }

    /// Only the present says what the caller may do, whatever moment is `shown`.
    fn admit(&self, present: &Cluster, watch: &Watch, shown: &Cluster) -> Result<()> {
        let caller = self.params.caller();
        caller.renew(present.access(), Timestamp::now())?;
        Ok(watch.job(shown).map_or(Ok(()), |job| caller.admit_to(job))?)
    }

    /// Answers with one object. An error has the headers too, so that a client can wait for what is not there yet.
    pub async fn one<T: Serialize>(&self, watch: Watch, query: impl FnOnce(&Cluster) -> Result<T>) -> Result<Response> {
        let (index, found) = self.look(&watch, query).await?;
        Ok(self.found(index, found))
    }

    /// Answers with what was made of a [`look`](Self::look), outside the view's lock.
    pub fn found(&self, index: Index, found: Result<impl Serialize>) -> Response {
        self.with_headers(index, found.and_then(|found| json(&found, self.pretty)).into_response())
    }

    pub async fn list<P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        watch: Watch,
        query: impl FnOnce(&Cluster) -> Page<P, T>,
    ) -> Result<Response> {
        self.list_stubs(watch, |filter, row| filter.accepts(row), query).await
    }

    /// As [`list`](Self::list), for rows of which a filter can see more than is sent.
    pub async fn list_stubs<P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        watch: Watch,
        judge: Judge<T>,
        query: impl FnOnce(&Cluster) -> Page<P, T>,
    ) -> Result<Response> {
        let (index, page) = self.look(&watch, query).await?;
        self.send_page(index, page, judge).await
    }

    /// As [`list_stubs`](Self::list_stubs), for a list that has to be [swept](Self::sweep). `place` gives the position
    /// of each row that belongs on it.
    pub async fn list_swept<S: Span, P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        (watch, span): (Watch, S),
        judge: Judge<T>,
        place: impl Fn(&S::Row) -> Option<P>,
        take: impl Fn(&Cluster, &Arc<S::Row>) -> T,
    ) -> Result<Response> {
        let mut page = Paging::new(&self.params)?.blank();
        let (index, ()) = self.look(&watch, |_| ()).await?;
        self.sweep(span, |cluster, rows| {
            page.add(rows.iter().filter_map(|&row| Some((place(row)?, row))), |row| take(cluster, row));
        })
        .await;
        self.send_page(index, page, judge).await
    }

    async fn send_page<P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        index: Index,
        page: Page<P, T>,
        judge: Judge<T>,
    ) -> Result<Response> {
        let (rows, next) = self.finish(page, judge).await?;
        let mut response = in_pieces(rows, self.pretty)?;
        if let Some(next) = next {
            response.headers_mut().insert("x-nomad-nexttoken", next.try_into().map_err(Error::bug)?);
        }
        Ok(self.with_headers(index, response))
    }

    /// Filtering begins as light work, and goes on as heavy work. It ends when the client leaves.
    async fn finish<P: Position + Send + 'static, T: Send + 'static>(
        &self,
        mut page: Page<P, T>,
        judge: Judge<T>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let left = CancellationToken::new();
        let _when_dropped = left.clone().drop_guard();
        for cost in [Cost::Light, Cost::Heavy] {
            let (is_laborious, left) = (page.is_laborious(), left.clone());
            let work = move || page.finish(judge, Bounds::from_now(cost, left));
            match if is_laborious { self.api.filters.run(cost, self.params.client(), work).await? } else { work() }? {
                Progress::Done { rows, next } => return Ok((rows, next)),
                Progress::Unfinished(rest) => page = rest,
            }
        }
        Err(FilterError::TooSlow.into())
    }

    /// Answers with what was not, or not only, taken from one look at the cluster.
    pub fn answer(&self, value: &impl Serialize) -> Result<Response> {
        let index = self.moment.get().map_or_else(|| self.api.replica.read().index(), |moment| moment.index());
        Ok(self.with_headers(index.max(Index(1)), json(value, self.pretty)?))
    }

    pub fn with_headers(&self, index: Index, mut response: Response) -> Response {
        let headers = response.headers_mut();
        headers.insert("x-nomad-index", index.0.into());
        headers.insert("x-nomad-knownleader", HeaderValue::from_static("true"));
        headers.insert("x-nomad-lastcontact", HeaderValue::from_static("0"));
        if let Some(moment) = self.moment.get() {
            headers.insert("x-orch-at-index", moment.index().0.into());
            if let Some(time) = moment.time.and_then(|time| time.to_string().try_into().ok()) {
                headers.insert("x-orch-at-time", time);
            }
        }
        response
    }
}

/// A long list is sent in pieces, so that its text is never in memory whole.
fn in_pieces<T: Serialize + Send + 'static>(rows: Vec<T>, pretty: bool) -> Result<Response> {
    let (count, mut rows) = (rows.len(), rows.into_iter().enumerate());
    let mut pieces = std::iter::from_fn(move || {
        let mut piece = Vec::new();
        for (position, row) in rows.by_ref() {
            let mut text = Vec::new();
            if let Err(error) = encode(&mut text, &row, pretty) {
                return Some(Err(error));
            }
            piece.push(if position == 0 { b'[' } else { b',' });
            if pretty {
                // A line break in JSON is never inside a string, so each line can be indented.
                text.split(|&byte| byte == b'\n').for_each(|line| piece.extend([b"\n  ", line].concat()));
            } else {
                piece.append(&mut text);
            }
            if position + 1 == count {
                piece.extend(if pretty { &b"\n]\n"[..] } else { b"]" });
            } else if piece.len() >= limits::PIECE_BYTES {
                return Some(Ok((piece, false)));
            }
        }
        (!piece.is_empty()).then_some(Ok((piece, true)))
    });
    let body = match pieces.next().transpose()? {
        None => return json(&[(); 0], pretty),
        Some((whole, true)) => Body::from(whole),
        Some(first) => {
            let pieces = [Ok(first)].into_iter().chain(pieces).map(|piece| piece.map(|(text, _)| text));
            Body::from_stream(futures_util::stream::iter(pieces))
        }
    };
    Ok(([(header::CONTENT_TYPE, JSON)], body).into_response())
}
