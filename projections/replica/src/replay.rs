//! Replays history one record at a time, and describes how each record changed the jobs, allocs, evals and nodes.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::{Actor, AllocId, Entry, EvalId, Event, Incarnation, Index, JobKey, NodeId, Timestamp};
use orch_state::cluster::{AllocState, Desire, NodeStatus};
use orch_state::{Cluster, Projection, View, mentions};
use serde::{Deserialize, Serialize};

use crate::History;
use crate::history::{HistoryError, Moment};

/// A page ends once it has read this many records, or holds this many events and changes.
const PAGE_RECORDS: u64 = 20_000;
const PAGE_ITEMS: usize = 2_000;

/// One record, and the changes that it made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Step {
    pub index: Index,
    pub time: Timestamp,
    pub actor: Actor,
    /// One sentence for each event.
    pub events: Vec<String>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Change {
    pub kind: String,
    #[serde(rename = "ID")]
    pub id: String,
    /// The fields that differ. Each side is `None` if the object did not exist then.
    pub before: Option<Fields>,
    pub after: Option<Fields>,
}

pub type Fields = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    pub steps: Vec<Step>,
    /// Where the next page starts, or `None` if this is the last page.
    pub next: Option<Index>,
    /// The last index of the whole replay.
    pub to: Index,
}

/// The filter of a replay. The default shows everything.
#[derive(Debug, Clone, Default)]
pub struct Focus {
    pub namespace: Option<String>,
    /// If a job is given, events that concern no job are left out too.
    pub job: Option<String>,
}

impl Focus {
    fn matches(&self, job: Option<&JobKey>) -> bool {
        let wanted = |job: &JobKey| {
            self.namespace.as_ref().is_none_or(|namespace| namespace == job.namespace())
                && self.job.as_ref().is_none_or(|id| id == job.id())
        };
        job.map_or(self.job.is_none(), wanted)
    }
}

impl History {
    /// Returns the next page of steps after `moment`, up to `to` at most, and the moment at the end of that page.
    pub async fn replay(&self, mut moment: Moment, to: Index, focus: &Focus) -> Result<(Page, Moment), HistoryError> {
        let mut entries = self.read(moment.index(), to.min(Index(moment.index().0.saturating_add(PAGE_RECORDS))));
        let mut steps = Vec::new();
        let mut items = 0;
        while items < PAGE_ITEMS
            && let Some(delivery) = entries.next().await?
        {
            let focus = focus.clone();
            let play = move || {
                for entry in &delivery.entries {
                    moment.time = Some(entry.record.time);
                    if let Some(step) = step(&mut moment.view, entry, &focus) {
                        items += step.events.len() + step.changes.len();
                        steps.push(step);
                    }
                    if items >= PAGE_ITEMS {
                        return (moment, steps, items);
                    }
                }
                moment.view.cursor = delivery.cursor;
                (moment, steps, items)
            };
            (moment, steps, items) = self.archive().work(play).await;
        }
        Ok((Page { steps, next: (moment.index() < to).then(|| moment.index().next()), to }, moment))
    }
}

/// Folds `entry` into `view`. Returns `None` if `focus` filters out all of its events.
pub fn step(view: &mut View, entry: &Entry, focus: &Focus) -> Option<Step> {
    let events: Vec<_> = entry.events().filter(|event| focus.matches(event.job())).collect();
    let objects: BTreeSet<_> = events.iter().flat_map(|event| touched(&view.cluster, entry, event, focus)).collect();
    let before: Vec<_> = objects.iter().map(|object| object.fields(&view.cluster)).collect();
    view.apply(entry);
    let changes = objects.iter().zip(before).filter_map(|(object, before)| object.change(before, &view.cluster));
    (!events.is_empty()).then(|| Step {
        index: entry.index,
        time: entry.record.time,
        actor: entry.record.actor.clone(),
        events: events.iter().map(ToString::to_string).collect(),
        changes: changes.collect(),
    })
}

/// An object whose changes a replay shows.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Object {
    Job(JobKey, Incarnation),
    Eval(EvalId),
    Alloc(AllocId),
    Node(NodeId),
}

/// Every object that the event can change.
fn touched(cluster: &Cluster, entry: &Entry, event: &Event, focus: &Focus) -> Vec<Object> {
    let mut objects = Vec::new();
    if let Some(job) = event.job() {
        objects.extend(cluster.incarnations(job).map(|incarnation| Object::Job(job.clone(), incarnation)));
        objects.extend(mentions::allocs(event).map(Object::Alloc));
        objects.extend(mentions::evals(event).iter().copied().map(Object::Eval));
    }
    if let Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } = event {
        objects.push(Object::Job(definition.job.clone(), definition.incarnation));
    }
    objects.extend(mentions::node(entry, event).filter(|_| focus.matches(None)).map(Object::Node));
    objects
}

impl Object {
    fn change(&self, mut before: Option<Fields>, cluster: &Cluster) -> Option<Change> {
        let mut after = self.fields(cluster);
        if before == after {
            return None;
        }
        if let (Some(before), Some(after)) = (&mut before, &mut after) {
            // Removes the fields that are equal from both sides.
            before.retain(|name, value| after.get(name) != Some(value) || after.remove(name).is_none());
        }
        let (kind, id) = match self {
            Self::Job(job, _) => ("job", job.to_string()),
            Self::Eval(id) => ("eval", id.to_string()),
            Self::Alloc(id) => ("alloc", id.to_string()),
            Self::Node(id) => ("node", id.to_string()),
        };
        Some(Change { kind: kind.to_owned(), id, before, after })
    }

    fn fields(&self, cluster: &Cluster) -> Option<Fields> {
        let fields = match *self {
            Self::Job(_, incarnation) => job_fields(cluster, incarnation)?,
            Self::Alloc(id) => alloc_fields(cluster, id)?,
            Self::Eval(id) => {
                let eval = cluster.eval(id)?;
                let status = if eval.answer.is_some() { "answered" } else { "open" };
                vec![field("job", &eval.evaluation.job), field("status", status)]
            }
            Self::Node(id) => {
                let node = cluster.node(id)?;
                let status = match node.status() {
                    NodeStatus::Initializing => "initializing",
                    NodeStatus::Ready => "ready",
                    NodeStatus::Down { .. } => "down",
                };
                let name = field("name", &node.info().name);
                let allocs = field("allocs", node.occupancy.live.len());
                vec![name, field("status", status), field("eligible", node.is_eligible()), allocs]
            }
        };
        Some(fields.into_iter().collect())
    }
}

/// The job's status is left out, because a replay also shows the state between a plan's record and the records of its
/// orders. A job that is starting would show as dead there.
fn job_fields(cluster: &Cluster, incarnation: Incarnation) -> Option<Vec<(String, String)>> {
    let job = cluster.incarnation(incarnation)?;
    let desired = match job.latest.desire {
        Desire::Run => "run",
        Desire::Stop { purge: false, .. } => "stop",
        Desire::Stop { purge: true, .. } => "purge",
    };
    let mut fields = vec![field("version", job.version()), field("desired", desired)];
    fields.extend(job.spec().groups.iter().map(|group| field(format!("{}.count", group.name), group.count)));
    Some(fields)
}

fn alloc_fields(cluster: &Cluster, id: AllocId) -> Option<Vec<(String, String)>> {
    let alloc = cluster.alloc(id)?;
    let status = match alloc.state {
        AllocState::Live(phase) => variant_name(phase),
        AllocState::Ended(outcome) => variant_name(outcome),
        AllocState::Lost(_) => "lost".to_owned(),
    };
    Some(vec![
        field("name", alloc.placement.name()),
        field("node", alloc.node().short()),
        field("version", alloc.version()),
        field("desired", if alloc.stop.is_some() { "stop" } else { "run" }),
        field("status", status),
        field("restarts", alloc.tasks.iter().map(|task| u64::from(task.restarts)).sum::<u64>()),
    ])
}

fn field(name: impl Into<String>, value: impl ToString) -> (String, String) {
    (name.into(), value.to_string())
}

/// The lower-case name of a variant that has no fields.
fn variant_name(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
