//! Nomad's view of the catalog. It lists an instance whatever its checks say.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_api_core::Rejection;
use orch_model::AllocId;
use orch_state::cluster::ServiceKey;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::catalog::{self, Listed};
use crate::error::Result;
use crate::http::{Id, Named, Paging, Read};
use crate::nomad::service::ServiceView;
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let namespaces = read.params.namespaces();
    let all = |cluster: &_| catalog::all(cluster).filter(|it| namespaces.hold(it.job())).collect::<Vec<_>>();
    let (index, instances) = read.look(&Watch::Services, all).await?;
    let mut grouped: BTreeMap<&str, Vec<&Listed>> = BTreeMap::new();
    instances.iter().for_each(|it| grouped.entry(it.job().namespace()).or_default().push(it));
    let row = |(namespace, instances)| {
        let names = catalog::tags_by_name::<'_>(Vec::into_iter(instances)).into_iter();
        let services: Value = names.map(|(name, tags)| json!({"ServiceName": name, "Tags": tags})).collect();
        json!({"Namespace": namespace, "Services": services})
    };
    Ok(read.found(index, Ok(grouped.into_iter().map(row).collect::<Value>())))
}

pub async fn read(read: Read, Id(name): Id<String>) -> Result<Response> {
    let (paging, namespaces) = (Paging::new(&read.params)?, read.params.namespaces());
    let choice = read.params.read("choose", "a number and a key, such as 2|abc", |text| {
        text.split_once('|').and_then(|(count, key)| Some((count.parse::<usize>().ok()?, key.to_owned())))
    })?;
    let key = ServiceKey::new(&name);
    read.list(Watch::Service(key.clone()), |cluster| {
        let instances = catalog::of_service(cluster, &key);
        let mut instances: Vec<_> = instances.filter(|it| *it.name() == name && namespaces.hold(it.job())).collect();
        if let Some((count, key)) = choice {
            // Rendezvous hashing: a key keeps its instances while others come and go.
            instances.sort_by_cached_key(|it| <[u8; 32]>::from(Sha256::digest([it.id(), key.clone()].concat())));
            instances.truncate(count);
        }
        paging.cut(instances.into_iter().map(by_id), ServiceView)
    })
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job(&id)?;
    read.one(Watch::Services, |cluster| {
        let job = cluster.job(&key).ok_or_else(|| Rejection::UnknownJob(key.clone()))?;
        let instances = cluster.allocs_of(job.incarnation()).flat_map(|alloc| catalog::of_alloc(cluster, alloc));
        Ok(instances.map(ServiceView).collect::<Vec<_>>())
    })
    .await
}

pub async fn of_alloc(read: Read, Id(id): Id<AllocId>) -> Result<Response> {
    read.one(Watch::Services, |cluster| {
        let alloc = cluster.alloc(id).ok_or(Rejection::UnknownAlloc(id))?;
        read.params.caller().admit_to(&alloc.placement.job)?;
        Ok(catalog::of_alloc(cluster, alloc).map(ServiceView).collect::<Vec<_>>())
    })
    .await
}

fn by_id(instance: Listed) -> (Named, Listed) {
    (Named::within(instance.job().namespace(), &instance.id()), instance)
}
