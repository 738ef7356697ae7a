//! Finding things by the start of their IDs, or by a part of their names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use axum::response::Response;
use orch_model::acl::{PoolCapability, VariableCapability};
use orch_model::id::ScalingId;
use orch_model::job::{JobSpec, Workload};
use orch_model::variable::VariableKey;
use orch_model::{AllocId, DeploymentId, EvalId, JobKey, Name, NodeId};
use orch_state::Cluster;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

use crate::access::Need;
use crate::error::{Error, Result};
use crate::http::{JobsUnder, Json, Namespaces, Params, Read};
use crate::nomad::QueryMeta;
use crate::nomad::scaling::PolicyView;
use crate::nomad::scope::ScopeView;
use crate::wakeups::Watch;

/// The most matches of one kind.
const BY_PREFIX: usize = 20;
const BY_NAME: usize = 100;

/// orch has nothing of the last three kinds, and Nomad's clients ask for them.
#[derive(Clone, Copy, PartialEq, Eq, EnumIter, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Context {
    Jobs,
    Allocs,
    Evals,
    Deployment,
    Nodes,
    NodePools,
    Namespaces,
    ScalingPolicy,
    Vars,
    Plugins,
    Volumes,
    HostVolumes,
}

impl Context {
    fn has_uuids(self) -> bool {
        matches!(self, Self::Allocs | Self::Evals | Self::Deployment | Self::Nodes)
    }

    fn has_no_names(self) -> bool {
        matches!(self, Self::Evals | Self::Deployment | Self::ScalingPolicy | Self::Volumes | Self::HostVolumes)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Query {
    #[serde(alias = "Prefix")]
    text: Option<String>,
    context: Option<String>,
    namespace: Option<String>,
}

impl Query {
    /// As in Nomad, the query's wins over the body's.
    fn namespaces(&self, params: &Params) -> Namespaces {
        match self.namespace.as_deref().filter(|named| !named.is_empty() && params.text("namespace").is_none()) {
            Some(named) => Namespaces { only: (named != "*").then(|| named.to_owned()), ..params.namespaces() },
            None => params.namespaces(),
        }
    }

    fn contexts(&self) -> Result<Vec<Context>> {
        let expected = "all, jobs, allocs, evals, deployment, nodes, node_pools, namespaces, scaling_policy or vars";
        match self.context.as_deref().unwrap_or_default() {
            "all" => Ok(Context::iter().collect()),
            one => one.parse().map(|one| vec![one]).map_err(|_| Error::Invalid { name: "Context", expected }),
        }
    }
}

/// As in Nomad, a kind with no match is left out, null or an empty list, depending on the kind and the search.
#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Found {
    matches: BTreeMap<&'static str, Option<Vec<Value>>>,
    truncations: BTreeMap<&'static str, bool>,
    #[serde(flatten)]
    meta: Option<QueryMeta>,
}

pub async fn by_prefix(read: Read, Json(query): Json<Query>) -> Result<Response> {
    let (contexts, namespaces) = (query.contexts()?, query.namespaces(&read.params));
    let prefix = query.text.as_deref().unwrap_or_default();
    let is_possible =
        |context: &&Context| contexts.len() == 1 || !context.has_uuids() || AllocId::with_prefix(prefix).is_some();
    let looking = read.look(&Watch::Log, |cluster| {
        let (search, mut found) = (Search { cluster, namespaces: &namespaces }, Found::default());
        for &context in contexts.iter().filter(is_possible) {
            let mut ids: Vec<_> = search.ids(context, prefix).take(BY_PREFIX + 1).map(Value::from).collect();
            found.truncations.insert(context.into(), ids.len() > BY_PREFIX);
            ids.truncate(BY_PREFIX);
            found.matches.insert(context.into(), Some(ids).filter(|ids| !ids.is_empty()));
        }
        found
    });
    let (index, found) = looking.await?;
    Ok(read.found(index, Ok(Found { meta: Some(QueryMeta::of_read(index)), ..found })))
}

/// What has no name is found by the start of its ID.
pub async fn by_name(read: Read, Json(query): Json<Query>) -> Result<Response> {
    let (contexts, namespaces) = (query.contexts()?, query.namespaces(&read.params));
    let text = query.text.filter(|text| text.chars().nth(1).is_some()).map(|text| text.to_lowercase());
    let text = text.ok_or(Error::Invalid { name: "Text", expected: "at least 2 characters" })?;
    let mut best = Best { text: &text, by_kind: contexts.iter().map(|&it| (it.into(), BTreeSet::new())).collect() };
    let looking = read.look(&Watch::Log, |cluster| {
        contexts.iter().for_each(|&context| Search { cluster, namespaces: &namespaces }.names(context, &mut best));
    });
    let (index, ()) = looking.await?;
    if contexts.contains(&Context::Jobs) {
        read.sweep(JobsUnder(None), |_, jobs| {
            let shown = jobs.iter().filter(|job| namespaces.hold(job.key()));
            shown.for_each(|job| names_in_job(job.key(), job.spec(), &mut best));
        })
        .await;
    }
    if contexts.contains(&Context::Allocs) {
        read.sweep(AllocId::from_u128(0)..=AllocId::from_u128(u128::MAX), |_, allocs| {
            for it in allocs.iter().map(|alloc| &alloc.placement).filter(|it| namespaces.hold(&it.job)) {
                best.offer("allocs", &it.name(), &[it.job.namespace(), &it.alloc.to_string()]);
            }
        })
        .await;
    }
    let mut found = Found { meta: Some(QueryMeta::of_read(index)), ..Found::default() };
    for (kind, kept) in best.by_kind {
        let (context, is_cut) = (kind.parse::<Context>().ok(), kept.len() > BY_NAME);
        if context.is_some() || is_cut {
            found.truncations.insert(kind, is_cut);
        }
        if !kept.is_empty() || context.is_some_and(Context::has_no_names) {
            let shown = kept.into_iter().take(BY_NAME).map(|it| json!({"ID": it.name, "Scope": it.scope}));
            found.matches.insert(kind, Some(shown.collect()));
        }
    }
    Ok(read.found(index, Ok(found)))
}

/// The best matches so far for a text in lower case, and one more than are shown.
struct Best<'a> {
    text: &'a str,
    by_kind: BTreeMap<&'static str, BTreeSet<Match>>,
}

/// The best one starts earliest, and then is shortest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Match {
    start: usize,
    length: usize,
    name: String,
    /// The way to it.
    scope: Vec<String>,
}

impl Best<'_> {
    fn offer(&mut self, kind: &'static str, name: &str, scope: &[&str]) {
        let Some(start) = name.to_lowercase().find(self.text) else { return };
        let (kept, scope) = (self.by_kind.entry(kind).or_default(), scope.iter().map(|&it| it.to_owned()).collect());
        if kept.insert(Match { start, length: name.len(), name: name.to_owned(), scope }) && kept.len() > BY_NAME + 1 {
            kept.pop_last();
        }
    }
}

/// The cluster as far as the caller may see it.
#[derive(Clone, Copy)]
struct Search<'a> {
    cluster: &'a Cluster,
    namespaces: &'a Namespaces,
}

impl<'a> Search<'a> {
    fn sees_nodes(self) -> bool {
        self.namespaces.caller.rights().meet(Need::READ_NODE, None)
    }

    fn ids(self, context: Context, prefix: &'a str) -> Box<dyn Iterator<Item = String> + 'a> {
        let Self { cluster, namespaces } = self;
        let jobs = cluster.jobs(..).filter(|job| namespaces.hold(job.key()));
        let shown = |job: &JobKey, id: &dyn ToString| namespaces.hold(job).then(|| id.to_string());
        let names: Box<dyn Iterator<Item = Name>> = match context {
            Context::Allocs => {
                let allocs = AllocId::with_prefix(prefix).into_iter().flat_map(|ids| cluster.allocs(ids));
                return Box::new(allocs.filter_map(move |it| shown(&it.placement.job, &it.id())));
            }
            Context::Evals => {
                let evals = EvalId::with_prefix(prefix).into_iter().flat_map(|ids| cluster.evals(ids));
                return Box::new(evals.filter_map(move |it| shown(&it.evaluation.job, &it.id())));
            }
            Context::Deployment => {
                let rollouts = DeploymentId::with_prefix(prefix).into_iter().flat_map(|ids| cluster.deployments(ids));
                return Box::new(rollouts.filter_map(move |it| shown(&it.state.job, &it.id())));
            }
            Context::Nodes => {
                let ids = NodeId::with_prefix(prefix).filter(|_| self.sees_nodes());
                return Box::new(ids.into_iter().flat_map(|ids| cluster.nodes(ids)).map(|node| node.id.to_string()));
            }
            Context::ScalingPolicy => {
                let among =
                    |ids: RangeInclusive<_>| jobs.flat_map(PolicyView::of_job).filter(move |it| ids.contains(&it.0));
                return Box::new(
                    ScalingId::with_prefix(prefix).map(among).into_iter().flatten().map(|it| it.0.to_string()),
                );
            }
            Context::Jobs => Box::new(jobs.map(|job| job.key().id().into())),
            Context::Vars => Box::new(self.variables().map(|key| key.path.clone())),
            Context::Namespaces => Box::new(
                ScopeView::namespaces(cluster).into_keys().filter(|name| namespaces.caller.sees_namespace(name)),
            ),
            Context::NodePools => {
                let is_shown = |name: &Name| namespaces.caller.require_pool(PoolCapability::Read, name).is_ok();
                Box::new(ScopeView::pools(cluster).into_keys().filter(is_shown))
            }
            Context::Plugins | Context::Volumes | Context::HostVolumes => Box::new(std::iter::empty()),
        };
        Box::new(names.filter(move |name| name.starts_with(prefix)).map(Into::into))
    }

    fn variables(self) -> impl Iterator<Item = &'a VariableKey> {
        let Namespaces { only, caller } = self.namespaces;
        let keys = self.cluster.variables(only.as_deref(), "").map(|row| &row.metadata.key);
        keys.filter(|key| caller.require_variable(VariableCapability::List, &key.namespace, &key.path).is_ok())
    }

    fn names(self, context: Context, best: &mut Best<'_>) {
        let (cluster, kind, text) = (self.cluster, context.into(), best.text);
        match context {
            // There can be too many for one look.
            Context::Jobs | Context::Allocs => {}
            Context::Nodes if self.sees_nodes() => {
                cluster.nodes(..).for_each(|node| best.offer(kind, &node.info().name, &[&node.id.to_string()]));
            }
            Context::Vars => self.variables().for_each(|key| best.offer(kind, &key.path, &[&key.namespace, &key.path])),
            Context::Namespaces | Context::NodePools => {
                self.ids(context, "").for_each(|name| best.offer(kind, &name, &[]));
            }
            _ => self.ids(context, text).take(BY_NAME + 1).for_each(|id| best.offer(kind, &id, &[])),
        }
    }
}

fn names_in_job(key: &JobKey, spec: &JobSpec, best: &mut Best<'_>) {
    best.offer("jobs", &spec.name, &[key.namespace(), key.id()]);
    for group in &spec.groups {
        let scope = [key.namespace(), key.id(), &group.name];
        best.offer("groups", &group.name, &scope[..2]);
        group.services.iter().for_each(|service| best.offer("services", &service.name, &scope));
        for task in &group.tasks {
            best.offer("tasks", &task.name, &scope);
            let scope = [key.namespace(), key.id(), &group.name, &task.name];
            task.services.iter().for_each(|service| best.offer("services", &service.name, &scope));
            match task.driver.config().workload() {
                Workload::Command(command) => best.offer("commands", command, &scope),
                Workload::Image(image) => best.offer("images", image, &scope),
            }
        }
    }
}
