//! How each event changes the cluster.
//!
//! Compaction keeps only the last event of each kind on each entity, and folding just those must give the same rows. So
//! an event sets fields and never accumulates into them, and it changes only the entity that it is about. Anything that
//! is computed from several entities, such as what a node's allocs use, belongs in the derived `Indexes`.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::alloc::Outcome;
use orch_model::deployment::Deployment;
use orch_model::eval::Plan;
use orch_model::job::JobVersion;
use orch_model::record::Stamp;
use orch_model::{AllocId, Entry, EvalId, Event, Incarnation, Index, JobKey, NodeId, Subject, Version};

use super::indexes::counted_state;
use super::launches::token_key;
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
            launch_histories,
            dispatch_tokens,
            outcomes,
            evals,
            allocs,
            registrations,
            decisions,
            findings,
            variables,
            keyring,
            deployments,
            rebalances,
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
            ("cluster.lineages", launch_histories),
            ("cluster.dispatch_tokens", dispatch_tokens),
            ("cluster.outcomes", outcomes),
            ("cluster.evals", evals),
            ("cluster.allocs", allocs),
            ("cluster.registrations", registrations),
            ("cluster.decisions", decisions),
            ("cluster.findings", findings),
            ("cluster.variables", variables),
            ("cluster.deployments", deployments),
            ("cluster.rebalances", rebalances),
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
        self.indexes = Indexes::build(&self.rows);
        self.mark_all_changed(cursor);
    }
}

impl Cluster {
    /// Counts everything as changed at `cursor`. Two clusters with equal rows then have equal [`Changes`] too, however
    /// each came by its rows.
    pub fn mark_all_changed(&mut self, cursor: Index) {
        self.changes = Changes::starting_at(cursor, self.changes.rebuilds);
        for (&incarnation, family) in &self.indexes.families {
            self.changes.touch_job_for_planning(&family.job, incarnation, cursor);
        }
        for (&node, _) in self.rows.registrations.iter() {
            self.changes.touch_node(node, cursor);
        }
        for service in self.indexes.catalog.keys() {
            self.changes.services.touch(service, cursor);
        }
        for (key, _) in self.rows.variables.iter() {
            self.changes.variables.touch(key, cursor);
        }
    }

    #[expect(
        clippy::too_many_lines,
        reason = "there is one arm for each event, so that a new event cannot be forgotten"
    )]
    fn apply_event(&mut self, event: &Event, entry: &Entry) {
        let at = entry.stamp();
        let epoch = entry.record.epoch;
        match event {
            Event::FormatRaised { level } => self.rows.level.insert((), *level),
            Event::JobRegistered { definition, created } => self.add_version(definition, *created, Desire::Run, entry),
            &Event::JobDeregistered { ref definition, created, purge, skip_shutdown_delay } => {
                self.add_version(definition, created, Desire::Stop { purge, skip_shutdown_delay }, entry);
            }
            Event::JobVersionsCollected { job, incarnation, versions } => {
                if let Some(row) = self.rows.jobs.get_mut(incarnation) {
                    for version in versions {
                        row.earlier.remove(version);
                    }
                    self.changes.jobs.touch(job, at.index);
                }
            }
            Event::JobCollected { incarnation, .. } => self.collect_job(*incarnation, at),
            &Event::JobStabilitySet { ref job, incarnation, version, stable } => {
                self.change_revision(job, incarnation, version, at, |revision| revision.stable = stable);
            }
            &Event::JobSourceKept { ref job, incarnation, version, ref source } => {
                self.change_revision(job, incarnation, version, at, |revision| revision.source = Some(source.clone()));
            }
            &Event::JobVersionTagged { ref job, incarnation, version, ref tag } => {
                self.change_revision(job, incarnation, version, at, |revision| revision.tag = Some((tag.clone(), at)));
            }
            &Event::JobVersionUntagged { ref job, incarnation, version, .. } => {
                self.change_revision(job, incarnation, version, at, |revision| revision.tag = None);
            }
            Event::ScalingNoted { job, incarnation, slot, note } => {
                self.rows.scalings.get_or_insert_with(*incarnation, BTreeMap::new).insert(*slot, (note.clone(), at));
                // A base omits the versions that were collected. So when a base is folded, a note can arrive before the
                // job has a row, and there is then no job to mark as changed.
                if self.incarnation(*incarnation).is_some() {
                    self.changes.jobs.touch(job, at.index);
                }
            }
            Event::SlotReached { job, incarnation, slot, fate } => {
                self.launch_history_mut(job, *incarnation, at).last_slot = Some((*slot, fate.clone()));
            }
            Event::ChildrenCounted { job, incarnation, collected } => {
                self.launch_history_mut(job, *incarnation, at).collected_children = *collected;
            }
            &Event::DispatchTokenUsed { incarnation, number, ref token, ref child, .. } => {
                let used = UsedToken { number, token: token.clone(), child: child.clone(), at };
                self.rows.dispatch_tokens.insert(token_key(incarnation, number), used);
            }
            &Event::OutcomeRemembered { ref job, outcome, ended } => {
                self.rows.outcomes.insert(job.clone(), RememberedOutcome { outcome, ended, at });
                self.note_job_change(job, at);
            }
            Event::OutcomeForgotten { job } => {
                self.rows.outcomes.remove(job);
                self.note_job_change(job, at);
            }
            &Event::DependenciesMet { ref job, incarnation, version } => {
                self.change_revision(job, incarnation, version, at, |revision| revision.released = true);
            }
            Event::LedgerCarried { job, incarnation, ledger } => {
                self.rows.ledgers.insert(*incarnation, LedgerRow { job: job.clone(), ledger: Arc::clone(ledger) });
                self.indexes.family(job, *incarnation);
                self.changes.jobs.touch(job, at.index);
            }

            Event::EvalCreated(evaluation) => {
                let eval = Eval { evaluation: evaluation.clone(), created: at, answer: None };
                self.indexes.add_eval(&eval);
                self.rows.evals.insert(eval.id(), eval);
                self.changes.touch_eval(&evaluation.job, at.index);
                if entry.subject == Subject::Intent {
                    self.changes.touch_job_for_planning(&evaluation.job, evaluation.incarnation, at.index);
                }
            }
            Event::PlanCommitted(plan) => self.complete_evals(plan, at),
            Event::EvalsCollected { evals, .. } => {
                for &eval in evals {
                    self.collect_eval(eval, at);
                }
            }

            Event::DeploymentStarted(state) => self.start_deployment(state, at),
            Event::DeploymentProgressed(state) | Event::DeploymentEnded(state) => {
                if self.changes_unpromoted_groups(state) {
                    self.touch_canary_services(state, at.index);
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
                for &deployment in deployments {
                    self.collect_deployment(deployment, at);
                }
            }

            Event::RebalanceRequested(request) => {
                let row = RebalanceRow { request: Arc::clone(request), requested: at, last_end: None };
                self.rows.rebalances.insert(request.incarnation, row);
                self.note_job_change(&request.job, at);
            }
            &Event::RebalanceEnded { ref job, incarnation, request, outcome, moved } => {
                if let Some(row) = self.rows.rebalances.get_mut(&incarnation) {
                    row.last_end = Some(RebalanceEnd { request, outcome, moved });
                    self.note_job_change(job, at);
                }
            }

            Event::AllocPlaced(placement) => {
                if self.alloc(placement.alloc).is_none() {
                    let alloc = Alloc::new(placement.clone(), at);
                    self.indexes.add_alloc(&alloc);
                    self.changes.touch_alloc(&alloc, at.index);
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
                    row.state = AllocState::Live(phase);
                    row.tasks = tasks.clone();
                });
            }
            &Event::AllocEnded { alloc, outcome, ref tasks, .. } => self.change_alloc(alloc, entry, |row| {
                row.state = AllocState::Ended(outcome);
                row.tasks = tasks.clone();
            }),
            &Event::AllocHealthJudged { alloc, version, healthy, .. } => {
                self.change_alloc(alloc, entry, |row| row.health = Some(Health { version, healthy, at }));
            }
            Event::AllocServicesChanged { alloc, services, .. } => {
                self.change_alloc(*alloc, entry, |row| row.offers = Some(Arc::clone(services)));
            }
            &Event::AllocUnreachable { alloc, until, .. } => {
                self.change_alloc(alloc, entry, |row| row.unreachable = Some(Unreachable { until, since: at }));
            }
            &Event::AllocDiskSettled { alloc, .. } => self.change_alloc(alloc, entry, |row| row.disk_settled = true),
            &Event::AllocReconnected { alloc, .. } => self.change_alloc(alloc, entry, |row| row.unreachable = None),
            Event::AllocsCollected { allocs, .. } => {
                for &alloc in allocs {
                    self.collect_alloc(alloc, at);
                }
            }
            Event::LogRecovered(recovery) => {
                for &alloc in &recovery.dropped {
                    self.change_alloc(alloc, entry, |row| row.state = AllocState::Ended(Outcome::Lost));
                    self.collect_alloc(alloc, at);
                }
            }

            &Event::NodeRegistered { node, registration: id, ref info, ref inventory, rewound } => {
                let rewound = rewound
                    || self.rows.registrations.get(&node).is_some_and(|earlier| earlier.indicates_rewind(epoch));
                self.rows.registrations.insert(node, Registration { id, info: Arc::clone(info), epoch, rewound, at });
                self.rows.inventories.set(node, inventory, epoch);
                self.changes.touch_node(node, at.index);
                self.touch_services_on(node, at.index);
            }
            &Event::NodeSynced { node, registration, as_of, .. } => {
                self.decisions_mut(node, at).sync = Some(NodeSync { registration, as_of, at });
            }
            &Event::NodeMarkedDown { node } => self.decisions_mut(node, at).down = Some(at),
            &Event::NodeEligibilitySet { node, eligible, ref reason } => {
                self.decisions_mut(node, at).eligibility = Some(Eligibility { eligible, reason: reason.clone(), at });
            }
            Event::NodeDrainSet { node, drain } => self.decisions_mut(*node, at).drain = Some((drain.clone(), at)),
            &Event::NodeDrained { node, drain } => self.decisions_mut(node, at).drained = Some((drain, at)),
            &Event::OrdersSent { node, count, .. } => {
                self.rows.decisions.get_or_insert_with(node, NodeDecisions::default).orders = count;
            }
            Event::NodeCollected { node } => self.collect_node(*node, at),
            Event::InventoryChanged { node, differences } => {
                self.rows.inventories.set(*node, &differences.unexplained, epoch);
            }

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

            // These events change no row. They are for nodes, for the archive, or only for the history.
            Event::AllocActionRequested { .. } | Event::NodeMetaRequested { .. } | Event::StrayEndRequested { .. } => {}
            Event::Audited { .. } => {}
            Event::AllocsListed { .. } | Event::LogCompacted(_) => {}
        }
    }

    fn change_revision(
        &mut self,
        job: &JobKey,
        incarnation: Incarnation,
        version: Version,
        at: Stamp,
        change: impl FnOnce(&mut Revision),
    ) {
        if let Some(revision) = self.rows.jobs.get_mut(&incarnation).and_then(|job| job.revision_mut(version)) {
            change(revision);
            self.changes.jobs.touch(job, at.index);
        }
    }

    fn add_version(&mut self, definition: &Arc<JobVersion>, created: Option<Index>, desire: Desire, entry: &Entry) {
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
        // The job exists again, so dependencies must stop using the remembered outcome of the collected job that had
        // this key.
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
        self.changes.touch_job_for_planning(&definition.job, definition.incarnation, entry.index);
    }

    fn collect_job(&mut self, incarnation: Incarnation, at: Stamp) {
        self.rows.ledgers.remove(&incarnation);
        self.rows.scalings.remove(&incarnation);
        self.rows.rebalances.remove(&incarnation);
        self.rows.launch_histories.remove(&incarnation);
        let tokens: Vec<u64> = self.used_dispatch_tokens(incarnation).map(|used| used.number).collect();
        for number in tokens {
            self.rows.dispatch_tokens.remove(&token_key(incarnation, number));
        }
        if let Some(job) = self.rows.jobs.remove(&incarnation) {
            self.indexes.release_name(&job);
        }
        self.note_removal(incarnation, at);
    }

    fn launch_history_mut(&mut self, job: &JobKey, incarnation: Incarnation, at: Stamp) -> &mut LaunchHistory {
        self.note_job_change(job, at);
        self.rows.launch_histories.get_or_insert_with(incarnation, LaunchHistory::default)
    }

    fn complete_evals(&mut self, plan: &Arc<Plan>, at: Stamp) {
        for id in &plan.evals {
            if let Some(eval) = self.rows.evals.get_mut(id) {
                eval.answer = Some(EvalResult { plan: Arc::clone(plan), at });
                self.indexes.family(&eval.evaluation.job, eval.evaluation.incarnation).open_evals.remove(id);
                self.indexes.unplanned.remove(id);
                self.changes.touch_eval(&eval.evaluation.job, at.index);
            }
        }
    }

    fn start_deployment(&mut self, state: &Arc<Deployment>, at: Stamp) {
        let row = DeploymentRow {
            state: Arc::clone(state),
            started: at,
            modified: at,
            steering: OperatorRequests::default(),
        };
        self.rows.deployments.insert(state.deployment, row);
        self.indexes.add_deployment(state);
        self.changes.touch_deployment(&state.job, at.index);
    }

    fn change_deployment(&mut self, id: DeploymentId, entry: &Entry, change: impl FnOnce(&mut DeploymentRow)) {
        let Some(row) = self.rows.deployments.get_mut(&id) else { return };
        change(row);
        row.modified = entry.stamp();
        self.changes.touch_deployment(&row.state.job, entry.index);
        if entry.subject == Subject::Intent {
            self.changes.needs_plan.touch(&row.state.incarnation, entry.index);
        }
    }

    fn collect_deployment(&mut self, id: DeploymentId, at: Stamp) {
        if let Some(DeploymentRow { state, .. }) = self.rows.deployments.remove(&id).as_deref() {
            self.indexes.family(&state.job, state.incarnation).deployments.remove(&state.version);
            if state.groups.values().any(|group| group.awaits_promotion()) {
                self.touch_canary_services(state, at.index);
            }
            self.changes.touch_deployment(&state.job, at.index);
            self.note_removal(state.incarnation, at);
        }
    }

    /// Changes an alloc's row. It does nothing if the alloc has ended, or if the record is on the subject of a node
    /// other than the alloc's own.
    fn change_alloc(&mut self, id: AllocId, entry: &Entry, change: impl FnOnce(&mut Alloc)) {
        let may_change =
            |alloc: &Alloc| alloc.is_live() && entry.subject.node().is_none_or(|node| node == alloc.node());
        let Some(alloc) = self.rows.allocs.get_mut_if(&id, may_change) else { return };
        let state_before = counted_state(alloc);
        let health_before = alloc.health;
        let services_before = catalog::entries(alloc).cloned();
        change(alloc);
        alloc.modified = entry.stamp();
        if counted_state(alloc) != state_before {
            self.indexes.update_alloc_state(alloc, state_before);
        }
        self.changes.touch_alloc(alloc, entry.index);
        if !alloc.is_live() || alloc.health != health_before {
            self.changes.needs_plan.touch(&alloc.placement.incarnation, entry.index);
        }
        if !alloc.is_live() {
            self.changes.capacity.touch(&alloc.node(), entry.index);
        }
        self.update_catalog(id, services_before.as_ref(), entry.index);
    }

    /// Returns a node's row of decisions, creating it if needed, and marks the node and its services as changed.
    fn decisions_mut(&mut self, node: NodeId, at: Stamp) -> &mut NodeDecisions {
        self.touch_services_on(node, at.index);
        self.changes.touch_node(node, at.index);
        self.rows.decisions.get_or_insert_with(node, NodeDecisions::default)
    }

    fn collect_alloc(&mut self, id: AllocId, at: Stamp) {
        if self.alloc(id).is_some_and(|alloc| !alloc.is_live())
            && let Some(alloc) = self.rows.allocs.remove(&id)
        {
            self.indexes.remove_alloc(&alloc);
            self.changes.touch_alloc(&alloc, at.index);
            if self.node(alloc.node()).is_none() {
                self.changes.forget_node(alloc.node(), at.index);
            }
            self.note_removal(alloc.placement.incarnation, at);
        }
    }

    fn collect_eval(&mut self, id: EvalId, at: Stamp) {
        if let Some(eval) = self.rows.evals.remove(&id) {
            self.indexes.remove_eval(&eval);
            self.changes.touch_eval(&eval.evaluation.job, at.index);
            self.note_removal(eval.evaluation.incarnation, at);
        }
    }

    /// Removes a node's rows, even if the node registered again just before the tombstone was appended. That is safe,
    /// because the reply to its next heartbeat tells it to register once more.
    fn collect_node(&mut self, node: NodeId, at: Stamp) {
        self.touch_services_on(node, at.index);
        self.rows.registrations.remove(&node);
        self.rows.decisions.remove(&node);
        self.rows.inventories.remove(node);
        self.changes.any_node = at.index;
        self.changes.forget_node(node, at.index);
    }

    /// Records that one of an incarnation's rows (its job, or an alloc, eval or deployment) was removed. If that was
    /// the last, the incarnation's [`Family`] is removed from the indexes too.
    fn note_removal(&mut self, incarnation: Incarnation, at: Stamp) {
        let Some(family) = self.family(incarnation) else { return };
        let job = family.job.clone();
        let has_rows = self.incarnation(incarnation).is_some() || self.ledger(incarnation).is_some();
        if !has_rows && family.allocs.is_empty() && family.evals.is_empty() && family.deployments.is_empty() {
            self.indexes.remove_family(incarnation);
            self.changes.needs_plan.forget(&incarnation, at.index);
        }
        self.note_job_change(&job, at);
    }

    /// Records a change to a job. If nothing of the job is left, its key is dropped from the tracker instead.
    fn note_job_change(&mut self, job: &JobKey, at: Stamp) {
        if self.indexes.incarnations.contains_key(job) {
            self.changes.jobs.touch(job, at.index);
        } else {
            self.changes.jobs.forget(job, at.index);
        }
    }
}
