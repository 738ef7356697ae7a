//! The read-only part of Consul's HTTP API, on a listener of its own. `docs/jobs/services.md` describes it for users.
//!
//! Its routes use the same middleware and the same `Read` as Nomad's routes. Only the JSON and the header names differ.

mod kv;
mod services;
mod shapes;

use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use orch_model::acl::{Level, VariableCapability};
use serde_json::json;

use crate::access::Need;
use crate::access::gate::{Gate, gate};
use crate::audit::record_denials;
use crate::error::Result;
use crate::http::Read;
use crate::http::guard::guard;
use crate::routes::agent::leader;
use crate::wakeups::Watch;
use crate::{Api, catalog};

const UNSERVED: &str =
    "orch serves only reads of Consul's catalog, health and KV; docs/jobs/services.md lists the routes";
const READ_ONLY: &str = "orch's Consul API only reads; a job registers services, and `orchctl var put` sets a key";

fn table() -> Vec<(&'static str, Need, MethodRouter<Arc<Api>>)> {
    const READ_KEYS: Need = Need::Variables(VariableCapability::List);
    const READ_ANY: Need = Need::Any(&[Need::READ_OBJECT, Need::READ_NODE, Need::Agent(Level::Read)]);
    vec![
        ("/v1/catalog/datacenters", READ_ANY, get(datacenters)),
        ("/v1/catalog/nodes", Need::READ_NODE, get(services::nodes)),
        ("/v1/catalog/services", Need::READ_OBJECT, get(services::names)),
        ("/v1/catalog/service/{id}", Need::READ_OBJECT, get(services::instances)),
        ("/v1/health/service/{id}", Need::READ_OBJECT, get(services::health)),
        ("/v1/health/checks/{id}", Need::READ_OBJECT, get(services::checks)),
        ("/v1/health/state/{id}", Need::READ_OBJECT, get(services::checks_in_state)),
        ("/v1/kv/", READ_KEYS, get(kv::root)),
        ("/v1/kv/{*id}", READ_KEYS, get(kv::key)),
        ("/v1/agent/self", READ_ANY, get(agent)),
        ("/v1/status/leader", Need::Public, get(leader)),
    ]
}

pub fn router(api: &Arc<Api>) -> Router {
    let add_route = |router: Router<_>, (path, need, handler): (_, _, MethodRouter<_>)| {
        let state = Gate { api: Arc::clone(api), need, allows_isolated_tasks: !matches!(need, Need::Variables(_)) };
        router.route(path, handler.route_layer(from_fn_with_state(state, gate)))
    };
    (table().into_iter().fold(Router::new(), add_route))
        .fallback(async || (StatusCode::NOT_FOUND, UNSERVED))
        .method_not_allowed_fallback(async || (StatusCode::METHOD_NOT_ALLOWED, READ_ONLY))
        .with_state(Arc::clone(api))
        .layer(map_response(rename_headers))
        .layer(from_fn_with_state(Arc::clone(api), guard))
        .layer(from_fn_with_state(Arc::clone(api), record_denials))
}

async fn rename_headers(mut response: Response) -> Response {
    for (nomad_name, consul_name) in [
        ("x-nomad-index", "x-consul-index"),
        ("x-nomad-knownleader", "x-consul-knownleader"),
        ("x-nomad-lastcontact", "x-consul-lastcontact"),
    ] {
        if let Some(value) = response.headers_mut().remove(nomad_name) {
            response.headers_mut().insert(consul_name, value);
        }
    }
    response
}

async fn datacenters(read: Read) -> Result<Response> {
    read.one(Watch::Nodes, |cluster| Ok(catalog::datacenters(cluster))).await
}

/// Clients call this route to learn the datacenter's name. An api service is in no datacenter, so it returns the
/// alphabetically first datacenter that has a ready node.
async fn agent(read: Read) -> Result<Response> {
    read.one(Watch::Nodes, |cluster| {
        let datacenter = catalog::datacenters(cluster).pop_first();
        let name = &read.api.config.name;
        let config = json!({"Datacenter": datacenter.unwrap_or("dc1".into()), "NodeName": name, "Server": true});
        Ok(json!({"Config": config, "Member": {"Name": name}, "Meta": {}}))
    })
    .await
}
