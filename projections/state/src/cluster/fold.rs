//! How each event changes the cluster.
//!
//! Compaction keeps only the last event of each kind on each entity, and folding those must give the same rows. So an
//! event sets fields and never adds to them, and touches only the entity that it is about. Whatever spans entities
//! belongs in the indexes.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::alloc::Outcome;
use orch_model::deployment::Deployment;
use orch_model::eval::Plan;
use orch_model::job::JobVersion;
use orch_model::record::Stamp;
use orch_model::{AllocId, Entry, EvalId, Event, Incarnation, Index, JobKey, NodeId, Subject, Version};

use super::indexes::standing;
use super::lineage::token_key;
use super::*;
use crate::table::AnyTable;
use crate::{Fold, Projection};

impl Cluster {
    pub const FOLD: Fold = Fold { name: "cluster", version: 5 };
}

impl Projection for Cluster {
    const FOLDS: &'static [Fold] = &[Self::FOLD];

    fn apply(&mut self, entry: &Entry) {
        for event in entry.events() {
            self.apply_event(event, entry);
        }
        self.changes.index = entry.index;
        self.changes.access = self.access.changed();
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn AnyTable)> {
        let Rows {
            jobs,
            ledgers,
            scalings,
            lineages,
            tokens,
            outcomes,
            evals,
            allocs,
            registrations,
            decisions,
            findings,
            variables,
            keyring,
            deployments,
            election,
            settings,
            level,
            inventories,
            scopes,
        } = &mut self.rows;
        let mut tables: Vec<(_, &mut dyn AnyTable)> = vec![
            ("cluster.jobs", jobs),
            ("cluster.ledgers", ledgers),
            ("cluster.scalings", scalings),
            ("cluster.lineages", lineages),
            ("cluster.dispatch_tokens", tokens),
            ("cluster.outcomes", outcomes),
            ("cluster.evals", evals),
            ("cluster.allocs", allocs),
            ("cluster.registrations", registrations),
            ("cluster.decisions", decisions),
            ("cluster.findings", findings),
            ("cluster.variables", variables),
            ("cluster.deployments", deployments),
            ("cluster.election", election),
            ("cluster.settings", settings),
            ("cluster.level", level),
            ("cluster.inventories", inventories.table()),
        ];
        tables.extend(keyring.tables());
        tables.extend(scopes.tables());
        tables.extend(self.access.tables());
        tables
    }

    fn reindex(&mut self, cursor: Index) {
        self.access.reindex(cursor);
        self.rows.inventories.reindex();
        let mut indexes = Indexes::default();
        self.rows.jobs.values().for_each(|job| indexes.job_changed(job));
        self.rows.evals.values().for_each(|eval| indexes.add_eval(eval));
        self.rows.allocs.unordered().for_each(|(_, alloc)| indexes.add_alloc(alloc));
        self.rows.deployments.values().for_each(|rollout| indexes.add_deployment(&rollout.state));
        for (&incarnation, carried) in self.rows.ledgers.iter() {
            indexes.family(&carried.job, incarnation);
        }
        indexes.open_findings = self.findings().filter(|it| it.resolution.is_none()).map(|it| it.id).collect();

        let mut changes = Changes {
            index: cursor,
            jobs: Recency::starting_at(cursor),
            stirred: Recency::starting_at(cursor),
            nodes: Recency::starting_at(cursor),
            capacity: Recency::starting_at(cursor),
            services: Recency::starting_at(cursor),
            variables: Recency::starting_at(cursor),
            any_node: cursor,
            any_alloc: cursor,
            any_eval: cursor,
            any_deployment: cursor,
            scopes: cursor,
            settings: cursor,
            access: cursor,
            any_finding: cursor,
            rebuilds: self.changes.rebuilds,
        };
        indexes.families.iter().for_each(|(&incarnation, family)| changes.stir(&family.job, incarnation, cursor));
        self.rows.registrations.iter().for_each(|(&node, _)| changes.node(node, cursor));
        indexes.catalog.keys().for_each(|key| changes.services.touch(key, cursor));
        self.rows.variables.iter().for_each(|(key, _)| changes.variables.touch(key, cursor));
        (self.indexes, self.changes) = (indexes, changes);
    }
}

impl Cluster {
    #[expect(clippy::too_many_lines, reason = "one arm an event, so that a new event cannot be forgotten")]
    fn apply_event(&mut self, event: &Event, entry: &Entry) {
        let (at, epoch) = (entry.stamp(), entry.record.epoch);
        match event {
            Event::FormatRaised { level } => self.rows.level.insert((), *level),
            Event::JobRegistered { definition, created } => self.revise(definition, *created, Desire::Run, entry),
            &Event::JobDeregistered { ref definition, created, purge, skip_shutdown_delay } => {
                self.revise(definition, created, Desire::Stop { purge, skip_shutdown_delay }, entry);
            }
            Event::JobVersionsCollected { job, incarnation, versions } => {
                if let Some(row) = self.rows.jobs.get_mut(incarnation) {
                    versions.iter().for_each(|version| drop(row.earlier.remove(version)));
                    self.changes.jobs.touch(job, at.index);
                }
            }
            Event::JobCollected { incarnation, .. } => {
                self.rows.ledgers.remove(incarnation);
                self.rows.scalings.remove(incarnation);
                self.rows.lineages.remove(incarnation);
                let tokens: Vec<u64> = self.redeemed_tokens(*incarnation).map(|redeemed| redeemed.number).collect();
                tokens.into_iter().for_each(|number| drop(self.rows.tokens.remove(&token_key(*incarnation, number))));
                if let Some(job) = self.rows.jobs.remove(incarnation) {
                    self.indexes.release_name(&job);
                }
                self.shrank(*incarnation, at);
            }
            &Event::JobStabilitySet { ref job, incarnation, version, stable } => {
                self.change_revision(job, (incarnation, version), at, |revision| revision.stable = stable);
            }
            &Event::JobSourceKept { ref job, incarnation, version, ref source } => {
                self.change_revision(job, (incarnation, version), at, |it| it.source = Some(source.clone()));
            }
            &Event::JobVersionTagged { ref job, incarnation, version, ref tag } => {
                self.change_revision(job, (incarnation, version), at, |it| it.tag = Some((tag.clone(), at)));
            }
            &Event::JobVersionUntagged { ref job, incarnation, version, .. } => {
                self.change_revision(job, (incarnation, version), at, |revision| revision.tag = None);
            }
            Event::ScalingNoted { job, incarnation, slot, note } => {
                self.rows.scalings.get_or_insert_with(*incarnation, BTreeMap::new).insert(*slot, (note.clone(), at));
                // In a base, a note can come before the oldest version that is kept.
                if self.incarnation(*incarnation).is_some() {
                    self.changes.jobs.touch(job, at.index);
                }
            }
            Event::SlotReached { job, incarnation, slot, fate } => {
                self.change_lineage(job, *incarnation, at).last_slot = Some((*slot, fate.clone()));
            }
            Event::ChildrenCounted { job, incarnation, collected } => {
                self.change_lineage(job, *incarnation, at).collected_children = *collected;
            }
            &Event::DispatchTokenUsed { incarnation, number, ref token, ref child, .. } => {
                let redeemed = Redeemed { number, token: token.clone(), child: child.clone(), at };
                self.rows.tokens.insert(token_key(incarnation, number), redeemed);
            }
            &Event::OutcomeRemembered { ref job, outcome, ended } => {
                self.rows.outcomes.insert(job.clone(), Remembered { outcome, ended, at });
                self.note_change(job, at);
            }
            Event::OutcomeForgotten { job } => {
                self.rows.outcomes.remove(job);
                self.note_change(job, at);
            }
            &Event::DependenciesMet { ref job, incarnation, version } => {
                self.change_revision(job, (incarnation, version), at, |revision| revision.released = true);
            }
            Event::LedgerCarried { job, incarnation, ledger } => {
                self.rows.ledgers.insert(*incarnation, Carried { job: job.clone(), ledger: Arc::clone(ledger) });
                self.indexes.family(job, *incarnation);
                self.changes.jobs.touch(job, at.index);
            }

            Event::EvalCreated(evaluation) => {
                let eval = Eval { evaluation: evaluation.clone(), created: at, answer: None };
                self.indexes.add_eval(&eval);
                self.rows.evals.insert(eval.id(), eval);
                self.changes.eval(&evaluation.job, at.index);
                if entry.subject == Subject::Intent {
                    self.changes.stir(&evaluation.job, evaluation.incarnation, at.index);
                }
            }
            Event::PlanCommitted(plan) => self.answer(plan, at),
            Event::EvalsCollected { evals, .. } => evals.iter().for_each(|&eval| self.collect_eval(eval, at)),

            Event::DeploymentStarted(state) => self.start_deployment(state, at),
            Event::DeploymentProgressed(state) | Event::DeploymentEnded(state) => {
                if self.changes_trials(state) {
                    self.relist_canaries(state, at.index);
                }
                self.change_deployment(state.deployment, entry, |row| row.state = Arc::clone(state));
            }
            Event::DeploymentPromoted { deployment, groups, .. } => {
                self.change_deployment(*deployment, entry, |row| row.steering.promoted = groups.clone());
            }
            &Event::DeploymentPauseSet { deployment, paused, .. } => {
                self.change_deployment(deployment, entry, |row| row.steering.paused = paused);
            }
            &Event::DeploymentFailRequested { deployment, .. } => {
                self.change_deployment(deployment, entry, |row| row.steering.fail = true);
            }
            Event::DeploymentsCollected { deployments, .. } => {
                deployments.iter().for_each(|&deployment| self.collect_deployment(deployment, at));
            }

            Event::AllocPlaced(placement) => {
                if self.alloc(placement.alloc).is_none() {
                    let alloc = Alloc::new(placement.clone(), at);
                    self.indexes.add_alloc(&alloc);
                    self.changes.alloc(&alloc, at.index);
                    self.changes.capacity.touch(&placement.node, at.index);
                    self.rows.allocs.insert(placement.alloc, alloc);
                }
            }
            &Event::AllocStopRequested { alloc, skip_shutdown_delay, .. } => {
                self.change_alloc(alloc, entry, |row| row.stop_request = Some(StopRequest { skip_shutdown_delay }));
            }
            &Event::AllocUpdated { alloc, version, eval, .. } => {
                self.change_alloc(alloc, entry, |row| row.update = Some(Box::new(Update { version, eval, at })));
            }
            &Event::AllocStopOrdered { alloc, order, .. } => {
                self.change_alloc(alloc, entry, |row| row.stop = Some(Box::new(Stop { order, at })));
            }
            &Event::AllocLost { alloc, cause, .. } => {
                self.change_alloc(alloc, entry, |row| row.state = AllocState::Lost(cause));
            }
            &Event::AllocAcked { alloc, order, .. } => self.change_alloc(alloc, entry, |row| row.acks.add(order)),
            &Event::AllocTransitioned { alloc, phase, ref tasks, .. } => {
                self.change_alloc(alloc, entry, |row| {
                    (row.state, row.tasks) = (AllocState::Live(phase), tasks.clone())
                });
            }
            &Event::AllocEnded { alloc, outcome, ref tasks, .. } => self.change_alloc(alloc, entry, |row| {
                (row.state, row.tasks) = (AllocState::Ended(outcome), tasks.clone());
            }),
            &Event::AllocHealthJudged { alloc, version, healthy, .. } => {
                self.change_alloc(alloc, entry, |row| row.health = Some(Health { version, healthy, at }));
            }
            Event::AllocServicesChanged { alloc, services, .. } => {
                self.change_alloc(*alloc, entry, |row| row.offers = Some(Arc::clone(services)));
            }
            Event::AllocActionRequested { .. } | Event::NodeMetaRequested { .. } => {}
            &Event::AllocUnreachable { alloc, until, .. } => {
                self.change_alloc(alloc, entry, |row| row.unreachable = Some(Unreachable { until, since: at }));
            }
            &Event::AllocDiskSettled { alloc, .. } => self.change_alloc(alloc, entry, |row| row.disk_settled = true),
            &Event::AllocReconnected { alloc, .. } => self.change_alloc(alloc, entry, |row| row.unreachable = None),
            Event::AllocsCollected { allocs, .. } => allocs.iter().for_each(|&alloc| self.collect_alloc(alloc, at)),
            Event::LogRecovered(recovery) => {
                for &alloc in &recovery.dropped {
                    self.change_alloc(alloc, entry, |row| row.state = AllocState::Ended(Outcome::Lost));
                    self.collect_alloc(alloc, at);
                }
            }

            &Event::NodeRegistered { node, registration: id, ref info, ref inventory, rewound } => {
                let rewound =
                    rewound || self.rows.registrations.get(&node).is_some_and(|it| it.indicates_rewind(epoch));
                self.rows.registrations.insert(node, Registration { id, info: Arc::clone(info), epoch, rewound, at });
                self.rows.inventories.set(node, inventory, epoch);
                self.changes.node(node, at.index);
                self.relist_node(node, at.index);
            }
            &Event::NodeSynced { node, registration, as_of, .. } => {
                self.decide_node(node, at).sync = Some(Sync { registration, as_of, at });
            }
            &Event::NodeMarkedDown { node } => self.decide_node(node, at).down = Some(at),
            &Event::NodeEligibilitySet { node, eligible, ref reason } => {
                self.decide_node(node, at).eligibility = Some(Eligibility { eligible, reason: reason.clone(), at });
            }
            Event::NodeDrainSet { node, drain } => self.decide_node(*node, at).drain = Some((drain.clone(), at)),
            &Event::NodeDrained { node, drain } => self.decide_node(node, at).drained = Some((drain, at)),
            &Event::OrdersSent { node, count, .. } => {
                self.rows.decisions.get_or_insert_with(node, Decisions::default).orders = count;
            }
            Event::NodeCollected { node } => self.collect_node(*node, at),
            Event::InventoryChanged { node, differences } => {
                self.rows.inventories.set(*node, &differences.unexplained, epoch);
            }
            Event::AllocsListed { .. } | Event::StrayEndRequested { .. } | Event::LogCompacted(_) => {}

            Event::NamespaceSet(_)
            | Event::NamespaceDeleted { .. }
            | Event::NodePoolSet(_)
            | Event::NodePoolDeleted { .. } => {
                self.rows.scopes.apply(event, at.index);
                self.changes.scopes = at.index;
            }
            Event::SchedulerConfigured(settings) => {
                self.rows.settings.insert((), (settings.clone(), at.index));
                self.changes.settings = at.index;
            }
            Event::KeyAdopted { .. } | Event::KeyRetired { .. } => self.rows.keyring.apply(event, at),
            Event::KeyRemoved { .. } | Event::PasswordResealed { .. } => self.rows.keyring.apply(event, at),
            Event::VariableResealed { metadata, items } => self.reseal_variable(metadata, items),
            Event::AclBootstrapped { .. } => self.access.apply(event, at.index),
            Event::VariableSet(variable) => self.set_variable(variable, at),
            Event::VariableDeleted { key } => self.delete_variable(key, at),
            Event::PolicySet(_) | Event::PolicyDeleted { .. } => self.access.apply(event, at.index),
            Event::TokenSet(_) | Event::TokenRevoked { .. } => self.access.apply(event, at.index),

            &Event::SchedulerElected { scheduler, ref name } => {
                self.rows.election.insert((), Election { scheduler, name: name.clone(), epoch, at });
            }

            &Event::OrphanDetected { finding: id, node, ref orphans } => {
                let finding = Finding { id, node, orphans: orphans.clone(), detected: at, resolution: None };
                self.rows.findings.insert(id, finding);
                self.indexes.open_findings.insert(id);
                self.changes.any_finding = at.index;
            }
            Event::OrphanResolved { finding, resolution, .. } => {
                if let Some(row) = self.rows.findings.get_mut(finding) {
                    row.resolution = Some(Resolution { how: resolution.clone(), at });
                    self.indexes.open_findings.remove(finding);
                    self.changes.any_finding = at.index;
                }
            }
            Event::FindingsCollected { findings } => {
                for finding in findings {
                    self.rows.findings.remove(finding);
                    self.indexes.open_findings.remove(finding);
                }
                self.changes.any_finding = at.index;
            }
        }
    }

    fn change_revision(
        &mut self,
        job: &JobKey,
        (incarnation, version): (Incarnation, Version),
        at: Stamp,
        change: impl FnOnce(&mut Revision),
    ) {
        if let Some(revision) = self.rows.jobs.get_mut(&incarnation).and_then(|job| job.revision_mut(version)) {
            change(revision);
            self.changes.jobs.touch(job, at.index);
        }
    }

    fn revise(&mut self, definition: &Arc<JobVersion>, created: Option<Index>, desire: Desire, entry: &Entry) {
        let actor = entry.record.actor.clone();
        let revision = Revision {
            definition: Arc::clone(definition),
            desire,
            submitted: entry.stamp(),
            actor,
            stable: false,
            source: None,
            released: false,
            tag: None,
        };
        self.rows.outcomes.remove(&definition.job);
        let job = self.rows.jobs.get_or_insert_with(definition.incarnation, || Job {
            created: created.unwrap_or(entry.index),
            latest: revision.clone(),
            earlier: BTreeMap::new(),
        });
        if definition.version > job.version() {
            let previous = std::mem::replace(&mut job.latest, revision);
            job.earlier.insert(previous.definition.version, previous);
        }
        self.indexes.job_changed(job);
        self.changes.stir(&definition.job, definition.incarnation, entry.index);
    }

    fn change_lineage(&mut self, job: &JobKey, incarnation: Incarnation, at: Stamp) -> &mut Lineage {
        self.note_change(job, at);
        self.rows.lineages.get_or_insert_with(incarnation, Lineage::default)
    }

    fn answer(&mut self, plan: &Arc<Plan>, at: Stamp) {
        for id in &plan.evals {
            if let Some(eval) = self.rows.evals.get_mut(id) {
                eval.answer = Some(Answer { plan: Arc::clone(plan), at });
                self.indexes.family(&eval.evaluation.job, eval.evaluation.incarnation).open_evals.remove(id);
                self.indexes.unplanned.remove(id);
                self.changes.eval(&eval.evaluation.job, at.index);
            }
        }
    }

    fn start_deployment(&mut self, state: &Arc<Deployment>, at: Stamp) {
        let rollout = Rollout { state: Arc::clone(state), started: at, modified: at, steering: Steering::default() };
        self.rows.deployments.insert(state.deployment, rollout);
        self.indexes.add_deployment(state);
        self.changes.deployment(&state.job, at.index);
    }

    fn change_deployment(&mut self, id: DeploymentId, entry: &Entry, change: impl FnOnce(&mut Rollout)) {
        let Some(rollout) = self.rows.deployments.get_mut(&id) else { return };
        change(rollout);
        rollout.modified = entry.stamp();
        self.changes.deployment(&rollout.state.job, entry.index);
        if entry.subject == Subject::Intent {
            self.changes.stirred.touch(&rollout.state.incarnation, entry.index);
        }
    }

    fn collect_deployment(&mut self, id: DeploymentId, at: Stamp) {
        if let Some(Rollout { state, .. }) = self.rows.deployments.remove(&id).as_deref() {
            self.indexes.family(&state.job, state.incarnation).deployments.remove(&state.version);
            if state.groups.values().any(|group| group.awaits_promotion()) {
                self.relist_canaries(state, at.index);
            }
            self.changes.deployment(&state.job, at.index);
            self.shrank(state.incarnation, at);
        }
    }

    /// Changes an alloc, unless it has ended or the record is on another node's subject.
    fn change_alloc(&mut self, id: AllocId, entry: &Entry, change: impl FnOnce(&mut Alloc)) {
        let open = |alloc: &Alloc| alloc.is_live() && entry.subject.node().is_none_or(|node| node == alloc.node());
        let Some(alloc) = self.rows.allocs.get_mut_if(&id, open) else { return };
        let (before, health) = (standing(alloc), alloc.health);
        let listed = catalog::entries(alloc).cloned();
        change(alloc);
        alloc.modified = entry.stamp();
        if standing(alloc) != before {
            self.indexes.move_alloc(alloc, before);
        }
        self.changes.alloc(alloc, entry.index);
        if !alloc.is_live() || alloc.health != health {
            self.changes.stirred.touch(&alloc.placement.incarnation, entry.index);
        }
        if !alloc.is_live() {
            self.changes.capacity.touch(&alloc.node(), entry.index);
        }
        self.relist(id, listed.as_ref(), entry.index);
    }

    fn decide_node(&mut self, node: NodeId, at: Stamp) -> &mut Decisions {
        self.relist_node(node, at.index);
        self.changes.node(node, at.index);
        self.rows.decisions.get_or_insert_with(node, Decisions::default)
    }

    fn collect_alloc(&mut self, id: AllocId, at: Stamp) {
        if self.alloc(id).is_some_and(|alloc| !alloc.is_live())
            && let Some(alloc) = self.rows.allocs.remove(&id)
        {
            self.indexes.remove_alloc(&alloc);
            self.changes.alloc(&alloc, at.index);
            if self.node(alloc.node()).is_none() {
                self.changes.forget_node(alloc.node(), at.index);
            }
            self.shrank(alloc.placement.incarnation, at);
        }
    }

    fn collect_eval(&mut self, id: EvalId, at: Stamp) {
        if let Some(eval) = self.rows.evals.remove(&id) {
            self.indexes.remove_eval(&eval);
            self.changes.eval(&eval.evaluation.job, at.index);
            self.shrank(eval.evaluation.incarnation, at);
        }
    }

    /// A node that registered just before this landed is collected all the same. Its heartbeat tells it to register
    /// again.
    fn collect_node(&mut self, node: NodeId, at: Stamp) {
        self.relist_node(node, at.index);
        self.rows.registrations.remove(&node);
        self.rows.decisions.remove(&node);
        self.rows.inventories.remove(node);
        self.changes.any_node = at.index;
        self.changes.forget_node(node, at.index);
    }

    /// Forgets a family once its last member has gone.
    fn shrank(&mut self, incarnation: Incarnation, at: Stamp) {
        let Some(family) = self.family(incarnation) else { return };
        let job = family.job.clone();
        let has_rows = self.incarnation(incarnation).is_some() || self.ledger(incarnation).is_some();
        if !has_rows && family.allocs.is_empty() && family.evals.is_empty() && family.deployments.is_empty() {
            self.indexes.remove_family(incarnation);
            self.changes.stirred.forget(&incarnation, at.index);
        }
        self.note_change(&job, at);
    }

    /// Keeps no mark for a name of which nothing is left.
    fn note_change(&mut self, job: &JobKey, at: Stamp) {
        if self.indexes.lives.contains_key(job) {
            self.changes.jobs.touch(job, at.index);
        } else {
            self.changes.jobs.forget(job, at.index);
        }
    }
}

impl Changes {
    fn stir(&mut self, job: &JobKey, incarnation: Incarnation, index: Index) {
        self.jobs.touch(job, index);
        self.stirred.touch(&incarnation, index);
    }

    fn eval(&mut self, job: &JobKey, index: Index) {
        self.jobs.touch(job, index);
        self.any_eval = index;
    }

    fn deployment(&mut self, job: &JobKey, index: Index) {
        self.jobs.touch(job, index);
        self.any_deployment = index;
    }

    fn alloc(&mut self, alloc: &Alloc, index: Index) {
        self.jobs.touch(&alloc.placement.job, index);
        self.nodes.touch(&alloc.node(), index);
        self.any_alloc = index;
    }

    fn node(&mut self, node: NodeId, index: Index) {
        self.nodes.touch(&node, index);
        self.capacity.touch(&node, index);
        self.any_node = index;
    }

    fn forget_node(&mut self, node: NodeId, index: Index) {
        self.nodes.forget(&node, index);
        self.capacity.forget(&node, index);
    }
}
