//! Answers what templates read, and holds a query back until its answer may have changed.

use std::sync::Arc;

use orch_model::query::{self, Answer, Host, Instance, Query, Reading};
use orch_model::variable::VariableKey;
use orch_model::{AllocId, Index, JobKey, Name, NodeId};
use orch_rpc::lookup::LookupError;
use orch_state::Cluster;
use orch_state::cluster::{Node, ServiceKey, StoredVariable};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::unavailable;
use crate::Api;
use crate::access::variables::{self, key_of, path_of_key};
use crate::catalog::{self, Listed};
use crate::error::Result;
use crate::wakeups::Watch;

/// A query, and who sent it.
pub struct Inquiry<'a> {
    pub node: NodeId,
    pub alloc: AllocId,
    pub task: &'a Name,
    pub query: &'a Query,
    pub after: Option<Index>,
}

/// A task of an alloc that is live on the node that asks.
struct Reader {
    job: JobKey,
    /// Its job, group and name, as they stand in the paths of its variables. A launched job goes by its parent.
    levels: [Name; 3],
}

/// What a query takes from under the view's lock.
enum Found {
    Answer(Answer),
    Instances(Vec<Listed>, fn(&Listed) -> Instance),
    Everything(Vec<Listed>),
    Variable(Arc<StoredVariable>),
    Key(Option<Arc<StoredVariable>>),
    Tree(Vec<Arc<StoredVariable>>),
}

impl Inquiry<'_> {
    /// `room` bounds the queries that wait.
    pub async fn answer(&self, api: &Api, room: &Semaphore) -> Result<Reading, LookupError> {
        // A query that waits will be woken by whatever this view has yet to fold, so it can spare the log a request.
        let is_current = {
            let view = api.replica.read();
            self.after.is_some_and(|after| after <= view.index()) && self.reader(&view.cluster).is_ok()
        };
        if !is_current {
            api.catch_up().await.map_err(unavailable)?;
        }
        let (watch, last) = {
            let view = api.replica.read();
            (self.reader(&view.cluster)?.watch(self.query), view.index())
        };
        // An index beyond the log's end comes from before a restore.
        if let Some(after) = self.after.filter(|&after| after <= last) {
            match timeout(query::WAIT, api.wakeups.wait_in(|| room.try_acquire().ok(), &api.replica, &watch, after))
                .await
            {
                Ok(woken) => woken.map_err(|_| unavailable("too many templates wait at once"))?,
                Err(_) => return Ok(Reading { index: after, answer: None }),
            }
        }
        let (index, found) = {
            let view = api.replica.read();
            (watch.index(&view.cluster), self.reader(&view.cluster)?.find(&view.cluster, self.query))
        };
        Ok(Reading { index, answer: Some(found.answer(api).await.map_err(unavailable)?) })
    }

    fn reader(&self, cluster: &Cluster) -> Result<Reader, LookupError> {
        let alloc = cluster.alloc(self.alloc).filter(|alloc| alloc.is_live() && alloc.node() == self.node);
        let (alloc, group) = alloc.and_then(|it| Some((it, cluster.group_of(it)?))).ok_or(LookupError::NotLive)?;
        let task = group.tasks.iter().find(|task| task.name == *self.task).ok_or(LookupError::NotEntitled)?;
        let job = alloc.placement.job.clone();
        let origin = cluster.definition_of(alloc).and_then(|definition| definition.spec.origin.as_ref());
        let id = origin.map_or_else(|| job.id().into(), |origin| origin.parent.clone());
        let reader = Reader { levels: [id, group.name.clone(), task.name.clone()], job };
        match self.query {
            Query::Variable { path } if !reader.may_read(path) => Err(LookupError::NotEntitled),
            _ => Ok(reader),
        }
    }
}

impl Reader {
    fn may_read(&self, path: &str) -> bool {
        orch_model::variable::task_may_read(self.levels.each_ref().map(Name::as_str), path)
    }

    fn variable(&self, path: &str) -> VariableKey {
        VariableKey::new(self.job.namespace(), path)
    }

    fn watch(&self, query: &Query) -> Watch {
        match query {
            Query::Service { name } | Query::ConsulService { name } => Watch::Service(ServiceKey::new(name)),
            Query::Services | Query::ConsulServices | Query::ConsulServicesOn { .. } => Watch::Services,
            Query::Variable { path } => Watch::Variable(self.variable(path)),
            Query::Key { key } => Watch::Variable(self.variable(&path_of_key(key))),
            Query::Variables { .. } | Query::Tree { .. } => Watch::Variables,
            Query::Nodes => Watch::Nodes,
        }
    }

    fn find(&self, cluster: &Cluster, query: &Query) -> Found {
        let namespace = self.job.namespace();
        let is_near = |instance: &Listed| match query {
            Query::ConsulService { .. } | Query::ConsulServices | Query::ConsulServicesOn { .. } => {
                instance.is_seen_from(namespace)
            }
            _ => instance.job().namespace() == namespace,
        };
        let named = |name: &Name| catalog::of_service(cluster, &ServiceKey::new(name)).filter(is_near).collect();
        match query {
            Query::Service { name } => Found::Instances(named(name), Listed::instance),
            Query::ConsulService { name } => Found::Instances(named(name), Listed::detailed_instance),
            Query::ConsulServicesOn { node } => {
                let listed = cluster.live_allocs_on(*node).flat_map(|alloc| catalog::of_alloc(cluster, alloc));
                Found::Instances(listed.filter(is_near).collect(), Listed::instance)
            }
            Query::Services | Query::ConsulServices => {
                Found::Everything(catalog::all(cluster).filter(is_near).collect())
            }
            Query::Variable { path } => match cluster.variable(&self.variable(path)) {
                Some(stored) => Found::Variable(Arc::clone(stored)),
                None => Found::Answer(Answer::Variable(None)),
            },
            Query::Variables { prefix } => {
                let listed = cluster.variables(Some(namespace), prefix).map(|stored| &stored.metadata);
                Found::Answer(Answer::Variables(listed.filter(|it| self.may_read(&it.key.path)).cloned().collect()))
            }
            Query::Key { key } => Found::Key(cluster.variable(&self.variable(&path_of_key(key))).cloned()),
            Query::Tree { prefix } => {
                Found::Tree(cluster.variables(Some(namespace), &path_of_key(prefix)).cloned().collect())
            }
            Query::Nodes => {
                let host = |it: Node| Host { meta: it.info().meta.clone(), ..catalog::host(it.id, it.info()) };
                let mut hosts: Vec<_> = catalog::nodes(cluster).map(host).collect();
                hosts.sort_by(|a, b| a.name.cmp(&b.name));
                Found::Answer(Answer::Nodes(hosts))
            }
        }
    }
}

impl Found {
    async fn answer(self, api: &Api) -> Result<Answer> {
        Ok(match self {
            Self::Answer(answer) => answer,
            Self::Instances(listed, shape) => {
                let mut instances: Vec<_> = listed.iter().map(shape).collect();
                instances.sort_by(|a, b| a.id.cmp(&b.id));
                Answer::Service(instances)
            }
            Self::Everything(listed) => Answer::Services(catalog::tags_by_name(&listed)),
            Self::Variable(stored) => Answer::Variable(Some(variables::open(api, &stored).await?)),
            Self::Key(stored) => Answer::Key(variables::values(api, stored.as_slice()).await?.pop()),
            Self::Tree(stored) => {
                let values = variables::values(api, &stored).await?;
                Answer::Tree(stored.iter().map(|it| key_of(it)).zip(values).collect())
            }
        })
    }
}
