//! An eval's row: the question, and the plan that answered it.

use std::sync::Arc;

use orch_model::EvalId;
use orch_model::eval::{Evaluation, Plan, Trigger, Waiting};
use orch_model::record::Stamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Eval {
    pub evaluation: Evaluation,
    pub created: Stamp,
    /// `None` while it is open.
    pub answer: Option<Answer>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub plan: Arc<Plan>,
    pub at: Stamp,
}

impl Eval {
    pub fn id(&self) -> EvalId {
        self.evaluation.eval
    }

    pub fn modified(&self) -> Stamp {
        self.answer.as_ref().map_or(self.created, |answer| answer.at)
    }

    /// The work that it was made to wait for, if it is a follow-up.
    pub fn backlog(&self) -> Option<&[Waiting]> {
        match &self.evaluation.trigger {
            Trigger::FollowUp { waiting, .. } => Some(waiting),
            _ => None,
        }
    }
}
