//! Finds what a user means by a name or the start of an id, among what is there and what once was.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use orch_model::{AllocId, Entry, EvalId, Event, JobKey, NodeId};
use orch_state::Cluster;

use super::Hero;
use crate::access::Need;
use crate::error::bullets;
use crate::http::Namespaces;

/// The most candidates that are kept, and listed.
const CANDIDATES: usize = 20;

/// An id that is given as orch prints it is taken at its word, with no look at the past for a job of that name.
const SHORT_ID: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unclear {
    #[error("no job, alloc, eval or node matches {0:?}, now or in the history that is kept")]
    Nothing(String),
    #[error("{}", bullets(&format!("{wanted:?} matches several things; give more of the ID, or its kind:"), .among))]
    Several { wanted: String, among: Vec<Hero> },
}

/// How well something matches, the best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Name,
    FormerName,
    Prefix,
    FormerPrefix,
}

pub struct Search {
    wanted: String,
    kind: Option<&'static str>,
    namespaces: Namespaces,
    allocs: Option<RangeInclusive<AllocId>>,
    evals: Option<RangeInclusive<EvalId>>,
    nodes: Option<RangeInclusive<NodeId>>,
    /// Only those with the best fit so far.
    found: BTreeSet<Hero>,
    fit: Fit,
}

impl Search {
    pub const KINDS: [&str; 4] = ["job", "alloc", "eval", "node"];

    pub fn new(wanted: &str, kind: Option<&'static str>, namespaces: Namespaces) -> Self {
        // Dashes alone would be the start of every id.
        let digits = wanted.starts_with(|first: char| first.is_ascii_hexdigit()).then_some(wanted);
        Self {
            wanted: wanted.to_owned(),
            kind,
            namespaces,
            allocs: digits.and_then(AllocId::with_prefix),
            evals: digits.and_then(EvalId::with_prefix),
            nodes: digits.and_then(NodeId::with_prefix),
            found: BTreeSet::new(),
            fit: Fit::FormerPrefix,
        }
    }

    pub fn look_at(&mut self, cluster: &Cluster) {
        let fits = (Fit::Name, Fit::Prefix);
        cluster.jobs(..).for_each(|job| self.job(job.key(), fits));
        cluster.nodes(..).for_each(|node| self.node(node.id, &node.info().name, fits));
        for alloc in self.allocs.clone().into_iter().flat_map(|ids| cluster.allocs(ids)) {
            self.offer(Hero::Alloc(alloc.id(), alloc.placement.job.clone()), Fit::Prefix);
        }
        for eval in self.evals.clone().into_iter().flat_map(|ids| cluster.evals(ids)) {
            self.offer(Hero::Eval(eval.id(), eval.evaluation.job.clone()), Fit::Prefix);
        }
    }

    /// Whether the past can be left unread.
    pub fn is_settled(&self) -> bool {
        let by_id = self.wanted.len() >= SHORT_ID && self.found.iter().any(|hero| !matches!(hero, Hero::Job(_)));
        self.fit == Fit::Name || by_id
    }

    pub fn read(&mut self, entry: &Entry) {
        let fits = (Fit::FormerName, Fit::FormerPrefix);
        for event in entry.events() {
            match event {
                Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                    self.job(&definition.job, fits);
                }
                Event::NodeRegistered { node, info, .. } => self.node(*node, &info.name, fits),
                Event::AllocPlaced(it) if self.allocs.as_ref().is_some_and(|ids| ids.contains(&it.alloc)) => {
                    self.offer(Hero::Alloc(it.alloc, it.job.clone()), Fit::FormerPrefix);
                }
                Event::EvalCreated(it) if self.evals.as_ref().is_some_and(|ids| ids.contains(&it.eval)) => {
                    self.offer(Hero::Eval(it.eval, it.job.clone()), Fit::FormerPrefix);
                }
                _ => {}
            }
        }
    }

    pub fn finish(mut self) -> Result<Hero, Unclear> {
        if self.found.len() > 1 {
            return Err(Unclear::Several { wanted: self.wanted, among: self.found.into_iter().collect() });
        }
        self.found.pop_first().ok_or(Unclear::Nothing(self.wanted))
    }

    fn job(&mut self, job: &JobKey, (name, prefix): (Fit, Fit)) {
        if job.id().starts_with(&self.wanted) {
            self.offer(Hero::Job(job.clone()), if job.id() == self.wanted { name } else { prefix });
        }
    }

    fn node(&mut self, id: NodeId, called: &str, (name, prefix): (Fit, Fit)) {
        if called == self.wanted {
            self.offer(Hero::Node(id), name);
        } else if self.nodes.as_ref().is_some_and(|ids| ids.contains(&id)) {
            self.offer(Hero::Node(id), prefix);
        }
    }

    fn offer(&mut self, hero: Hero, fit: Fit) {
        let allowed = match hero.job() {
            Some(job) => self.namespaces.hold(job),
            None => self.namespaces.caller.rights().meet(Need::READ_NODE, None),
        };
        if !allowed || self.kind.is_some_and(|kind| kind != hero.kind()) || fit > self.fit {
            return;
        }
        if std::mem::replace(&mut self.fit, fit) != fit {
            self.found.clear();
        }
        if self.found.len() < CANDIDATES {
            self.found.insert(hero);
        }
    }
}
