//! Finding objects by a prefix of their ID, or by a part of their name.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use orch_model::acl::{PoolCapability, VariableCapability};
use orch_model::id::ScalingId;
use orch_model::job::{JobSpec, Workload};
use orch_model::variable::VariableKey;
use orch_model::{AllocId, DeploymentId, EvalId, Index, JobKey, Name, NodeId};
use orch_nomad::QueryMeta;
use orch_nomad::search::{FuzzyMatch, SearchReply, SearchRequest};
use orch_state::Cluster;
use strum::{EnumIter, EnumString, IntoEnumIterator, IntoStaticStr};

use crate::access::Need;
use crate::error::{Error, Result};
use crate::http::{JobsWithPrefix, Json, Namespaces, Params, Read};
use crate::nomad::scaling::ScalingPolicyView;
use crate::nomad::scope;
use crate::wakeups::Watch;

/// The most matches of one kind that a reply lists.
const MAX_PREFIX_MATCHES: usize = 20;
const MAX_FUZZY_MATCHES: usize = 100;

/// Nomad's word for a kind of object to search. orch has none of the last three, but Nomad's clients ask for them.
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

    /// Whether a fuzzy search falls back to the prefix of an ID, because such objects have no name.
    fn is_nameless(self) -> bool {
        matches!(self, Self::Evals | Self::Deployment | Self::ScalingPolicy | Self::Volumes | Self::HostVolumes)
    }
}

/// As in Nomad, the query's namespace takes precedence over the body's.
fn requested_namespaces(request: &SearchRequest, params: &Params) -> Namespaces {
    match request.namespace.as_deref() {
        Some(name) if !name.is_empty() && params.text("namespace").is_none() => {
            Namespaces { only: (name != "*").then(|| name.to_owned()), ..params.namespaces() }
        }
        _ => params.namespaces(),
    }
}

fn requested_contexts(request: &SearchRequest) -> Result<Vec<Context>> {
    let expected = "all, jobs, allocs, evals, deployment, nodes, node_pools, namespaces, scaling_policy or vars";
    match request.context.as_deref().unwrap_or_default() {
        "all" => Ok(Context::iter().collect()),
        name => Ok(vec![name.parse().map_err(|_| Error::Invalid { name: "Context", expected })?]),
    }
}

fn empty_reply<M>(index: Index) -> SearchReply<M> {
    SearchReply { matches: BTreeMap::new(), truncations: BTreeMap::new(), meta: QueryMeta::of_read(index) }
}

pub async fn by_prefix(read: Read, Json(request): Json<SearchRequest>) -> Result<Response> {
    let mut contexts = requested_contexts(&request)?;
    let namespaces = requested_namespaces(&request, &read.params);
    let prefix = request.text.as_deref().unwrap_or_default();
    // In a search of all contexts, Nomad leaves out those whose IDs are UUIDs if no UUID could start with the prefix.
    if contexts.len() > 1 && AllocId::with_prefix(prefix).is_none() {
        contexts.retain(|context| !context.has_uuids());
    }
    let search = read.query(&Watch::Log, |cluster| -> Vec<Vec<_>> {
        let visible = VisibleCluster { cluster, namespaces: &namespaces };
        contexts.iter().map(|&context| visible.ids(context, prefix).take(MAX_PREFIX_MATCHES + 1).collect()).collect()
    });
    let (index, ids_by_context) = search.await?;
    let mut reply = empty_reply(index);
    for (context, mut ids) in contexts.into_iter().zip(ids_by_context) {
        let kind = Name::new_static(context.into());
        reply.truncations.insert(kind.clone(), ids.len() > MAX_PREFIX_MATCHES);
        ids.truncate(MAX_PREFIX_MATCHES);
        reply.matches.insert(kind, (!ids.is_empty()).then_some(ids));
    }
    Ok(read.respond_with_index(index, Ok(reply)))
}

pub async fn by_name(read: Read, Json(request): Json<SearchRequest>) -> Result<Response> {
    let contexts = requested_contexts(&request)?;
    let namespaces = requested_namespaces(&request, &read.params);
    let text = request.text.filter(|text| text.chars().nth(1).is_some());
    let text = text.ok_or(Error::Invalid { name: "Text", expected: "at least 2 characters" })?.to_lowercase();
    let by_kind = contexts.iter().map(|&context| (context.into(), BTreeSet::new())).collect();
    let mut ranking = Ranking { text: &text, by_kind };
    let search = read.query(&Watch::Log, |cluster| {
        for &context in &contexts {
            VisibleCluster { cluster, namespaces: &namespaces }.rank_names(context, &mut ranking);
        }
    });
    let (index, ()) = search.await?;
    // There can be too many jobs and allocs for one hold of the lock, so those are read in batches.
    if contexts.contains(&Context::Jobs) {
        read.visit_in_batches(JobsWithPrefix(None), |_, jobs| {
            for job in jobs.iter().filter(|job| namespaces.includes_job(job.key())) {
                rank_names_in_job(job.key(), job.spec(), &mut ranking);
            }
        })
        .await;
    }
    if contexts.contains(&Context::Allocs) {
        read.visit_in_batches(AllocId::from_u128(0)..=AllocId::from_u128(u128::MAX), |_, allocs| {
            for alloc in allocs.iter().map(|alloc| &alloc.placement).filter(|alloc| namespaces.includes_job(&alloc.job))
            {
                ranking.add_if_match("allocs", &alloc.name(), &[alloc.job.namespace(), &alloc.alloc.to_string()]);
            }
        })
        .await;
    }
    Ok(read.respond_with_index(index, Ok(ranking.into_reply(index))))
}

/// The best matches of each kind so far. It keeps one more than a reply lists, to tell whether the list is truncated.
struct Ranking<'a> {
    /// The text to search for, in lower case.
    text: &'a str,
    by_kind: BTreeMap<&'static str, BTreeSet<RankedMatch>>,
}

/// Sorts best first: by how early the text starts in the name, and then by the name's length.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankedMatch {
    start: usize,
    length: usize,
    name: String,
    /// What contains the match, from the outside in, such as a namespace, a job and a group.
    scope: Vec<String>,
}

impl Ranking<'_> {
    fn add_if_match(&mut self, kind: &'static str, name: &str, scope: &[&str]) {
        let Some(start) = name.to_lowercase().find(self.text) else { return };
        let scope = scope.iter().map(|&part| part.to_owned()).collect();
        let matches = self.by_kind.entry(kind).or_default();
        matches.insert(RankedMatch { start, length: name.len(), name: name.to_owned(), scope });
        if matches.len() > MAX_FUZZY_MATCHES + 1 {
            matches.pop_last();
        }
    }

    /// Builds the reply, with the same keys as Nomad's. `Truncations` has every context that was searched. It has a
    /// kind that is not a context, such as `tasks`, only if that kind is truncated. `Matches` has the kinds with a
    /// match, and every nameless context.
    fn into_reply(self, index: Index) -> SearchReply<FuzzyMatch> {
        let mut reply = empty_reply(index);
        for (kind, matches) in self.by_kind {
            let context = kind.parse::<Context>().ok();
            let is_truncated = matches.len() > MAX_FUZZY_MATCHES;
            if context.is_some() || is_truncated {
                reply.truncations.insert(kind.into(), is_truncated);
            }
            if !matches.is_empty() || context.is_some_and(Context::is_nameless) {
                let best = matches.into_iter().take(MAX_FUZZY_MATCHES);
                let best = best.map(|RankedMatch { name, scope, .. }| FuzzyMatch { id: name, scope }).collect();
                reply.matches.insert(kind.into(), Some(best));
            }
        }
        reply
    }
}

/// The part of the cluster that the caller may see.
#[derive(Clone, Copy)]
struct VisibleCluster<'a> {
    cluster: &'a Cluster,
    namespaces: &'a Namespaces,
}

impl<'a> VisibleCluster<'a> {
    fn sees_nodes(self) -> bool {
        self.namespaces.caller.rights().satisfy(Need::READ_NODE, None)
    }

    /// The IDs of the objects in `context` that start with `prefix`.
    fn ids(self, context: Context, prefix: &'a str) -> Box<dyn Iterator<Item = String> + 'a> {
        let Self { cluster, namespaces } = self;
        let jobs = cluster.jobs(..).filter(|job| namespaces.includes_job(job.key()));
        let if_visible = |job: &JobKey, id: &dyn ToString| namespaces.includes_job(job).then(|| id.to_string());
        let names: Box<dyn Iterator<Item = Name>> = match context {
            Context::Allocs => {
                let allocs = AllocId::with_prefix(prefix).into_iter().flat_map(|ids| cluster.allocs(ids));
                return Box::new(allocs.filter_map(move |alloc| if_visible(&alloc.placement.job, &alloc.id())));
            }
            Context::Evals => {
                let evals = EvalId::with_prefix(prefix).into_iter().flat_map(|ids| cluster.evals(ids));
                return Box::new(evals.filter_map(move |eval| if_visible(&eval.evaluation.job, &eval.id())));
            }
            Context::Deployment => {
                let deployments =
                    DeploymentId::with_prefix(prefix).into_iter().flat_map(|ids| cluster.deployments(ids));
                return Box::new(
                    deployments.filter_map(move |deployment| if_visible(&deployment.state.job, &deployment.id())),
                );
            }
            Context::Nodes => {
                let ids = NodeId::with_prefix(prefix).filter(|_| self.sees_nodes());
                return Box::new(ids.into_iter().flat_map(|ids| cluster.nodes(ids)).map(|node| node.id.to_string()));
            }
            Context::ScalingPolicy => {
                let Some(ids) = ScalingId::with_prefix(prefix) else { return Box::new(std::iter::empty()) };
                let policies = jobs.flat_map(ScalingPolicyView::all_of_job);
                return Box::new(
                    policies.filter(move |policy| ids.contains(&policy.id)).map(|policy| policy.id.to_string()),
                );
            }
            Context::Jobs => Box::new(jobs.map(|job| job.key().id().into())),
            Context::Vars => Box::new(self.variables().map(|key| key.path.clone())),
            Context::Namespaces => {
                Box::new(scope::namespaces(cluster).into_keys().filter(|name| namespaces.caller.sees_namespace(name)))
            }
            Context::NodePools => {
                let is_visible = |name: &Name| namespaces.caller.require_pool(PoolCapability::Read, name).is_ok();
                Box::new(scope::pools(cluster).into_keys().filter(is_visible))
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

    fn rank_names(self, context: Context, ranking: &mut Ranking<'_>) {
        let kind = context.into();
        match context {
            // `by_name` ranks these itself, in batches.
            Context::Jobs | Context::Allocs => {}
            Context::Nodes if self.sees_nodes() => {
                for node in self.cluster.nodes(..) {
                    ranking.add_if_match(kind, &node.info().name, &[&node.id.to_string()]);
                }
            }
            Context::Vars => {
                for key in self.variables() {
                    ranking.add_if_match(kind, &key.path, &[&key.namespace, &key.path]);
                }
            }
            Context::Namespaces | Context::NodePools => {
                for name in self.ids(context, "") {
                    ranking.add_if_match(kind, &name, &[]);
                }
            }
            _ => {
                for id in self.ids(context, ranking.text).take(MAX_FUZZY_MATCHES + 1) {
                    ranking.add_if_match(kind, &id, &[]);
                }
            }
        }
    }
}

fn rank_names_in_job(key: &JobKey, spec: &JobSpec, ranking: &mut Ranking<'_>) {
    let job_scope = [key.namespace(), key.id()];
    ranking.add_if_match("jobs", &spec.name, &job_scope);
    for group in &spec.groups {
        ranking.add_if_match("groups", &group.name, &job_scope);
        let group_scope = [key.namespace(), key.id(), &group.name];
        for service in &group.services {
            ranking.add_if_match("services", &service.name, &group_scope);
        }
        for task in &group.tasks {
            ranking.add_if_match("tasks", &task.name, &group_scope);
            let task_scope = [key.namespace(), key.id(), &group.name, &task.name];
            for service in &task.services {
                ranking.add_if_match("services", &service.name, &task_scope);
            }
            match task.driver.config().workload() {
                Workload::Command(command) => ranking.add_if_match("commands", command, &task_scope),
                Workload::Image(image) => ranking.add_if_match("images", image, &task_scope),
            }
        }
    }
}
