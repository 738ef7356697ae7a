//! The latest launches of a periodic or parameterized job, and how each ended.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::alloc::Outcome;
use orch_model::job::JobVersion;
use orch_model::record::Stamp;
use orch_model::{Actor, AllocId, Entry, Event, JobKey, Timestamp};
use orch_nomad::history::{Launch, LaunchStatus};
use orch_state::Cluster;
use orch_state::cluster::{Job, JobStatus};

use super::crashes::{AllocContext, Cause};
use crate::scan::Visitor;

pub struct Launches {
    parent: JobKey,
    wanted: usize,
    children: BTreeMap<JobKey, Child>,
    /// How many launches have been seen, including those that later ones have pushed out.
    pub seen: usize,
}

struct Child {
    launch: Launch,
    definition: Arc<JobVersion>,
    live: BTreeMap<AllocId, AllocContext>,
    /// The allocs that failed or were lost and have not been replaced, each with the cause.
    failed: BTreeMap<AllocId, String>,
    /// Who stopped the child before it had finished.
    stopped_by: Option<String>,
    last_end: Option<Timestamp>,
}

impl Launches {
    pub fn new(parent: JobKey, wanted: usize) -> Self {
        Self { parent, wanted, children: BTreeMap::new(), seen: 0 }
    }

    /// Returns the launches, newest first. Those that have not finished are included however old they are, up to as
    /// many again.
    pub fn finish(mut self, cluster: &Cluster) -> Vec<Launch> {
        let unfinished =
            cluster.children(&self.parent).filter_map(|job| Some((job, status_if_unfinished(cluster, job)?)));
        let mut launches = Vec::new();
        for (job, status) in unfinished {
            match self.children.remove(job.key()) {
                Some(child) => launches.push(Launch { status, ..child.launch }),
                None if launches.len() < self.wanted => {
                    let first = job.revisions().next().unwrap_or(&job.latest);
                    launches.push(Launch { status, ..new_launch(job.key(), first.submitted, &first.actor) });
                }
                None => {}
            }
        }
        launches.extend(self.children.into_values().map(Child::finished));
        launches.sort_by(|one, other| (other.index, &other.id).cmp(&(one.index, &one.id)));
        launches
    }

    fn add(&mut self, entry: &Entry, definition: &Arc<JobVersion>) {
        let child = Child {
            launch: new_launch(&definition.job, entry.stamp(), &entry.record.actor),
            definition: Arc::clone(definition),
            live: BTreeMap::new(),
            failed: BTreeMap::new(),
            stopped_by: None,
            last_end: None,
        };
        self.children.insert(definition.job.clone(), child);
        self.seen += 1;
        let oldest = self.children.iter().min_by_key(|(_, child)| child.launch.index).map(|(key, _)| key.clone());
        if let Some(oldest) = oldest.filter(|_| self.children.len() > self.wanted) {
            self.children.remove(&oldest);
        }
    }
}

impl Visitor for Launches {
    fn visit(&mut self, entry: &Entry) {
        for event in entry.events() {
            match event {
                Event::JobRegistered { definition, created: None }
                    if definition.spec.parent().is_some_and(|id| definition.job.sibling(id) == self.parent) =>
                {
                    self.add(entry, definition);
                }
                _ => event
                    .job()
                    .and_then(|job| self.children.get_mut(job))
                    .into_iter()
                    .for_each(|child| child.apply(entry, event)),
            }
        }
    }
}

impl Child {
    fn apply(&mut self, entry: &Entry, event: &Event) {
        let (alloc, failure) = match event {
            Event::JobRegistered { .. } => return self.stopped_by = None,
            Event::JobDeregistered { .. } if !self.live.is_empty() || self.last_end.is_none() => {
                self.last_end = Some(entry.record.time);
                return self.stopped_by = Some(entry.record.actor.to_string());
            }
            Event::AllocPlaced(placement) => {
                placement.replaces.iter().for_each(|replaced| drop(self.failed.remove(&replaced.previous)));
                let context = AllocContext::new(placement, Some(Arc::clone(&self.definition)));
                return drop(self.live.insert(placement.alloc, context));
            }
            Event::AllocEnded { alloc, outcome: Outcome::Failed | Outcome::Lost, tasks, .. } => {
                let cause = self.live.get(alloc).and_then(|context| context.cause(tasks));
                let describe = |Cause { task, what, .. }| format!("task {task:?} of alloc {} {what}", alloc.short());
                (alloc, Some(cause.map_or_else(|| event.to_string(), describe)))
            }
            Event::AllocEnded { alloc, .. } => (alloc, None),
            Event::AllocLost { alloc, cause, .. } => (alloc, Some(format!("alloc {} is lost: {cause}", alloc.short()))),
            _ => return,
        };
        // Only an alloc's first end counts.
        if self.live.remove(alloc).is_some() {
            self.failed.extend(failure.map(|failure| (*alloc, failure)));
            self.last_end = Some(entry.record.time);
        }
    }

    fn finished(mut self) -> Launch {
        let (status, cause) = match (self.stopped_by, self.failed.pop_first()) {
            (Some(actor), _) => (LaunchStatus::Stopped, format!("stopped by {actor}")),
            // The child has finished only since its history was read.
            _ if !self.live.is_empty() => return Launch { status: LaunchStatus::Running, ..self.launch },
            (None, Some((_, cause))) => (LaunchStatus::Failed, cause),
            (None, None) => (LaunchStatus::Complete, String::new()),
        };
        Launch { status, cause, ended: self.last_end, ..self.launch }
    }
}

fn new_launch(child: &JobKey, at: Stamp, actor: &Actor) -> Launch {
    Launch {
        id: child.id().into(),
        index: at.index,
        launched: at.time,
        actor: actor.to_string(),
        status: LaunchStatus::Pending,
        ended: None,
        cause: String::new(),
    }
}

fn status_if_unfinished(cluster: &Cluster, job: &Job) -> Option<LaunchStatus> {
    let is_running = cluster.job_status(job) == JobStatus::Running;
    (!job.is_stopped() && cluster.outcome(job).is_none()).then_some(if is_running {
        LaunchStatus::Running
    } else {
        LaunchStatus::Pending
    })
}
