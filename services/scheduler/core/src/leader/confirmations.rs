//! Fresh word from nodes, for plans that stop one copy because others run.
//!
//! The log goes on saying that an alloc runs until its node reports otherwise, or is marked down. So such a plan first
//! holds its stop back, the nodes are asked, and the next plan counts only on the copies that they have confirmed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::live::Confirmation;
use orch_model::{Incarnation, Index, NodeId, Now};
use orch_state::cluster::Alloc;

/// How long after a question the job is planned with the answers that have come, and the others are asked again.
const TIMEOUT: Duration = Duration::from_secs(1);

/// All of its times are on the steady clock.
pub(super) struct Confirmations {
    /// How long an answer counts.
    lifetime: Duration,
    inquiries: BTreeMap<Incarnation, Inquiry>,
    /// Each with the time of its question.
    answers: BTreeMap<NodeId, (Duration, Confirmation)>,
    questions: BTreeSet<NodeId>,
}

/// One job's wait for answers.
struct Inquiry {
    /// No earlier answer counts.
    since: Duration,
    asked: Duration,
    nodes: BTreeSet<NodeId>,
    /// Whether the job has been planned on the answers to the last questions.
    is_heeded: bool,
}

impl Confirmations {
    pub fn new(heartbeat_interval: Duration) -> Self {
        let (inquiries, answers, questions) = Default::default();
        Self { lifetime: heartbeat_interval + TIMEOUT, inquiries, answers, questions }
    }

    /// Whether a view at `index` tells how the alloc stands now.
    pub fn confirms(&self, alloc: &Alloc, index: Index, now: Now) -> bool {
        let inquiry = self.inquiries.get(&alloc.placement.incarnation);
        inquiry.zip(self.answers.get(&alloc.node())).is_some_and(|(inquiry, (asked, answer))| {
            let is_fresh = *asked >= inquiry.since && now.steady <= *asked + self.lifetime;
            is_fresh && answer.reported <= index && !answer.except.contains(&alloc.id())
        })
    }

    /// Whether the job has waited for longer than an answer takes.
    pub fn is_overdue(&self, job: Incarnation, now: Now) -> bool {
        self.inquiries.get(&job).is_some_and(|inquiry| inquiry.since + 2 * TIMEOUT <= now.steady)
    }

    /// Takes the nodes whose word the job's latest plan lacked.
    pub fn inquire(&mut self, job: Incarnation, nodes: BTreeSet<NodeId>, now: Now) {
        let earlier = self.inquiries.remove(&job);
        if nodes.is_empty() {
            if self.inquiries.is_empty() {
                self.answers.clear();
            }
            return;
        }
        let inquiry = match earlier {
            Some(earlier) if now.steady < earlier.asked + TIMEOUT && nodes.is_subset(&earlier.nodes) => {
                Inquiry { nodes, ..earlier }
            }
            _ => {
                self.questions.extend(&nodes);
                Inquiry { since: earlier.map_or(now.steady, |it| it.since), asked: now.steady, nodes, is_heeded: false }
            }
        };
        self.inquiries.insert(job, inquiry);
    }

    pub fn take_questions(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.questions).into_iter().collect()
    }

    pub fn answered(&mut self, node: NodeId, answer: Confirmation, asked: Now) {
        if !self.inquiries.is_empty() && self.answers.get(&node).is_none_or(|&(known, _)| known <= asked.steady) {
            self.answers.insert(node, (asked.steady, answer));
        }
    }

    /// The jobs that have all their answers in a view at `index`, or have waited long enough.
    pub fn due(&mut self, index: Index, now: Now) -> Vec<Incarnation> {
        let due = self.inquiries.iter_mut().filter_map(|(&job, inquiry)| {
            let is_in =
                |(asked, answer): &(Duration, Confirmation)| *asked >= inquiry.asked && answer.reported <= index;
            let is_answered =
                !inquiry.is_heeded && inquiry.nodes.iter().all(|it| self.answers.get(it).is_some_and(is_in));
            inquiry.is_heeded |= is_answered;
            (is_answered || inquiry.asked + TIMEOUT <= now.steady).then_some(job)
        });
        due.collect()
    }
}
