//! Decides which events a caller may see. An event must reveal nothing that a read of the current state would not.

use orch_model::Event;
use orch_model::acl::{Capability, Level, PoolCapability, VariableCapability};
use orch_model::node::Differences;
use orch_model::orphan::Orphan;
use orch_model::variable::VariableKey;

use super::{Caller, Need};

impl Caller {
    /// Whether the caller may see the event. One that is not about a job, and is not listed here, is visible only to
    /// management tokens.
    pub fn sees_event(&self, event: &Event) -> bool {
        use Event::*;
        let has = |need| self.rights().satisfy(need, None);
        let may_read = |job: &orch_model::JobKey| self.rights().in_namespace(&[Capability::ReadJob], job.namespace());
        let on_variable_key = |wanted, key: &VariableKey| self.rights().on_variable(wanted, &key.namespace, &key.path);
        if let Some(job) = event.job() {
            return may_read(job);
        }
        match event {
            OrdersSent { jobs, .. } => has(Need::READ_NODE) && jobs.iter().all(|version| may_read(&version.job)),
            AllocsListed { allocs, .. } => {
                has(Need::READ_NODE) && allocs.iter().all(|alloc| may_read(&alloc.placement.job))
            }
            OrphanDetected { orphans, .. } => has(Need::READ_NODE) && self.sees_orphans(orphans),
            NodeRegistered { inventory: workloads, .. }
            | InventoryChanged { differences: Differences { unexplained: workloads, .. }, .. } => {
                has(Need::READ_NODE)
                    && workloads.iter().flat_map(|workload| &workload.group).all(|group| may_read(&group.job))
            }
            NodeSynced { .. } | NodeMarkedDown { .. } | NodeCollected { .. } => has(Need::READ_NODE),
            NodeEligibilitySet { .. } | NodeDrainSet { .. } | NodeDrained { .. } => has(Need::READ_NODE),
            NodeMetaRequested { .. } => has(Need::READ_NODE),
            // Equal items produce equal ciphertext, so even the sealed form is only for callers who may read the
            // variable.
            VariableSet(variable) => on_variable_key(VariableCapability::Read, &variable.key),
            VariableResealed { metadata, .. } => on_variable_key(VariableCapability::Read, &metadata.key),
            VariableDeleted { key } => on_variable_key(VariableCapability::List, key),
            NamespaceSet(scope) => self.rights().in_namespace(Need::IN_NAMESPACE, &scope.name),
            NamespaceDeleted { name } => self.rights().in_namespace(Need::IN_NAMESPACE, name),
            NodePoolSet(scope) => self.rights().on_node_pool(PoolCapability::Read, &scope.name),
            NodePoolDeleted { name } => self.rights().on_node_pool(PoolCapability::Read, name),
            StrayEndRequested { .. } | OrphanResolved { .. } | FindingsCollected { .. } => has(Need::READ_NODE),
            SchedulerElected { .. } | SchedulerConfigured(_) => has(Need::Operator(Level::Read)),
            FormatRaised { .. } | LogCompacted(_) | LogRecovered(_) => has(Need::Operator(Level::Read)),
            Audited { .. } => has(Need::Audit),
            _ => has(Need::Management),
        }
    }

    /// A finding names its orphans' jobs, so it is visible only to a caller who may read all of them.
    pub fn sees_orphans(&self, orphans: &[Orphan]) -> bool {
        orphans.iter().filter_map(|orphan| orphan.job.as_ref()).all(|job| self.sees(job))
    }
}
