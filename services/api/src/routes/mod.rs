//! The route table, and the router that is built from it.

mod agent;
mod allocs;
mod evals;
mod events;
mod gc;
mod jobs;
mod logs;
mod nodes;
mod projections;
mod replay;
pub(crate) mod stream;
mod submit;
mod why;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::{Method, Uri};
use axum::middleware::{from_fn_with_state, map_request_with_state};
use axum::routing::{MethodFilter, MethodRouter, on};

use crate::Api;
use crate::error::Error;
use crate::http::guard::guard;

const JOB: &str = "/v1/job/{id}";

/// What follows a job's ID in the routes of Nomad's that orch does not serve. None may pass for a part of the ID.
const UNSERVED_JOB_ROUTES: &[&str] = &[
    "/action",
    "/actions",
    "/dispatch",
    "/dispatch/payload",
    "/periodic/force",
    "/plan",
    "/revert",
    "/scale",
    "/services",
    "/stable",
    "/submission",
];

pub struct Route {
    pub verb: Verb,
    /// It has at most one variable part, `{id}`.
    pub path: &'static str,
    handler: MethodRouter<Arc<Api>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    /// PUT and POST alike.
    Put,
    Delete,
}

impl Verb {
    pub fn methods(self) -> &'static [Method] {
        match self {
            Self::Get => &[Method::GET],
            Self::Put => &[Method::PUT, Method::POST],
            Self::Delete => &[Method::DELETE],
        }
    }

    fn at<T: 'static>(self, path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Route {
        let filter = match self {
            Self::Get => MethodFilter::GET,
            Self::Put => MethodFilter::PUT.or(MethodFilter::POST),
            Self::Delete => MethodFilter::DELETE,
        };
        Route { verb: self, path, handler: on(filter, handler) }
    }
}

/// Everything that is served.
pub fn table() -> Vec<Route> {
    use Verb::*;
    vec![
        Get.at("/v1/jobs", jobs::list),
        Put.at("/v1/jobs", submit::register),
        Put.at("/v1/jobs/parse", submit::parse),
        Put.at("/v1/validate/job", submit::validate),
        Get.at("/v1/job/{id}", jobs::read),
        Put.at("/v1/job/{id}", submit::register_at),
        Delete.at("/v1/job/{id}", jobs::stop),
        Get.at("/v1/job/{id}/summary", jobs::summary),
        Get.at("/v1/job/{id}/versions", jobs::versions),
        Get.at("/v1/job/{id}/allocations", allocs::of_job),
        Get.at("/v1/job/{id}/evaluations", evals::of_job),
        Put.at("/v1/job/{id}/evaluate", jobs::evaluate),
        Get.at("/v1/job/{id}/deployment", jobs::deployment),
        Get.at("/v1/job/{id}/deployments", jobs::deployments),
        Get.at("/v1/allocations", allocs::list),
        Get.at("/v1/allocation/{id}", allocs::read),
        Put.at("/v1/allocation/{id}/stop", allocs::stop),
        Get.at("/v1/evaluations", evals::list),
        Get.at("/v1/evaluation/{id}", evals::read),
        Get.at("/v1/evaluation/{id}/allocations", allocs::of_eval),
        Get.at("/v1/nodes", nodes::list),
        Get.at("/v1/node/{id}", nodes::read),
        Get.at("/v1/node/{id}/allocations", allocs::of_node),
        Put.at("/v1/node/{id}/eligibility", nodes::set_eligibility),
        Get.at("/v1/client/fs/logs/{id}", logs::read),
        Get.at("/v1/status/leader", agent::leader),
        Get.at("/v1/regions", agent::regions),
        Get.at("/v1/agent/health", agent::health),
        Get.at("/v1/namespaces", agent::namespaces),
        Put.at("/v1/system/gc", gc::collect),
        Get.at("/v1/event/stream", stream::subscribe),
        Get.at("/v1/orch/events", events::stream),
        Get.at("/v1/orch/log", events::extent),
        Get.at("/v1/orch/replay", replay::page),
        Get.at("/v1/orch/why/{id}", why::tell),
        Get.at("/v1/orch/projections", projections::list),
        Put.at("/v1/orch/projections/rebuild", projections::rebuild),
        Put.at("/v1/orch/projections/verify", projections::verify),
        Get.at("/v1/orch/orphans", gc::orphans),
    ]
}

pub(crate) fn router(api: &Arc<Api>) -> Router {
    let table = table();
    let served = table.iter().filter_map(|route| route.path.strip_prefix(JOB));
    let endings: Arc<[&str]> = served.chain(UNSERVED_JOB_ROUTES.iter().copied()).collect();
    let routes = (table.into_iter().fold(Router::new(), |router, route| router.route(route.path, route.handler)))
        .fallback(async || Error::UnknownRoute)
        .method_not_allowed_fallback(async || Error::WrongMethod)
        .with_state(Arc::clone(api));
    // A router's own layers run after it has matched the path, so the path is mended in a router around it.
    Router::new()
        .fallback_service(routes)
        .layer(map_request_with_state(endings, mend_path))
        .layer(from_fn_with_state(Arc::clone(api), guard))
}

async fn mend_path(State(endings): State<Arc<[&'static str]>>, mut request: Request) -> Request {
    if let Some(uri) = escape_job_id(request.uri(), &endings) {
        *request.uri_mut() = uri;
    }
    request
}

/// Some clients leave the slashes in a job's ID as they are. The ID is then all that comes before a route's ending.
/// The path is still escaped here, so an escaped slash never starts an ending.
fn escape_job_id(uri: &Uri, endings: &[&str]) -> Option<Uri> {
    let rest = uri.path().strip_prefix("/v1/job/")?;
    let id = endings.iter().filter_map(|ending| rest.strip_suffix(ending)).min_by_key(|id| id.len())?;
    let (ending, query) = (&rest[id.len()..], uri.query().unwrap_or_default());
    id.contains('/').then(|| format!("/v1/job/{}{ending}?{query}", id.replace('/', "%2F")).parse().ok())?
}
