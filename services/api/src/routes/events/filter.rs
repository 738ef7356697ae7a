//! The query parameters that select events. An event must match every one that is set.

use std::ops::RangeInclusive;

use orch_model::{AllocId, Entry, Event, NodeId, Timestamp};
use orch_state::mentions::{allocs, jobs, node};
use strum::VariantNames;

use crate::access::Caller;
use crate::error::{Error, Result};
use crate::http::{Namespaces, Params};

pub struct EventFilter {
    caller: Caller,
    /// An event that is about no job matches every namespace.
    namespaces: Namespaces,
    job: Option<String>,
    allocs: Option<RangeInclusive<AllocId>>,
    nodes: Option<RangeInclusive<NodeId>>,
    kinds: Option<Vec<&'static str>>,
    /// A role, or `role:name`.
    actor: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl EventFilter {
    pub fn new(params: &Params) -> Result<Self> {
        let parse_kind = |name: &str| {
            let known = Event::VARIANTS.iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
            known.copied().ok_or_else(|| Error::UnknownEventType(name.to_owned()))
        };
        Ok(Self {
            caller: params.caller().clone(),
            namespaces: params.namespaces(),
            job: params.text("job").map(str::to_owned),
            allocs: params.text("alloc").map(|_| params.id_range("alloc", AllocId::with_prefix)).transpose()?,
            nodes: params.text("node").map(|_| params.id_range("node", NodeId::with_prefix)).transpose()?,
            kinds: params.text("type").map(|names| names.split(',').map(parse_kind).collect()).transpose()?,
            actor: params.text("actor").map(str::to_owned),
            since: params.time("since")?,
            until: params.time("until")?,
        })
    }

    pub fn matches(&self, entry: &Entry, event: &Event) -> bool {
        let actor = &entry.record.actor;
        let time = entry.record.time;
        let is_actor = |wanted: &str| match wanted.split_once(':') {
            Some((role, name)) => role == actor.role.as_str() && name == actor.name,
            None => wanted == actor.role.as_str(),
        };
        self.kinds.as_ref().is_none_or(|kinds| kinds.contains(&event.kind()))
            && self.caller.sees_event(event)
            && self.since.is_none_or(|since| since <= time)
            && self.until.is_none_or(|until| time <= until)
            && self.actor.as_deref().is_none_or(is_actor)
            && event.job().is_none_or(|job| self.namespaces.includes_job(job))
            && self
                .job
                .as_deref()
                .is_none_or(|id| jobs(event).any(|job| job.id() == id && self.namespaces.includes_job(job)))
            && self.allocs.as_ref().is_none_or(|wanted| allocs(event).any(|alloc| wanted.contains(&alloc)))
            && self.nodes.as_ref().is_none_or(|wanted| node(entry, event).is_some_and(|node| wanted.contains(&node)))
    }
}
