//! The only way for a route to read the cluster. It handles catching up with the log, blocking queries, reads of the
//! past, and Nomad's headers.
//!
//! A query runs under the read lock of the view, which is the replica's current state. No record can be folded
//! meanwhile. So a query only clones `Arc`s of rows, and their JSON is built later, during serialisation.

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

use super::page::{ApplyFilter, Page, Paging, Position, Progress};
use super::row_range::RowRange;
use super::{JSON, Params, encode, json};
use crate::error::{Error, Result};
use crate::filter::{Bounds, FilterError};
use crate::lanes::Cost;
use crate::wakeups::Watch;
use crate::{Api, limits};

/// The extractor for routes that read.
pub struct Read {
    pub api: Arc<Api>,
    pub params: Params,
    /// Whether the request may be answered without first catching up with the log.
    stale: bool,
    pretty: bool,
    /// For a blocking query, the index that the result must exceed, and the longest wait.
    block: Option<(Index, Duration)>,
    /// For a read of the past, the index or time that the request names.
    at: Option<At>,
    /// The past state that `at` resolved to. It is cached so that all queries of one request see the same state.
    moment: OnceLock<Arc<Moment>>,
}

impl FromRequestParts<Arc<Api>> for Read {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let params = Params::from_request_parts(parts, api).await?;
        let at = params.at()?;
        let index = params.number("index")?.map(Index);
        if at.is_some() && index.is_some_and(|index| index != Index::ZERO) {
            return Err(Error::PastNotSupported("that never changes, so `index` cannot wait for it"));
        }
        let wait = params.parse("wait", "a duration such as 30s", |text| humantime::parse_duration(text).ok())?;
        let wait = wait.filter(|wait| !wait.is_zero()).unwrap_or(limits::DEFAULT_WAIT).min(limits::LONGEST_WAIT);
        Ok(Self {
            api: Arc::clone(api),
            stale: params.flag_with_optional_value("stale")?,
            pretty: params.flag_with_optional_value("pretty")?,
            block: index.map(|index| (index, wait)),
            at,
            moment: OnceLock::new(),
            params,
        })
    }
}

impl Read {
    /// Refuses `at`, for a route whose response does not come from the log.
    pub fn reject_past_reads(self) -> Result<Self> {
        Ok(Self { params: self.params.reject_past_reads()?, ..self })
    }

    /// Runs `query` once the view is as fresh as the request requires. Also returns the index of the last change to
    /// `watch`.
    pub async fn query<T>(&self, watch: &Watch, query: impl FnOnce(&Cluster) -> T) -> Result<(Index, T)> {
        let view;
        let cluster = match self.wait_for_state(watch).await? {
            Some(past) => past,
            None => {
                view = self.api.replica.read();
                self.check_access(&view.cluster, watch, &view.cluster)?;
                &view.cluster
            }
        };
        Ok((watch.index(cluster), query(cluster)))
    }

    /// Returns the moment that the request asks for, or `None` once the view is fresh enough for a read of the present.
    pub async fn past(&self) -> Result<Option<Arc<Moment>>> {
        self.query(&Watch::Nothing, |_| ()).await?;
        Ok(self.moment.get().cloned())
    }

    /// Returns the past state that the request asks for, or `None` once the view is fresh enough. It is not generic, so
    /// it is not compiled again for each route.
    async fn wait_for_state(&self, watch: &Watch) -> Result<Option<&Cluster>> {
        self.params.refuse_unread_filter()?;
        if let Some(at) = self.at {
            let moment = match self.moment.get() {
                Some(moment) => Arc::clone(moment),
                None => self.api.past.moment(self.params.client(), at).await?,
            };
            let cluster = &self.moment.get_or_init(|| moment).view.cluster;
            self.check_access(&self.api.replica.read().cluster, watch, cluster)?;
            return Ok(Some(cluster));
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
        Ok(None)
    }

    /// The time of the state that the request reads. For a read of the past, it is known only after a query.
    pub fn now(&self) -> Timestamp {
        match self.at {
            Some(At::Time(time)) => time,
            _ => self.moment.get().and_then(|moment| moment.time).unwrap_or_else(Timestamp::now),
        }
    }

    /// Drops the secrets that have been deleted or purged since, so that a read of the past cannot reveal them.
    /// `still_exists` looks for one in the current state. In a read of the present, this does nothing.
    pub async fn drop_purged<T>(
        &self,
        mut found: Vec<T>,
        still_exists: impl Fn(&Cluster, &T) -> bool,
    ) -> Result<Vec<T>> {
        if self.at.is_some() {
            self.api.catch_up().await.map_err(Error::NotCurrent)?;
            let present = self.api.replica.read();
            found.retain(|secret| still_exists(&present.cluster, secret));
        }
        Ok(found)
    }

    /// Visits a range of rows in batches, and releases the view's lock between them so that the fold can proceed. Call
    /// [`query`](Self::query) first, which waits for the state and checks access. Each row is seen as it was then or
    /// later.
    pub async fn visit_in_batches<S: RowRange>(&self, range: S, mut visit: impl FnMut(&Cluster, &[&Arc<S::Row>])) {
        let mut after: Option<Arc<S::Row>> = None;
        loop {
            let mut step = |cluster: &Cluster| {
                let rows = range.rows(cluster, after.as_deref(), limits::ROWS_PER_BATCH);
                visit(cluster, &rows);
                rows.get(limits::ROWS_PER_BATCH - 1).copied().cloned()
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

    /// Checks the caller's rights in the current state, `present`. `shown` is the state that the response comes from,
    /// which may be a past one.
    fn check_access(&self, present: &Cluster, watch: &Watch, shown: &Cluster) -> Result<()> {
        let caller = self.params.caller();
        caller.reauthorize(present.access(), Timestamp::now())?;
        if let Some(job) = watch.job(shown) {
            caller.require_job_access(job)?;
        }
        Ok(())
    }

    /// Responds with one object. An error has the index header too, so that a client can block until the object exists.
    pub async fn one<T: Serialize>(&self, watch: Watch, query: impl FnOnce(&Cluster) -> Result<T>) -> Result<Response> {
        let (index, found) = self.query(&watch, query).await?;
        Ok(self.respond_with_index(index, found))
    }

    /// Responds with a result that was built outside the view's lock. `index` is the one that [`query`](Self::query)
    /// returned.
    pub fn respond_with_index(&self, index: Index, found: Result<impl Serialize>) -> Response {
        self.with_headers(index, found.and_then(|found| json(&found, self.pretty)).into_response())
    }

    pub async fn list<P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        watch: Watch,
        query: impl FnOnce(&Cluster) -> Page<P, T>,
    ) -> Result<Response> {
        self.list_stubs(watch, |filter, row| filter.accepts(row), query).await
    }

    /// Like [`list`](Self::list), for rows of which a filter can see more fields than are sent.
    pub async fn list_stubs<P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        watch: Watch,
        apply_filter: ApplyFilter<T>,
        query: impl FnOnce(&Cluster) -> Page<P, T>,
    ) -> Result<Response> {
        let (index, page) = self.query(&watch, query).await?;
        self.send_page(index, page, apply_filter).await
    }

    /// Like [`list_stubs`](Self::list_stubs), for a list that is long enough to need [`Self::visit_in_batches`].
    /// `position_of` returns the sort key of a row, or `None` if the row does not belong in the list.
    pub async fn list_in_batches<S: RowRange, P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        (watch, range): (Watch, S),
        apply_filter: ApplyFilter<T>,
        position_of: impl Fn(&S::Row) -> Option<P>,
        to_row: impl Fn(&Cluster, &Arc<S::Row>) -> T,
    ) -> Result<Response> {
        let mut page = Paging::new(&self.params)?.empty_page();
        let (index, ()) = self.query(&watch, |_| ()).await?;
        self.visit_in_batches(range, |cluster, rows| {
            page.add(rows.iter().filter_map(|&row| Some((position_of(row)?, row))), |row| to_row(cluster, row));
        })
        .await;
        self.send_page(index, page, apply_filter).await
    }

    async fn send_page<P: Position + Send + 'static, T: Serialize + Send + 'static>(
        &self,
        index: Index,
        page: Page<P, T>,
        apply_filter: ApplyFilter<T>,
    ) -> Result<Response> {
        let (rows, next) = self.finish(page, apply_filter).await?;
        let mut response = chunked_array(rows, self.pretty)?;
        if let Some(next) = next {
            response.headers_mut().insert("x-nomad-nexttoken", next.try_into().map_err(Error::bug)?);
        }
        Ok(self.with_headers(index, response))
    }

    /// Sorts and filters a page, and returns its rows and the next page's token. Filtering starts in the light lane
    /// (see [`crate::lanes`]), continues in the heavy lane if it takes too long, and is cancelled if the client leaves.
    async fn finish<P: Position + Send + 'static, T: Send + 'static>(
        &self,
        mut page: Page<P, T>,
        apply_filter: ApplyFilter<T>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let client_left = CancellationToken::new();
        let _cancel_on_drop = client_left.clone().drop_guard();
        for cost in [Cost::Light, Cost::Heavy] {
            let is_expensive = page.is_expensive();
            let client_left = client_left.clone();
            let work = move || page.finish(apply_filter, Bounds::from_now(cost, client_left));
            match if is_expensive { self.api.filters.run(cost, self.params.client(), work).await? } else { work() }? {
                Progress::Done { rows, next } => return Ok((rows, next)),
                Progress::Unfinished(rest) => page = rest,
            }
        }
        Err(FilterError::TooSlow.into())
    }

    /// Responds with a value that does not come from a single query of the cluster.
    pub fn respond(&self, value: &impl Serialize) -> Result<Response> {
        Ok(self.with_headers(self.index(), json(value, self.pretty)?))
    }

    /// The index of the moment that the request has read, or else that of the view.
    pub fn index(&self) -> Index {
        self.moment.get().map_or_else(|| self.api.replica.read().index(), |moment| moment.index()).max(Index(1))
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

/// Encodes a list as a JSON array. A long one is streamed in chunks, so that its whole text is never in memory.
fn chunked_array<T: Serialize + Send + 'static>(rows: Vec<T>, pretty: bool) -> Result<Response> {
    let encode_row = move |row: T| {
        let mut text = Vec::new();
        encode(&mut text, &row, pretty).map(|()| text)
    };
    join_in_chunks(Box::new(rows.into_iter().map(encode_row)), pretty)
}

/// This is not generic, so that it is compiled once instead of once for each type of row.
fn join_in_chunks(rows: Box<dyn ExactSizeIterator<Item = Result<Vec<u8>>> + Send>, pretty: bool) -> Result<Response> {
    let count = rows.len();
    let mut rows = rows.enumerate();
    // Each item is a chunk, and whether it is the last.
    let mut chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        for (position, text) in rows.by_ref() {
            let mut text = match text {
                Ok(text) => text,
                Err(error) => return Some(Err(error)),
            };
            chunk.push(if position == 0 { b'[' } else { b',' });
            if pretty {
                // A line break in JSON is never inside a string, so every line can be indented.
                text.split(|&byte| byte == b'\n').for_each(|line| chunk.extend([b"\n  ", line].concat()));
            } else {
                chunk.append(&mut text);
            }
            if position + 1 == count {
                chunk.extend(if pretty { &b"\n]\n"[..] } else { b"]" });
            } else if chunk.len() >= limits::CHUNK_BYTES {
                return Some(Ok((chunk, false)));
            }
        }
        (!chunk.is_empty()).then_some(Ok((chunk, true)))
    });
    let body = match chunks.next().transpose()? {
        None => return json(&[(); 0], pretty),
        Some((whole, true)) => Body::from(whole),
        Some(first) => {
            let chunks = [Ok(first)].into_iter().chain(chunks).map(|chunk| chunk.map(|(text, _)| text));
            Body::from_stream(futures_util::stream::iter(chunks))
        }
    };
    Ok(([(header::CONTENT_TYPE, JSON)], body).into_response())
}
