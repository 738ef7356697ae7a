//! Resolves a name or an id prefix to an object, in the current state or in the history.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use orch_model::acl::{Token, VariableCapability};
use orch_model::variable::VariableKey;
use orch_model::{AllocId, DeploymentId, Entry, EvalId, Event, JobKey, NodeId};
use orch_state::search::{ById, ByText, Selection};
use orch_state::{Cluster, mentions};

use super::WhySubject;
use crate::access::Need;
use crate::error::bullets;
use crate::http::Namespaces;
use crate::scan::Visitor;

/// The most candidates that are kept and listed.
const MAX_CANDIDATES: usize = 20;

/// A prefix of at least this length that matches an id is accepted without searching the history for a job with that
/// name. orch prints ids at this length.
const SHORT_ID: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SubjectError {
    #[error(
        "no job, alloc, eval, deployment, node, variable or token that you may see matches {0:?}, now or in the \
         history that is kept"
    )]
    Nothing(String),
    #[error("{}", bullets(&format!("{wanted:?} matches several things; give more of the ID, or its kind:"), .among))]
    Several { wanted: String, among: Vec<WhySubject> },
}

/// How an object matches, best first. Variables and tokens are often named after the job that uses them, so a job or a
/// node of the same name comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    Name,
    SecretName,
    Prefix,
}

/// Where an object was found, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    State,
    History,
}

pub struct Search {
    /// The name or id prefix that the user gave.
    wanted: String,
    kind: Option<&'static str>,
    namespaces: Namespaces,
    /// The ids that start with `wanted`, or `None` if no UUID can.
    ids: Option<RangeInclusive<u128>>,
    source: Source,
    /// Only the matches with the best quality so far.
    matches: BTreeSet<WhySubject>,
    quality: (Match, Source),
}

impl Search {
    pub fn new(wanted: &str, kind: Option<&'static str>, namespaces: Namespaces) -> Self {
        // Without this check, a string of dashes would be a prefix of every id.
        let digits = wanted.starts_with(|first: char| first.is_ascii_hexdigit()).then_some(wanted);
        Self {
            wanted: wanted.to_owned(),
            kind,
            namespaces,
            ids: digits.and_then(AllocId::with_prefix).map(|ids| ids.start().as_u128()..=ids.end().as_u128()),
            source: Source::State,
            matches: BTreeSet::new(),
            quality: (Match::Prefix, Source::History),
        }
    }

    pub fn search_state(&mut self, cluster: &Cluster) {
        cluster.jobs(..).for_each(|job| self.consider_job(job.key()));
        cluster.nodes(..).for_each(|node| self.consider_node(node.id, &node.info().name));
        cluster.access().tokens().for_each(|token| self.consider_token(&token.value));
        for namespace in cluster.scopes().namespaces().map(|row| &*row.value.name).chain([JobKey::DEFAULT_NAMESPACE]) {
            let found = cluster.variable(&VariableKey::new(namespace, &self.wanted));
            found.into_iter().for_each(|variable| self.consider_variable(&variable.metadata.key));
        }
        if let Some((first, last)) = self.ids.clone().map(RangeInclusive::into_inner) {
            for alloc in cluster.allocs(AllocId::from_u128(first)..=AllocId::from_u128(last)) {
                self.consider(WhySubject::Alloc(alloc.id(), alloc.placement.job.clone(), alloc.node()), Match::Prefix);
            }
            for eval in cluster.evals(EvalId::from_u128(first)..=EvalId::from_u128(last)) {
                self.consider(WhySubject::Eval(eval.id(), eval.evaluation.job.clone()), Match::Prefix);
            }
            for row in cluster.deployments(DeploymentId::from_u128(first)..=DeploymentId::from_u128(last)) {
                self.consider(WhySubject::Deployment(row.id(), row.state.job.clone()), Match::Prefix);
            }
        }
        self.source = Source::History;
    }

    /// The records that could hold a better match by name, or `None` if the match so far is certain enough.
    pub fn by_name(&self) -> Option<Selection> {
        let is_by_id = |subject: &WhySubject| !matches!(subject, WhySubject::Job(_));
        let is_full_id =
            self.quality.0 == Match::Prefix && self.wanted.len() >= SHORT_ID && self.matches.iter().any(is_by_id);
        (self.quality.0 != Match::Name && !is_full_id).then(|| Selection::text(ByText::Naming, &self.wanted))
    }

    /// The records that could hold a match by prefix, or `None` if there is a better match.
    pub fn by_prefix(&self) -> Option<Selection> {
        let by_id = self
            .ids
            .iter()
            .flat_map(|ids| [ById::Alloc, ById::Creation].map(|kind| Selection::ids(kind, *ids.start(), *ids.end())));
        (self.quality == (Match::Prefix, Source::History))
            .then(|| by_id.fold(Selection::text_prefix(ByText::Naming, &self.wanted), Selection::or))
    }

    pub fn finish(mut self) -> Result<WhySubject, SubjectError> {
        if self.matches.len() > 1 {
            return Err(SubjectError::Several { wanted: self.wanted, among: self.matches.into_iter().collect() });
        }
        self.matches.pop_first().ok_or(SubjectError::Nothing(self.wanted))
    }

    fn has_prefix(&self, id: u128) -> bool {
        self.ids.as_ref().is_some_and(|ids| ids.contains(&id))
    }

    fn consider_job(&mut self, job: &JobKey) {
        if job.id().starts_with(&self.wanted) {
            self.consider(
                WhySubject::Job(job.clone()),
                if job.id() == self.wanted { Match::Name } else { Match::Prefix },
            );
        }
    }

    fn consider_node(&mut self, id: NodeId, name: &str) {
        if name == self.wanted {
            self.consider(WhySubject::Node(id), Match::Name);
        } else if self.has_prefix(id.as_u128()) {
            self.consider(WhySubject::Node(id), Match::Prefix);
        }
    }

    fn consider_token(&mut self, token: &Token) {
        if token.name == self.wanted {
            self.consider(WhySubject::Token(token.accessor), Match::SecretName);
        } else if self.has_prefix(token.accessor.as_u128()) {
            self.consider(WhySubject::Token(token.accessor), Match::Prefix);
        }
    }

    fn consider_variable(&mut self, key: &VariableKey) {
        if key.path == self.wanted {
            self.consider(WhySubject::Variable(key.clone()), Match::SecretName);
        }
    }

    fn consider(&mut self, subject: WhySubject, how: Match) {
        let quality = (how, self.source);
        if quality > self.quality || self.kind.is_some_and(|kind| kind != subject.kind()) || !self.may_see(&subject) {
            return;
        }
        if std::mem::replace(&mut self.quality, quality) != quality {
            self.matches.clear();
        }
        if self.matches.len() < MAX_CANDIDATES {
            self.matches.insert(subject);
        }
    }

    fn may_see(&self, subject: &WhySubject) -> bool {
        let Namespaces { only, caller } = &self.namespaces;
        match subject {
            WhySubject::Node(_) => caller.rights().satisfy(Need::READ_NODE, None),
            WhySubject::Token(_) => caller.rights().satisfy(Need::Management, None),
            WhySubject::Variable(VariableKey { namespace, path }) => {
                only.as_ref().is_none_or(|only| only == namespace)
                    && caller.rights().on_variable(VariableCapability::Read, namespace, path)
            }
            _ => subject.job().is_some_and(|job| self.namespaces.includes_job(job)),
        }
    }
}

impl Visitor for Search {
    fn visit(&mut self, entry: &Entry) {
        use Event::*;
        for event in entry.events() {
            match event {
                JobRegistered { definition, .. } | JobDeregistered { definition, .. } => {
                    self.consider_job(&definition.job);
                }
                NodeRegistered { node, info, .. } => self.consider_node(*node, &info.name),
                TokenSet(token) => self.consider_token(token),
                AllocPlaced(placed) if self.has_prefix(placed.alloc.as_u128()) => {
                    self.consider(WhySubject::Alloc(placed.alloc, placed.job.clone(), placed.node), Match::Prefix);
                }
                EvalCreated(evaluation) if self.has_prefix(evaluation.eval.as_u128()) => {
                    self.consider(WhySubject::Eval(evaluation.eval, evaluation.job.clone()), Match::Prefix);
                }
                DeploymentStarted(state) | DeploymentProgressed(state) | DeploymentEnded(state)
                    if self.has_prefix(state.deployment.as_u128()) =>
                {
                    self.consider(WhySubject::Deployment(state.deployment, state.job.clone()), Match::Prefix);
                }
                _ => mentions::variable(event).into_iter().for_each(|key| self.consider_variable(key)),
            }
        }
    }
}

/// A search by prefix, which comes after the search by name. It ends once there are too many matches to list.
pub struct PrefixSearch(pub Search);

impl Visitor for PrefixSearch {
    fn visit(&mut self, entry: &Entry) {
        self.0.visit(entry);
    }

    fn is_done(&self) -> bool {
        self.0.matches.len() == MAX_CANDIDATES
    }
}
