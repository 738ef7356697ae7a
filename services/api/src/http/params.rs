//! A request's query parameters, parsed as Nomad's clients write them.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use orch_api_core::{AdmissionRejection, Rejection};
use orch_model::{Index, JobKey, Timestamp};
use orch_replica::history::At;

use crate::Api;
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::filter::ParsedFilter;
use crate::lanes::Cost;
use crate::peer::Client;

pub struct Params {
    pairs: Vec<(String, String)>,
    caller: Caller,
    /// The cost of the request's body.
    cost: Cost,
    /// Whether the route has called [`Self::filter`].
    filter_was_read: AtomicBool,
}

/// The namespaces that a list covers: those that the request names and in which the caller has the route's capability.
#[derive(Clone)]
pub struct Namespaces {
    /// The namespace that the request names, or `None` for `*`.
    pub only: Option<String>,
    pub caller: Caller,
}

impl Namespaces {
    pub fn include(&self, namespace: &str) -> bool {
        self.only.as_deref().is_none_or(|only| only == namespace) && self.caller.sees_namespace(namespace)
    }

    pub fn includes_job(&self, job: &JobKey) -> bool {
        self.include(job.namespace())
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

/// Parses an RFC 3339 time. A plus sign in its offset arrives as a space if the client did not escape it.
fn time(text: &str) -> Option<Timestamp> {
    [text.to_owned(), text.replace(' ', "+")].into_iter().find_map(|text| serde_json::from_value(text.into()).ok())
}

impl FromRequestParts<Arc<Api>> for Params {
    type Rejection = Error;

    /// Refuses a malformed query, or one for another region.
    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, api).await?;
        let config = &api.config;
        let uri = &parts.uri;
        let Query(pairs) =
            Query::try_from_uri(uri).map_err(|_| Error::Invalid { name: "the query", expected: "URL-encoded" })?;
        let params = Self {
            pairs,
            caller,
            cost: parts.extensions.get().copied().unwrap_or_default(),
            filter_was_read: AtomicBool::new(false),
        };
        match params.text("region") {
            Some(asked) if asked != config.region => {
                let unknown = AdmissionRejection::UnknownRegion { asked: asked.into(), served: config.region.clone() };
                Err(Rejection::from(unknown).into())
            }
            _ => Ok(params),
        }
    }
}

impl Params {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn client(&self) -> Client {
        self.caller.client()
    }

    pub fn cost(&self) -> Cost {
        self.cost
    }

    /// Parses the filter. A route that calls this must apply the filter. [`Paging`](super::Paging) does both.
    pub fn filter(&self) -> Result<Option<ParsedFilter>> {
        self.filter_was_read.store(true, Ordering::Relaxed);
        Ok(self.text("filter").map(ParsedFilter::new).transpose()?)
    }

    /// Refuses a filter that the route has not read, and so would silently ignore.
    pub fn refuse_unread_filter(&self) -> Result<()> {
        let is_unread = self.text("filter").is_some() && !self.filter_was_read.load(Ordering::Relaxed);
        if is_unread { Err(Error::FilterNotSupported) } else { Ok(()) }
    }

    /// Refuses `at`, for a request that can only be about the present. Such a request is never a list, so an unread
    /// `filter` is refused too.
    pub fn reject_past_reads(self) -> Result<Self> {
        self.refuse_unread_filter()?;
        if self.raw("at").is_some() {
            Err(Error::PastNotSupported("this request cannot be about the past"))
        } else {
            Ok(self)
        }
    }

    /// Parses `at`, the parameter with which a request reads the cluster as it was at a past index or time.
    pub fn at(&self) -> Result<Option<At>> {
        self.moment("at")
    }

    pub fn moment(&self, name: &'static str) -> Result<Option<At>> {
        let parse = |text: &str| text.parse().map(|index| At::Index(Index(index))).ok().or(time(text).map(At::Time));
        self.parse(name, "an index, or a time such as 2030-01-31T12:00:00Z", parse)
    }

    pub fn time(&self, name: &'static str) -> Result<Option<Timestamp>> {
        self.parse(name, "a time such as 2030-01-31T12:00:00Z", time)
    }

    /// Returns every value of a parameter that can be repeated.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    fn raw(&self, name: &str) -> Option<&str> {
        self.pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Returns a parameter's value. An empty value counts as missing, because clients send that for what is not set.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    /// Parses a parameter, if it is set. `expected` completes the error "NAME must be ...".
    pub fn parse<T>(
        &self,
        name: &'static str,
        expected: &'static str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.text(name).map(|text| parse(text).ok_or(Error::Invalid { name, expected })).transpose()
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> Result<Option<T>> {
        self.parse(name, "a whole number that is not negative", |text| text.parse().ok())
    }

    pub fn boolean(&self, name: &'static str) -> Result<Option<bool>> {
        self.parse(name, "true or false", boolean)
    }

    /// Returns a boolean parameter that defaults to false.
    pub fn flag(&self, name: &'static str) -> Result<bool> {
        Ok(self.boolean(name)?.unwrap_or(false))
    }

    /// Like [`Self::flag`], but the name without a value also means true.
    pub fn flag_with_optional_value(&self, name: &'static str) -> Result<bool> {
        Ok(self.boolean(name)?.unwrap_or(self.raw(name).is_some()))
    }

    pub fn namespaces(&self) -> Namespaces {
        let named = self.text("namespace").unwrap_or(JobKey::DEFAULT_NAMESPACE);
        Namespaces { only: (named != "*").then(|| named.to_owned()), caller: self.caller().clone() }
    }

    /// Returns the key of the job `id` in the request's namespace.
    pub fn job_key(&self, id: &str) -> Result<JobKey> {
        (self.namespaces().only.and_then(|namespace| JobKey::new(&namespace, id)))
            .ok_or(Error::Invalid { name: "namespace", expected: "the name of one namespace" })
    }

    /// Returns the range of ids that start with the value of the parameter `name`. `with_prefix` computes that range
    /// for one type of id, as `AllocId::with_prefix` does.
    pub fn id_range<R>(&self, name: &'static str, with_prefix: fn(&str) -> Option<R>) -> Result<R> {
        let invalid = Error::Invalid { name, expected: "the start of a UUID, in hexadecimal digits" };
        with_prefix(self.text(name).unwrap_or_default()).ok_or(invalid)
    }
}
