//! Answers the blocking queries with which nodes read the data for their templates.

use std::sync::Arc;

use orch_model::query::{self, Answer, Host, Instance, Query, QueryReply};
use orch_model::variable::VariableKey;
use orch_model::{AllocId, Index, JobKey, Name, NodeId};
use orch_rpc::lookup::LookupError;
use orch_state::Cluster;
use orch_state::cluster::{Node, ServiceKey, StoredVariable};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{node_as_actor, unavailable};
use crate::Api;
use crate::access::variables::{self, Reader, consul_key_of, path_of_consul_key};
use crate::catalog::{self, ServiceInstance};
use crate::error::Result;
use crate::wakeups::Watch;

/// A template's query, and the task that it is for.
pub struct TemplateQuery<'a> {
    pub node: NodeId,
    pub alloc: AllocId,
    pub task: &'a Name,
    pub query: &'a Query,
    /// The index of the result that the node already has, or `None` for the first query.
    pub after: Option<Index>,
}

/// The task that a query is for. Its alloc is live on the node that sent the query.
struct QueryingTask {
    job: JobKey,
    /// The task's job id, group and name, as they appear in the paths of its variables. A child job uses its parent's
    /// id.
    path_segments: [Name; 3],
}

/// The rows that a query takes under the view's lock. They are converted and decrypted after the lock is released.
enum QueryRows {
    /// A result that needs no conversion.
    Answer(Answer),
    /// The instances of a service, with the function that converts each one.
    Instances(Vec<ServiceInstance>, fn(&ServiceInstance) -> Instance),
    /// The instances of all services, of which only the names and tags are sent.
    AllInstances(Vec<ServiceInstance>),
    Variable(Arc<StoredVariable>),
    /// The variable that stores one Consul key.
    Key(Option<Arc<StoredVariable>>),
    /// The variables that store the Consul keys under a prefix.
    Tree(Vec<Arc<StoredVariable>>),
}

impl TemplateQuery<'_> {
    /// Waits until the result may have changed since `after`, and returns it. `waiting` bounds the number of queries
    /// that wait.
    pub async fn answer(&self, api: &Api, waiting: &Semaphore) -> Result<QueryReply, LookupError> {
        // A blocking query need not catch up with the log first: if the view lacks a relevant record, folding that
        // record will wake the query.
        let is_current = {
            let view = api.replica.read();
            self.after.is_some_and(|after| after <= view.index()) && self.querying_task(&view.cluster).is_ok()
        };
        if !is_current {
            api.catch_up().await.map_err(unavailable)?;
        }
        let (watch, last) = {
            let view = api.replica.read();
            (self.querying_task(&view.cluster)?.watch(self.query), view.index())
        };
        // An index beyond the log's end is from before a restore, and is answered at once.
        if let Some(after) = self.after.filter(|&after| after <= last) {
            match timeout(
                query::WAIT,
                api.wakeups.wait_with_permit(|| waiting.try_acquire().ok(), &api.replica, &watch, after),
            )
            .await
            {
                Ok(woken) => woken.map_err(|_| unavailable("too many templates wait at once"))?,
                Err(_) => return Ok(QueryReply { index: after, answer: None }),
            }
        }
        let (index, rows) = {
            let view = api.replica.read();
            (watch.index(&view.cluster), self.querying_task(&view.cluster)?.find(&view.cluster, self.query))
        };
        let known_through = self.after.filter(|&after| after <= last).unwrap_or(Index::ZERO);
        let reader = Reader { who: node_as_actor(api, self.node), alloc: Some(self.alloc), known_through };
        Ok(QueryReply { index, answer: Some(rows.answer(api, &reader).await.map_err(unavailable)?) })
    }

    fn querying_task(&self, cluster: &Cluster) -> Result<QueryingTask, LookupError> {
        let alloc = cluster.alloc(self.alloc).filter(|alloc| alloc.is_live() && alloc.node() == self.node);
        let (alloc, group) =
            alloc.and_then(|alloc| Some((alloc, cluster.group_of(alloc)?))).ok_or(LookupError::NotLive)?;
        let task = group.tasks.iter().find(|task| task.name == *self.task).ok_or(LookupError::NotEntitled)?;
        let job = alloc.placement.job.clone();
        let origin = cluster.definition_of(alloc).and_then(|definition| definition.spec.origin.as_ref());
        let id = origin.map_or_else(|| job.id().into(), |origin| origin.parent.clone());
        let querying_task = QueryingTask { path_segments: [id, group.name.clone(), task.name.clone()], job };
        match self.query {
            Query::Variable { path } if !querying_task.may_read(path) => Err(LookupError::NotEntitled),
            _ => Ok(querying_task),
        }
    }
}

impl QueryingTask {
    fn may_read(&self, path: &str) -> bool {
        orch_model::variable::task_may_read(self.path_segments.each_ref().map(Name::as_str), path)
    }

    fn variable(&self, path: &str) -> VariableKey {
        VariableKey::new(self.job.namespace(), path)
    }

    fn watch(&self, query: &Query) -> Watch {
        match query {
            Query::Service { name } | Query::ConsulService { name } => Watch::Service(ServiceKey::new(name)),
            Query::Services | Query::ConsulServices | Query::ConsulServicesOn { .. } => Watch::Services,
            Query::Variable { path } => Watch::Variable(self.variable(path)),
            Query::Key { key } => Watch::Variable(self.variable(&path_of_consul_key(key))),
            Query::Variables { .. } | Query::Tree { .. } => Watch::Variables,
            Query::Nodes => Watch::Nodes,
        }
    }

    fn find(&self, cluster: &Cluster, query: &Query) -> QueryRows {
        let namespace = self.job.namespace();
        let is_visible = |instance: &ServiceInstance| match query {
            Query::ConsulService { .. } | Query::ConsulServices | Query::ConsulServicesOn { .. } => {
                instance.is_seen_from(namespace)
            }
            _ => instance.job().namespace() == namespace,
        };
        let named = |name: &Name| catalog::of_service(cluster, &ServiceKey::new(name)).filter(is_visible).collect();
        match query {
            Query::Service { name } => QueryRows::Instances(named(name), ServiceInstance::instance),
            Query::ConsulService { name } => QueryRows::Instances(named(name), ServiceInstance::detailed_instance),
            Query::ConsulServicesOn { node } => {
                let listed = cluster.live_allocs_on(*node).flat_map(|alloc| catalog::of_alloc(cluster, alloc));
                QueryRows::Instances(listed.filter(is_visible).collect(), ServiceInstance::instance)
            }
            Query::Services | Query::ConsulServices => {
                QueryRows::AllInstances(catalog::all(cluster).filter(is_visible).collect())
            }
            Query::Variable { path } => match cluster.variable(&self.variable(path)) {
                Some(stored) => QueryRows::Variable(Arc::clone(stored)),
                None => QueryRows::Answer(Answer::Variable(None)),
            },
            Query::Variables { prefix } => {
                let listed = cluster.variables(Some(namespace), prefix).map(|stored| &stored.metadata);
                QueryRows::Answer(Answer::Variables(
                    listed.filter(|metadata| self.may_read(&metadata.key.path)).cloned().collect(),
                ))
            }
            Query::Key { key } => QueryRows::Key(cluster.variable(&self.variable(&path_of_consul_key(key))).cloned()),
            Query::Tree { prefix } => {
                QueryRows::Tree(cluster.variables(Some(namespace), &path_of_consul_key(prefix)).cloned().collect())
            }
            Query::Nodes => {
                let host = |node: Node| Host { meta: node.info().meta.clone(), ..catalog::host(node.id, node.info()) };
                let mut hosts: Vec<_> = catalog::nodes(cluster).map(host).collect();
                hosts.sort_by(|a, b| a.name.cmp(&b.name));
                QueryRows::Answer(Answer::Nodes(hosts))
            }
        }
    }
}

impl QueryRows {
    async fn answer(self, api: &Api, reader: &Reader) -> Result<Answer> {
        Ok(match self {
            Self::Answer(answer) => answer,
            Self::Instances(listed, convert) => {
                let mut instances: Vec<_> = listed.iter().map(convert).collect();
                instances.sort_by(|a, b| a.id.cmp(&b.id));
                Answer::Service(instances)
            }
            Self::AllInstances(listed) => Answer::Services(catalog::tags_by_name(&listed)),
            Self::Variable(stored) => Answer::Variable(Some(variables::open(api, reader, &stored).await?)),
            Self::Key(stored) => Answer::Key(variables::values(api, reader, stored.as_slice()).await?.pop()),
            Self::Tree(stored) => {
                let values = variables::values(api, reader, &stored).await?;
                Answer::Tree(stored.iter().map(|variable| consul_key_of(variable)).zip(values).collect())
            }
        })
    }
}
