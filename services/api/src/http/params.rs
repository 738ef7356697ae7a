//! A request's query parameters, read the way that Nomad's clients write them.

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
use crate::filter::Parsed;
use crate::lanes::Cost;
use crate::peer::Client;

pub struct Params {
    pairs: Vec<(String, String)>,
    caller: Caller,
    /// That of the request's body.
    cost: Cost,
    /// Whether the route has taken up the filter.
    filtered: AtomicBool,
}

/// The namespaces that a list covers: those that were asked for, and in which the caller has what the route needs.
#[derive(Clone)]
pub struct Namespaces {
    /// `None` for `*`.
    pub only: Option<String>,
    pub caller: Caller,
}

impl Namespaces {
    pub fn include(&self, namespace: &str) -> bool {
        self.only.as_deref().is_none_or(|only| only == namespace) && self.caller.sees_namespace(namespace)
    }

    pub fn hold(&self, job: &JobKey) -> bool {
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

/// The plus sign of a zone arrives as a space when it was not escaped.
fn time(text: &str) -> Option<Timestamp> {
    [text.to_owned(), text.replace(' ', "+")].into_iter().find_map(|text| serde_json::from_value(text.into()).ok())
}

impl FromRequestParts<Arc<Api>> for Params {
    type Rejection = Error;

    /// Refuses what no route could honour.
    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let (caller, config, uri) = (Caller::from_request_parts(parts, api).await?, &api.config, &parts.uri);
        let Query(pairs) =
            Query::try_from_uri(uri).map_err(|_| Error::Invalid { name: "the query", expected: "URL-encoded" })?;
        let params = Self {
            pairs,
            caller,
            cost: parts.extensions.get().copied().unwrap_or_default(),
            filtered: AtomicBool::new(false),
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

    /// A route that calls this must apply it. [`Paging`](super::Paging) does both.
    pub fn filter(&self) -> Result<Option<Parsed>> {
        self.filtered.store(true, Ordering::Relaxed);
        Ok(self.text("filter").map(Parsed::new).transpose()?)
    }

    /// Refuses a filter that the route would pass over.
    pub fn no_filter_left(&self) -> Result<()> {
        let is_left = self.text("filter").is_some() && !self.filtered.load(Ordering::Relaxed);
        if is_left { Err(Error::NoFilter) } else { Ok(()) }
    }

    /// For a request that can only be about the present. No list is such a one.
    pub fn without_at(self) -> Result<Self> {
        self.no_filter_left()?;
        if self.raw("at").is_some() {
            Err(Error::NotOfThePast("this request cannot be about the past"))
        } else {
            Ok(self)
        }
    }

    pub fn at(&self) -> Result<Option<At>> {
        let read = |text: &str| text.parse().map(|index| At::Index(Index(index))).ok().or(time(text).map(At::Time));
        self.read("at", "an index, or a time such as 2030-01-31T12:00:00Z", read)
    }

    pub fn time(&self, name: &'static str) -> Result<Option<Timestamp>> {
        self.read(name, "a time such as 2030-01-31T12:00:00Z", time)
    }

    /// Every value of a parameter that can be repeated.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.pairs.iter().filter(move |(key, value)| key == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }

    fn raw(&self, name: &str) -> Option<&str> {
        self.pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Clients send an empty value for one that is not set.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub fn read<T>(
        &self,
        name: &'static str,
        expected: &'static str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        self.text(name).map(|text| read(text).ok_or(Error::Invalid { name, expected })).transpose()
    }

    pub fn number<T: FromStr>(&self, name: &'static str) -> Result<Option<T>> {
        self.read(name, "a whole number that is not negative", |text| text.parse().ok())
    }

    pub fn boolean(&self, name: &'static str) -> Result<Option<bool>> {
        self.read(name, "true or false", boolean)
    }

    /// False unless it is given as true.
    pub fn flag(&self, name: &'static str) -> Result<bool> {
        Ok(self.boolean(name)?.unwrap_or(false))
    }

    /// As a flag, but its bare name turns it on too.
    pub fn switch(&self, name: &'static str) -> Result<bool> {
        Ok(self.boolean(name)?.unwrap_or(self.raw(name).is_some()))
    }

    pub fn namespaces(&self) -> Namespaces {
        let named = self.text("namespace").unwrap_or(JobKey::DEFAULT_NAMESPACE);
        Namespaces { only: (named != "*").then(|| named.to_owned()), caller: self.caller().clone() }
    }

    /// The job `id` in the request's namespace.
    pub fn job(&self, id: &str) -> Result<JobKey> {
        (self.namespaces().only.and_then(|namespace| JobKey::new(&namespace, id)))
            .ok_or(Error::Invalid { name: "namespace", expected: "the name of one namespace" })
    }

    /// The ids that start with the parameter `name`, as `with_prefix` of their type gives them.
    pub fn ids<R>(&self, name: &'static str, with_prefix: fn(&str) -> Option<R>) -> Result<R> {
        let invalid = Error::Invalid { name, expected: "the start of a UUID, in hexadecimal digits" };
        with_prefix(self.text(name).unwrap_or_default()).ok_or(invalid)
    }
}
