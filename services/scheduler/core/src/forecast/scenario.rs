//! Checks a scenario against a cluster, and turns it into the events that the real thing would give.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::forecast::{ForecastError, NodeFate, Scenario, SubmittedJob};
use orch_model::id::RegistrationId;
use orch_model::node::{Drain, NodeInfo};
use orch_model::{Event, JobKey, Name, NodeId, Subject};
use orch_state::Cluster;
use orch_state::admission::{Candidate, VersionCause, admit};
use orch_state::cluster::{Desire, Node};

use super::sandbox::Sandbox;

/// A scenario whose nodes have been found.
pub(super) struct ResolvedScenario<'s> {
    scenario: &'s Scenario,
    lost: BTreeSet<NodeId>,
    drained: BTreeSet<NodeId>,
    /// The node that the added nodes are copies of.
    model: Option<Arc<NodeInfo>>,
}

impl<'s> ResolvedScenario<'s> {
    pub fn new(cluster: &Cluster, scenario: &'s Scenario) -> Result<Self, ForecastError> {
        if !scenario.changes_nodes() && scenario.jobs.is_empty() {
            return Err(ForecastError::Empty);
        } else if scenario.added_nodes > Scenario::MAX_ADDED_NODES {
            return Err(ForecastError::TooManyNodes);
        } else if scenario.jobs.len() > Scenario::MAX_JOBS {
            return Err(ForecastError::TooManyJobs);
        }
        let directory = NodeDirectory::of(cluster);
        let find_all =
            |names: &[String]| names.iter().map(|name| Ok(directory.find(name)?.id)).collect::<Result<_, _>>();
        let model = match &scenario.added_like {
            _ if scenario.added_nodes == 0 => None,
            Some(name) => Some(directory.find(name)?),
            None => Some(commonest_node(cluster).ok_or(ForecastError::NoNodeToCopy)?),
        };
        Ok(Self {
            scenario,
            lost: find_all(&scenario.lost_nodes)?,
            drained: find_all(&scenario.drained_nodes)?,
            model: model.map(|node| Arc::clone(node.info())),
        })
    }

    pub fn added_like(&self) -> Option<Name> {
        self.model.as_ref().map(|model| model.name.clone())
    }

    pub fn job_keys(&self) -> BTreeSet<&JobKey> {
        self.scenario.jobs.iter().map(|job| &job.key).collect()
    }

    /// Appends the scenario's events, and returns about how many orders they call for.
    pub fn apply(&self, sandbox: &mut Sandbox) -> Result<u64, ForecastError> {
        let emptied = self.lost.union(&self.drained).map(|&node| sandbox.cluster.occupancy(node).live.len() as u64);
        let mut expected_orders = 2 * emptied.sum::<u64>();
        if let Some(model) = &self.model {
            for number in 1..=self.scenario.added_nodes {
                add_node(sandbox, model, number);
            }
        }
        let drain = Drain {
            ignore_system_jobs: self.scenario.drains_ignore_system_jobs,
            ..Drain::new(sandbox.now, self.scenario.drain_time)
        };
        for &node in &self.drained {
            let closed = Event::NodeEligibilitySet { node, eligible: false, reason: String::new() };
            sandbox.append(Subject::Intent, vec![Event::NodeDrainSet { node, drain: Some(drain.clone()) }, closed]);
        }
        let up = self.lost.iter().filter(|&&node| sandbox.cluster.node(node).is_some_and(|node| !node.is_down()));
        let marked_down = up.map(|&node| Event::NodeMarkedDown { node }).collect();
        sandbox.append(Subject::Plan, marked_down);
        for job in &self.scenario.jobs {
            submit(sandbox, job, &self.scenario.region)?;
            expected_orders += job.spec.groups.iter().map(|group| u64::from(group.count)).sum::<u64>();
        }
        Ok(expected_orders)
    }

    /// What has become of the lost and the drained nodes, by name.
    pub fn fates(&self, cluster: &Cluster) -> Vec<(Name, NodeFate)> {
        let fate = |node: Node| {
            let deadline = node.decisions.drain.as_ref().and_then(|(drain, _)| drain.as_ref()?.deadline);
            let is_forced = self.scenario.drain_time.is_some_and(|time| time.is_zero());
            match node.decisions.drained {
                _ if self.lost.contains(&node.id) => NodeFate::Lost,
                _ if node.drain().is_some() => NodeFate::StillDraining,
                Some((_, at)) if !is_forced && deadline.is_some_and(|due| due <= at.time) => {
                    NodeFate::DrainedAtDeadline
                }
                _ => NodeFate::Drained,
            }
        };
        let nodes = self.lost.union(&self.drained).filter_map(|&id| cluster.node(id));
        let mut fates: Vec<_> = nodes.map(|node| (node.info().name.clone(), fate(node))).collect();
        fates.sort_by(|(one, _), (other, _)| one.cmp(other));
        fates
    }
}

/// Finds nodes by what users call them.
struct NodeDirectory<'a> {
    cluster: &'a Cluster,
    by_name: BTreeMap<&'a str, Vec<Node<'a>>>,
}

impl<'a> NodeDirectory<'a> {
    fn of(cluster: &'a Cluster) -> Self {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for node in cluster.nodes(..) {
            by_name.entry(node.info().name.as_str()).or_default().push(node);
        }
        Self { cluster, by_name }
    }

    /// A name comes before the prefix of an id.
    fn find(&self, text: &str) -> Result<Node<'a>, ForecastError> {
        let matches: Vec<Node> = match (self.by_name.get(text), NodeId::with_prefix(text)) {
            (Some(named), _) => named.iter().copied().take(2).collect(),
            (None, Some(ids)) if !text.is_empty() => self.cluster.nodes(ids).take(2).collect(),
            (None, _) => Vec::new(),
        };
        match matches[..] {
            [node] => Ok(node),
            [] => Err(ForecastError::UnknownNode(text.to_owned())),
            _ => Err(ForecastError::AmbiguousNode(text.to_owned())),
        }
    }
}

/// Returns the first by name among the nodes of the commonest shape. Nodes that are down count only if all are.
fn commonest_node(cluster: &Cluster) -> Option<Node<'_>> {
    let mut by_shape = BTreeMap::<_, Vec<Node>>::new();
    for node in cluster.nodes(..) {
        let NodeInfo { datacenter, pool, class, capacity, drivers, .. } = &**node.info();
        let shape = (node.is_down(), datacenter, pool, class, capacity.cpu_mhz, capacity.memory_mb, drivers);
        by_shape.entry(shape).or_default().push(node);
    }
    let (_, alike) = by_shape.into_iter().min_by_key(|((is_down, ..), nodes)| (*is_down, Reverse(nodes.len())))?;
    alike.into_iter().min_by_key(|node| &node.info().name)
}

/// Registers and syncs a copy of `model`, whose name is also the value of each of its unique attributes.
fn add_node(sandbox: &mut Sandbox, model: &NodeInfo, number: u32) {
    let mut info = NodeInfo { name: format!("added-{number}").into(), ..model.clone() };
    for (key, value) in info.attributes.iter_mut().chain(&mut info.meta) {
        if key.starts_with("unique.") {
            *value = info.name.to_string();
        }
    }
    let node = NodeId::random(&mut sandbox.entropy);
    let registration = RegistrationId::random(&mut sandbox.entropy);
    let registered =
        Event::NodeRegistered { node, registration, info: Arc::new(info), inventory: Vec::new(), rewound: false };
    sandbox.append(Subject::Report(node), vec![registered]);
    let as_of = sandbox.cluster.changes().index;
    sandbox.append(Subject::Assign(node), vec![Event::NodeSynced { node, registration, pages: 0, as_of }]);
}

fn submit(sandbox: &mut Sandbox, job: &SubmittedJob, region: &str) -> Result<(), ForecastError> {
    let refused = |reason| ForecastError::JobRefused { job: job.key.clone(), reason };
    let level = sandbox.cluster.level();
    if job.spec.level > level {
        return Err(refused(format!("it needs format level {}, and the log is at level {level}", job.spec.level)));
    }
    let candidate = Candidate {
        job: &job.key,
        spec: Cow::Borrowed(&job.spec),
        desire: Desire::from_stop_flag(job.stop),
        cause: VersionCause::Submission { region },
    };
    let admitted = admit(&sandbox.cluster, candidate).map_err(|rejection| refused(rejection.to_string()))?;
    let events = admitted.into_events(&mut sandbox.entropy).events;
    sandbox.append(Subject::Intent, events);
    Ok(())
}
