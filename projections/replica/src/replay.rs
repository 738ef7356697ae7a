//! Plays history one record at a time, and says how each changed the jobs, allocs, evals and nodes.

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

/// One record, and what it did.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Step {
    pub index: Index,
    pub time: Timestamp,
    pub actor: Actor,
    /// A sentence each.
    pub events: Vec<String>,
    pub changes: Vec<Change>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Change {
    pub kind: String,
    #[serde(rename = "ID")]
    pub id: String,
    /// The fields that differ. `None` where the thing was not there.
    pub before: Option<Fields>,
    pub after: Option<Fields>,
}

pub type Fields = BTreeMap<String, String>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    pub steps: Vec<Step>,
    /// Where the next page starts. `None` at the end of the span.
    pub next: Option<Index>,
    /// Where the span ends.
    pub to: Index,
}

/// What a replay shows. The default is everything.
#[derive(Debug, Clone, Default)]
pub struct Focus {
    pub namespace: Option<String>,
    /// With a job, what is about no job is left out.
    pub job: Option<String>,
}

impl Focus {
    fn holds(&self, job: Option<&JobKey>) -> bool {
        let wanted = |job: &JobKey| {
            self.namespace.as_ref().is_none_or(|it| it == job.namespace())
                && self.job.as_ref().is_none_or(|it| it == job.id())
        };
        job.map_or(self.job.is_none(), wanted)
    }
}

impl History {
    /// The next steps after `moment`, up to `to` at most, and the moment that they lead to.
    pub async fn replay(&self, mut moment: Moment, to: Index, focus: &Focus) -> Result<(Page, Moment), HistoryError> {
        let mut entries = self.read(moment.index(), to.min(Index(moment.index().0.saturating_add(PAGE_RECORDS))));
        let (mut steps, mut items) = (Vec::new(), 0);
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

/// Folds `entry` into `view`. `None` when nothing of it is in focus.
pub fn step(view: &mut View, entry: &Entry, focus: &Focus) -> Option<Step> {
    let events: Vec<_> = entry.events().filter(|event| focus.holds(event.job())).collect();
    let things: BTreeSet<_> = events.iter().flat_map(|event| touched(&view.cluster, entry, event, focus)).collect();
    let before: Vec<_> = things.iter().map(|thing| thing.fields(&view.cluster)).collect();
    view.apply(entry);
    let changes = things.iter().zip(before).filter_map(|(thing, before)| thing.change(before, &view.cluster));
    (!events.is_empty()).then(|| Step {
        index: entry.index,
        time: entry.record.time,
        actor: entry.record.actor.clone(),
        events: events.iter().map(ToString::to_string).collect(),
        changes: changes.collect(),
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Thing {
    Job(JobKey, Incarnation),
    Eval(EvalId),
    Alloc(AllocId),
    Node(NodeId),
}

/// All that the event can change.
fn touched(cluster: &Cluster, entry: &Entry, event: &Event, focus: &Focus) -> Vec<Thing> {
    let mut things = Vec::new();
    if let Some(job) = event.job() {
        things.extend(cluster.lives(job).map(|life| Thing::Job(job.clone(), life)));
        things.extend(mentions::allocs(event).map(Thing::Alloc));
        things.extend(mentions::evals(event).iter().copied().map(Thing::Eval));
    }
    if let Event::JobRegistered { definition, .. } | Event::JobDeregistered { definition, .. } = event {
        things.push(Thing::Job(definition.job.clone(), definition.incarnation));
    }
    things.extend(mentions::node(entry, event).filter(|_| focus.holds(None)).map(Thing::Node));
    things
}

impl Thing {
    fn change(&self, mut before: Option<Fields>, cluster: &Cluster) -> Option<Change> {
        let mut after = self.fields(cluster);
        if before == after {
            return None;
        }
        if let (Some(before), Some(after)) = (&mut before, &mut after) {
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
                let (name, allocs) = (field("name", &node.info().name), field("allocs", node.occupancy.live.len()));
                vec![name, field("status", status), field("eligible", node.is_eligible()), allocs]
            }
        };
        Some(fields.into_iter().collect())
    }
}

/// Its status is left out: between a plan and its orders, a job that is starting would read as dead.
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
        AllocState::Live(phase) => word(phase),
        AllocState::Ended(outcome) => word(outcome),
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

/// The name of a variant that has no fields.
fn word(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}
