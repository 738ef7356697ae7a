//! The query parameters that select events. An event must match every one that is set.

use std::iter::successors;
use std::ops::RangeInclusive;

use orch_model::{AllocId, Entry, Event, JobKey, NodeId, Timestamp};
use orch_state::mentions::{allocs, jobs, node};
use orch_state::search::{ByText, Selection};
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

    /// The records that can hold a match, if the search index knows. The parameter that is likely to match the fewest
    /// records decides.
    pub fn selection(&self) -> Option<Selection> {
        let of_actor = |actor: &str| match actor.contains(':') {
            true => Selection::text(ByText::Actor, actor),
            false => Selection::text_prefix(ByText::Actor, &format!("{actor}:")),
        };
        let users = self.actor.as_deref().filter(|actor| actor.starts_with("user"));
        (self.allocs.as_ref().map(Selection::allocs))
            .or_else(|| self.job.as_deref().map(Selection::job_with_children))
            .or_else(|| users.map(of_actor))
            .or_else(|| self.nodes.as_ref().map(Selection::nodes))
            .or_else(|| self.actor.as_deref().map(of_actor))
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
            && self.job.as_deref().is_none_or(|id| jobs(event).any(|job| self.is_job_or_child(job, id)))
            && self.allocs.as_ref().is_none_or(|wanted| allocs(event).any(|alloc| wanted.contains(&alloc)))
            && self.nodes.as_ref().is_none_or(|wanted| node(entry, event).is_some_and(|node| wanted.contains(&node)))
    }

    fn is_job_or_child(&self, job: &JobKey, id: &str) -> bool {
        let parent_of = |child: &JobKey| child.launched_by().map(|parent| child.sibling(parent));
        // A dispatch of a job that is also periodic has children of its own.
        successors(Some(job.clone()), parent_of).any(|job| job.id() == id) && self.namespaces.includes_job(job)
    }
}
