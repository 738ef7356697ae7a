//! Resolves a name or an id prefix to an object, in the current state or in the history.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use orch_model::{AllocId, Entry, EvalId, Event, JobKey, NodeId};
use orch_state::Cluster;

use super::WhySubject;
use crate::access::Need;
use crate::error::bullets;
use crate::http::Namespaces;

/// The most candidates that are kept and listed.
const MAX_CANDIDATES: usize = 20;

/// A prefix of at least this length that matches an id is accepted without searching the history for a job with that
/// name. orch prints ids at this length.
const SHORT_ID: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubjectError {
    #[error("no job, alloc, eval or node matches {0:?}, now or in the history that is kept")]
    Nothing(String),
    #[error("{}", bullets(&format!("{wanted:?} matches several things; give more of the ID, or its kind:"), .among))]
    Several { wanted: String, among: Vec<WhySubject> },
}

/// How well an object matches, best first: by its whole name, or by a prefix of its id. A `Former` match was found in
/// the history, and not in the current state.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MatchQuality {
    Name,
    FormerName,
    Prefix,
    FormerPrefix,
}

pub struct Search {
    /// The name or id prefix that the user gave.
    wanted: String,
    kind: Option<&'static str>,
    namespaces: Namespaces,
    /// The ranges of ids that start with `wanted`. They are `None` if no UUID can start with it.
    allocs: Option<RangeInclusive<AllocId>>,
    evals: Option<RangeInclusive<EvalId>>,
    nodes: Option<RangeInclusive<NodeId>>,
    /// Only the matches with the best quality so far.
    matches: BTreeSet<WhySubject>,
    quality: MatchQuality,
}

impl Search {
    pub const KINDS: [&str; 4] = ["job", "alloc", "eval", "node"];

    pub fn new(wanted: &str, kind: Option<&'static str>, namespaces: Namespaces) -> Self {
        // Without this check, a string of dashes would be a prefix of every id.
        let digits = wanted.starts_with(|first: char| first.is_ascii_hexdigit()).then_some(wanted);
        Self {
            wanted: wanted.to_owned(),
            kind,
            namespaces,
            allocs: digits.and_then(AllocId::with_prefix),
            evals: digits.and_then(EvalId::with_prefix),
            nodes: digits.and_then(NodeId::with_prefix),
            matches: BTreeSet::new(),
            quality: MatchQuality::FormerPrefix,
        }
    }

    pub fn search_state(&mut self, cluster: &Cluster) {
        let qualities = (MatchQuality::Name, MatchQuality::Prefix);
        for job in cluster.jobs(..) {
            self.consider_job(job.key(), qualities);
        }
        for node in cluster.nodes(..) {
            self.consider_node(node.id, &node.info().name, qualities);
        }
        for alloc in self.allocs.clone().into_iter().flat_map(|ids| cluster.allocs(ids)) {
            self.consider(WhySubject::Alloc(alloc.id(), alloc.placement.job.clone()), MatchQuality::Prefix);
        }
        for eval in self.evals.clone().into_iter().flat_map(|ids| cluster.evals(ids)) {
            self.consider(WhySubject::Eval(eval.id(), eval.evaluation.job.clone()), MatchQuality::Prefix);
        }
    }

    /// Whether the match is certain enough that the history need not be read.
    pub fn is_settled(&self) -> bool {
        let by_id =
            self.wanted.len() >= SHORT_ID && self.matches.iter().any(|subject| !matches!(subject, WhySubject::Job(_)));
        self.quality == MatchQuality::Name || by_id
    }

    pub fn visit(&mut self, entry: &Entry) {
        let qualities = (MatchQuality::FormerName, MatchQuality::FormerPrefix);
        for event in entry.events() {
            match event {
                Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } => {
                    self.consider_job(&definition.job, qualities);
                }
                Event::NodeRegistered { node, info, .. } => self.consider_node(*node, &info.name, qualities),
                Event::AllocPlaced(placement)
                    if self.allocs.as_ref().is_some_and(|ids| ids.contains(&placement.alloc)) =>
                {
                    self.consider(
                        WhySubject::Alloc(placement.alloc, placement.job.clone()),
                        MatchQuality::FormerPrefix,
                    );
                }
                Event::EvalCreated(evaluation)
                    if self.evals.as_ref().is_some_and(|ids| ids.contains(&evaluation.eval)) =>
                {
                    self.consider(
                        WhySubject::Eval(evaluation.eval, evaluation.job.clone()),
                        MatchQuality::FormerPrefix,
                    );
                }
                _ => {}
            }
        }
    }

    pub fn finish(mut self) -> Result<WhySubject, SubjectError> {
        if self.matches.len() > 1 {
            return Err(SubjectError::Several { wanted: self.wanted, among: self.matches.into_iter().collect() });
        }
        self.matches.pop_first().ok_or(SubjectError::Nothing(self.wanted))
    }

    fn consider_job(&mut self, job: &JobKey, (name, prefix): (MatchQuality, MatchQuality)) {
        if job.id().starts_with(&self.wanted) {
            self.consider(WhySubject::Job(job.clone()), if job.id() == self.wanted { name } else { prefix });
        }
    }

    fn consider_node(&mut self, id: NodeId, node_name: &str, (name, prefix): (MatchQuality, MatchQuality)) {
        if node_name == self.wanted {
            self.consider(WhySubject::Node(id), name);
        } else if self.nodes.as_ref().is_some_and(|ids| ids.contains(&id)) {
            self.consider(WhySubject::Node(id), prefix);
        }
    }

    fn consider(&mut self, subject: WhySubject, quality: MatchQuality) {
        let allowed = match subject.job() {
            Some(job) => self.namespaces.includes_job(job),
            None => self.namespaces.caller.rights().satisfy(Need::READ_NODE, None),
        };
        if !allowed || self.kind.is_some_and(|kind| kind != subject.kind()) || quality > self.quality {
            return;
        }
        if std::mem::replace(&mut self.quality, quality) != quality {
            self.matches.clear();
        }
        if self.matches.len() < MAX_CANDIDATES {
            self.matches.insert(subject);
        }
    }
}
