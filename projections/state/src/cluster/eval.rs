//! An eval's row: the request to reconcile a job, and the plan that completed it.

use std::sync::Arc;

use orch_model::EvalId;
use orch_model::eval::{Evaluation, Plan, Trigger, Waiting};
use orch_model::record::Stamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Eval {
    pub evaluation: Evaluation,
    pub created: Stamp,
    /// The plan that completed the eval, or `None` while the eval is open.
    pub answer: Option<EvalResult>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EvalResult {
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

    /// For a follow-up eval (Nomad's blocked or delayed eval), returns the work that the previous plan left waiting.
    /// For any other eval, returns `None`.
    pub fn backlog(&self) -> Option<&[Waiting]> {
        match &self.evaluation.trigger {
            Trigger::FollowUp { waiting, .. } => Some(waiting),
            _ => None,
        }
    }
}
