//! The service catalog as Nomad shows it, which lists an instance whatever the results of its checks.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_api_core::Rejection;
use orch_model::AllocId;
use orch_nomad::service::{NamespaceServices, ServiceStub};
use orch_state::Cluster;
use orch_state::cluster::ServiceKey;
use sha2::{Digest, Sha256};

use super::jobs::find;
use crate::catalog::{self, ServiceInstance};
use crate::error::Result;
use crate::http::{ByName, Id, Paging, Read};
use crate::nomad::service::ServiceView;
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let namespaces = read.params.namespaces();
    let visible_instances = |cluster: &Cluster| -> Vec<_> {
        catalog::all(cluster).filter(|instance| namespaces.includes_job(instance.job())).collect()
    };
    let (index, instances) = read.query(&Watch::Services, visible_instances).await?;
    let mut by_namespace: BTreeMap<&str, Vec<&ServiceInstance>> = BTreeMap::new();
    for instance in &instances {
        by_namespace.entry(instance.job().namespace()).or_default().push(instance);
    }
    let mut rows = Vec::new();
    for (namespace, instances) in by_namespace {
        let tags_by_name = catalog::tags_by_name(instances).into_iter();
        let services = tags_by_name.map(|(service_name, tags)| ServiceStub { service_name, tags }).collect();
        rows.push(NamespaceServices { namespace: namespace.into(), services });
    }
    Ok(read.respond_with_index(index, Ok(rows)))
}

pub async fn read(read: Read, Id(name): Id<String>) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let namespaces = read.params.namespaces();
    let choose = read.params.parse("choose", "a number and a key, such as 2|abc", |text| {
        let (count, hash_key) = text.split_once('|')?;
        Some((count.parse::<usize>().ok()?, hash_key.to_owned()))
    })?;
    let key = ServiceKey::new(&name);
    read.list(Watch::Service(key.clone()), |cluster| {
        let mut instances: Vec<_> = catalog::of_service(cluster, &key)
            .filter(|instance| *instance.name() == name && namespaces.includes_job(instance.job()))
            .collect();
        if let Some((count, hash_key)) = choose {
            // With rendezvous hashing, a key keeps its instances while other instances come and go.
            instances.sort_by_cached_key(|instance| <[u8; 32]>::from(Sha256::digest(instance.id() + &hash_key)));
            instances.truncate(count);
        }
        paging.select_page(instances.into_iter().map(|instance| (list_position(&instance), instance)), ServiceView)
    })
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    read.one(Watch::Services, |cluster| {
        let allocs = cluster.allocs_of(find(cluster, &key)?.incarnation());
        Ok(allocs.flat_map(|alloc| catalog::of_alloc(cluster, alloc)).map(ServiceView).collect::<Vec<_>>())
    })
    .await
}

pub async fn of_alloc(read: Read, Id(id): Id<AllocId>) -> Result<Response> {
    read.one(Watch::Services, |cluster| {
        let alloc = cluster.alloc(id).ok_or(Rejection::UnknownAlloc(id))?;
        read.params.caller().require_job_access(&alloc.placement.job)?;
        Ok(catalog::of_alloc(cluster, alloc).map(ServiceView).collect::<Vec<_>>())
    })
    .await
}

fn list_position(instance: &ServiceInstance) -> ByName {
    ByName::within(instance.job().namespace(), &instance.id())
}
