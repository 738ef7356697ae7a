//! What the commit loop checks before it decides a command: the sender's rights, and whether to shed (refuse) the
//! command because of overload.
//!
//! Both checks use the same cluster state as the decision. Changes to tokens and policies are on the intent subject,
//! like the command's own events. So if the sender's rights change before the append, the fence refuses the draft and
//! the command is checked again.

use orch_model::JobKey;
use orch_model::acl::VariableCapability;
use orch_model::variable::VariableKey;
use orch_state::Cluster;

use crate::Command;
use crate::conflict::job_of;

/// While this many evals are waiting for their first plan, commands that would add more work are shed.
const MAX_UNPLANNED_EVALS: usize = 10_000;

/// What a command's sender must be allowed to do, on top of what the route itself requires.
#[derive(Debug, Clone, PartialEq)]
pub enum RequiredAccess<'a> {
    /// The ACL capability that the HTTP route requires, in the namespace of this job.
    Job(JobKey),
    Variable(VariableCapability, &'a VariableKey),
}

impl Command {
    /// Returns `None` if the route's own requirement is enough. For a command that names an alloc or a deployment, the
    /// job is looked up in `cluster`.
    pub fn required_access(&self, cluster: &Cluster) -> Option<RequiredAccess<'_>> {
        let Self::Variable(change) = self else { return job_of(cluster, self).map(RequiredAccess::Job) };
        let capability = if change.items.is_some() { VariableCapability::Write } else { VariableCapability::Destroy };
        Some(RequiredAccess::Variable(capability, &change.key))
    }

    /// Whether to turn the command away because the scheduler is too far behind. A command that stops or repairs
    /// something is never shed.
    pub fn should_be_shed(&self, cluster: &Cluster) -> bool {
        let adds_work =
            matches!(self, Self::Register { stop: false, .. } | Self::Launch { .. } | Self::Evaluate { .. });
        adds_work && cluster.unplanned_evals() >= MAX_UNPLANNED_EVALS
    }
}
