//! A deployment's row: the state that the scheduler last recorded, and what operators have requested.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::deployment::Deployment;
use orch_model::record::Stamp;
use orch_model::{DeploymentId, Name};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeploymentRow {
    pub state: Arc<Deployment>,
    pub started: Stamp,
    pub modified: Stamp,
    /// The promotions, pause and failure that operators have requested.
    pub steering: OperatorRequests,
}

/// What operators have requested of a deployment. The scheduler obeys these for as long as the deployment is active.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OperatorRequests {
    /// The groups whose promotion has been requested.
    pub promoted: BTreeSet<Name>,
    pub paused: bool,
    /// Whether an operator has asked to fail the deployment.
    pub fail: bool,
}

impl DeploymentRow {
    pub fn id(&self) -> DeploymentId {
        self.state.deployment
    }

    pub fn is_active(&self) -> bool {
        self.state.status.is_active()
    }
}
