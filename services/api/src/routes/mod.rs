//! The routes of the HTTP API: the table that lists them, their handlers, and the router that is built from the table.

mod acl;
pub(crate) mod agent;
mod allocs;
mod audit;
mod checkpoint;
mod client;
mod deployments;
mod diff;
mod evals;
pub(crate) mod events;
mod exec;
mod files;
mod gc;
mod handler;
mod jobs;
mod keyring;
mod launch;
mod log;
mod logs;
mod nodes;
#[cfg(test)]
mod openapi;
mod operator;
mod overview;
mod paths;
mod plan;
mod projections;
mod rebalance;
mod recent;
mod recover;
mod replay;
mod restart;
mod scaling;
mod scopes;
mod search;
mod services;
mod source;
mod status;
mod strays;
pub(crate) mod stream;
mod submit;
mod table;
mod tags;
mod variables;
mod versions;
mod whatif;
mod whereabouts;
mod why;

use std::sync::Arc;

use axum::Router;
use axum::http::Method;
use axum::middleware::{from_fn_with_state, map_request_with_state};
use axum::routing::{MethodFilter, on};

use self::handler::BoxedHandler;
pub use self::table::table;
use crate::Api;
use crate::access::Need;
use crate::access::gate::{Gate, gate};
use crate::audit::record_denials;
use crate::error::Error;
use crate::http::guard::guard;
use crate::http::receive;

/// The only routes that an isolated task may use while ACLs are off. The handler of the event stream allows such a task
/// only the `Service` topic.
const OPEN_TO_TASKS: &[&str] = &[
    "/v1/services",
    "/v1/service/{id}",
    "/v1/event/stream",
    "/v1/status/leader",
    "/v1/regions",
    "/v1/agent/health",
    "/v1/metrics",
    "/metrics",
];

pub struct Route {
    pub verb: Verb,
    /// The path, with `{id}` for its variable segment. The route of a version's tag also has `{tag}`.
    pub path: &'static str,
    /// The right that a caller must have.
    pub need: Need,
    handler: BoxedHandler,
    #[cfg(test)]
    doc: openapi::RouteDoc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    /// PUT or POST, which Nomad treats alike.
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

    fn method_filter(self) -> MethodFilter {
        match self {
            Self::Get => MethodFilter::GET,
            Self::Put => MethodFilter::PUT.or(MethodFilter::POST),
            Self::Delete => MethodFilter::DELETE,
        }
    }
}

pub(crate) fn router(api: &Arc<Api>) -> Router {
    let table = table();
    let job_suffixes = paths::JobPathSuffixes::of(&table);
    let mut routes = Router::new();
    for Route { verb, path, need, handler, .. } in table {
        let gate_state = Gate { api: Arc::clone(api), need, allows_isolated_tasks: OPEN_TO_TASKS.contains(&path) };
        // The last layer runs first. So access is checked before the body is read, and a caller without a token cannot
        // use up the memory for bodies.
        let service = on(verb.method_filter(), handler)
            .route_layer(from_fn_with_state(Arc::clone(api), receive))
            .route_layer(from_fn_with_state(gate_state, gate));
        // Unlike other IDs, a variable's path is all the rest of the request's path.
        routes = routes.route(if path == "/v1/var/{id}" { "/v1/var/{*id}" } else { path }, service);
    }
    let routes = routes
        .fallback(async || Error::UnknownRoute)
        .method_not_allowed_fallback(async || Error::WrongMethod)
        .with_state(Arc::clone(api));
    // A router's own layers run after it has matched the path, so the path is rewritten in an outer router.
    Router::new()
        .fallback_service(routes)
        .layer(map_request_with_state(job_suffixes, paths::rewrite_or_refuse))
        .layer(from_fn_with_state(Arc::clone(api), guard))
        .layer(from_fn_with_state(Arc::clone(api), record_denials))
        .merge(crate::console::router())
}
