//! Consul's catalog and health routes. Without `ns`, they show the default namespace's services and all services with
//! the `consul` provider, as far as the caller may read them.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_model::JobKey;
use orch_model::service::CheckStatus;
use orch_state::cluster::ServiceKey;
use serde_json::Value;

use super::shapes::{self, Check, LazyJson};
use crate::catalog::{self, ServiceInstance};
use crate::error::{Error, Result};
use crate::http::{ByName, Id, Paging, Params, Read};
use crate::wakeups::Watch;

/// The part of the catalog that a request's parameters select.
struct Selection<'a>(&'a Params);

impl<'a> Selection<'a> {
    fn new(params: &'a Params) -> Result<Self> {
        if ["node-meta", "peer", "sameness-group"].iter().any(|name| params.text(name).is_some()) {
            return Err(Error::Unsupported("the parameters `node-meta`, `peer` and `sameness-group`"));
        }
        Ok(Self(params))
    }

    fn includes_datacenter(&self, datacenter: &str) -> bool {
        self.0.text("dc").is_none_or(|only| only.eq_ignore_ascii_case(datacenter))
    }

    fn includes(&self, instance: &ServiceInstance) -> bool {
        let Self(params) = self;
        let is_in_namespace = match params.text("ns") {
            Some(named) => named == "*" || named == instance.job().namespace(),
            None => instance.is_seen_from(JobKey::DEFAULT_NAMESPACE),
        };
        is_in_namespace
            && params.caller().sees(instance.job())
            && self.includes_datacenter(&instance.node.datacenter)
            && params.all("tag").all(|tag| instance.has_tag(tag))
    }
}

pub async fn nodes(read: Read) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let selection = Selection::new(&read.params)?;
    read.list(Watch::Nodes, |cluster| {
        let nodes = catalog::nodes(cluster).filter(|node| selection.includes_datacenter(&node.info().datacenter));
        let by_name = nodes.map(|node| (ByName(node.info().name.clone()), node));
        paging.select_page(by_name, |node| LazyJson(catalog::host(node.id, node.info()), shapes::node))
    })
    .await
}

/// Lists the names of all services, with their tags.
pub async fn names(read: Read) -> Result<Response> {
    let selection = Selection::new(&read.params)?;
    let all = |cluster: &_| catalog::all(cluster).filter(|instance| selection.includes(instance)).collect::<Vec<_>>();
    let (index, instances) = read.query(&Watch::Services, all).await?;
    Ok(read.respond_with_index(index, Ok(catalog::tags_by_name(&instances))))
}

pub async fn instances(read: Read, Id(name): Id<String>) -> Result<Response> {
    list(&read, &name, false, shapes::catalog_entry).await
}

pub async fn health(read: Read, Id(name): Id<String>) -> Result<Response> {
    list(&read, &name, read.params.flag_with_optional_value("passing")?, shapes::health_entry).await
}

async fn list(read: &Read, name: &str, only_passing: bool, to_json: fn(&ServiceInstance) -> Value) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let selection = Selection::new(&read.params)?;
    let key = ServiceKey::new(name);
    let is_wanted = |instance: &ServiceInstance| {
        selection.includes(instance) && (!only_passing || instance.status() == CheckStatus::Passing)
    };
    read.list(Watch::Service(key.clone()), |cluster| {
        let instances = catalog::of_service(cluster, &key).filter(is_wanted);
        paging.select_page(instances.map(|instance| (ByName(instance.id().into()), instance)), |instance| {
            LazyJson(instance, to_json)
        })
    })
    .await
}

pub async fn checks(read: Read, Id(name): Id<String>) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let selection = Selection::new(&read.params)?;
    let key = ServiceKey::new(&name);
    read.list(Watch::Service(key.clone()), |cluster| {
        let checks =
            catalog::of_service(cluster, &key).filter(|instance| selection.includes(instance)).flat_map(Check::of);
        paging.select_page(checks.map(by_key), |check| LazyJson(check, Check::to_json))
    })
    .await
}

/// Lists the checks with a given status. Node checks are included only for nodes that run an instance.
pub async fn checks_in_state(read: Read, Id(state): Id<String>) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let selection = Selection::new(&read.params)?;
    if !["any", "passing", "warning", "critical"].contains(&state.as_str()) {
        return Err(Error::Invalid { name: "the state", expected: "any, passing, warning or critical" });
    }
    read.list(Watch::Services, |cluster| {
        let instances: Vec<_> = catalog::all(cluster).filter(|instance| selection.includes(instance)).collect();
        let hosts: BTreeMap<_, _> = instances.iter().map(|instance| (instance.alloc.node(), instance.host())).collect();
        let checks = hosts.into_values().map(Check::Node).chain(instances.into_iter().flat_map(Check::of));
        let wanted = checks.filter(|check| state == "any" || check.status().to_string() == state);
        paging.select_page(wanted.map(by_key), |check| LazyJson(check, Check::to_json))
    })
    .await
}

fn by_key(check: Check) -> (ByName, Check) {
    (ByName(check.key().into()), check)
}
