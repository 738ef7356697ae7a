//! The route table, and the router that is built from it.

mod acl;
pub(crate) mod agent;
mod allocs;
mod client;
mod deployments;
mod evals;
pub(crate) mod events;
mod exec;
mod files;
mod gc;
mod glance;
mod jobs;
mod keyring;
mod launch;
mod log;
mod logs;
mod nodes;
mod operator;
mod paths;
mod plan;
mod projections;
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
mod tags;
mod variables;
mod versions;
mod why;

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::middleware::{from_fn_with_state, map_request_with_state};
use axum::routing::{MethodFilter, MethodRouter, on};
use orch_model::acl::{Capability, Level, PoolCapability, VariableCapability};

use crate::Api;
use crate::access::Need;
use crate::access::gate::{Gate, gate};
use crate::error::Error;
use crate::http::guard::guard;
use crate::http::receive;

/// All that an isolated task may use where tokens are not in use. The event stream checks its topics itself.
const FOR_TASKS: &[&str] = &[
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
    /// Its variable part is `{id}`. The route of a tag also has `{tag}`.
    pub path: &'static str,
    pub need: Need,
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

    fn at<T: 'static>(self, path: &'static str, need: Need, handler: impl Handler<T, Arc<Api>>) -> Route {
        let filter = match self {
            Self::Get => MethodFilter::GET,
            Self::Put => MethodFilter::PUT.or(MethodFilter::POST),
            Self::Delete => MethodFilter::DELETE,
        };
        Route { verb: self, path, need, handler: on(filter, handler) }
    }
}

/// Everything that is served, and what a caller needs for it.
#[expect(clippy::too_many_lines, reason = "one line a route")]
pub fn table() -> Vec<Route> {
    use Capability::*;
    use Verb::*;
    vec![
        Get.at("/v1/jobs", Need::Namespace(&[ListJobs]), jobs::list),
        Put.at("/v1/jobs", Need::Object(&[SubmitJob, RegisterJob]), submit::register),
        Put.at("/v1/jobs/parse", Need::Namespace(&[ParseJob, SubmitJob]), submit::parse),
        Put.at("/v1/validate/job", Need::READ_OBJECT, submit::validate),
        Get.at("/v1/job/{id}", Need::READ_JOB, jobs::read),
        Put.at("/v1/job/{id}", Need::Object(&[SubmitJob, RegisterJob]), submit::register_at),
        Delete.at("/v1/job/{id}", Need::Namespace(&[SubmitJob, DeregisterJob, PurgeJob]), jobs::stop),
        Get.at("/v1/job/{id}/summary", Need::READ_JOB, jobs::summary),
        Get.at("/v1/job/{id}/versions", Need::READ_JOB, versions::list),
        Get.at("/v1/job/{id}/submission", Need::READ_JOB, source::read),
        Get.at("/v1/job/{id}/actions", Need::READ_JOB, exec::actions),
        Get.at("/v1/job/{id}/action", Need::Object(&[AllocExec]), exec::action),
        Get.at("/v1/job/{id}/allocations", Need::READ_JOB, allocs::of_job),
        Get.at("/v1/job/{id}/evaluations", Need::READ_JOB, evals::of_job),
        Put.at("/v1/job/{id}/evaluate", Need::Namespace(&[SubmitJob, EvaluateJob]), jobs::evaluate),
        Put.at("/v1/job/{id}/dispatch", Need::Namespace(&[DispatchJob]), launch::dispatch),
        Put.at(
            "/v1/job/{id}/periodic/force",
            Need::Namespace(&[DispatchJob, SubmitJob, ForcePeriodicJob]),
            launch::force,
        ),
        Get.at("/v1/job/{id}/deployment", Need::READ_JOB, deployments::latest),
        Get.at("/v1/job/{id}/deployments", Need::READ_JOB, deployments::of_job),
        Put.at("/v1/job/{id}/plan", Need::Object(&[SubmitJob, PlanJob]), plan::plan),
        Put.at("/v1/job/{id}/revert", Need::Namespace(&[SubmitJob, RevertJob]), versions::revert),
        Put.at("/v1/job/{id}/stable", Need::Namespace(&[SubmitJob, StableJob]), versions::set_stability),
        Put.at("/v1/job/{id}/versions/{tag}/tag", Need::Namespace(&[SubmitJob, TagJobVersion]), tags::apply),
        Delete.at("/v1/job/{id}/versions/{tag}/tag", Need::Namespace(&[SubmitJob, TagJobVersion]), tags::unset),
        Get.at("/v1/job/{id}/scale", Need::Namespace(&[ReadJobScaling, ReadJob]), scaling::status),
        Put.at("/v1/job/{id}/scale", Need::Namespace(&[ScaleJob, SubmitJob]), scaling::scale),
        Get.at("/v1/scaling/policies", Need::Namespace(&[ListScalingPolicies, ReadJob]), scaling::policies),
        Get.at("/v1/scaling/policy/{id}", Need::Object(&[ReadScalingPolicy, ReadJob]), scaling::policy),
        Get.at("/v1/services", Need::READ_JOB, services::list),
        Get.at("/v1/service/{id}", Need::READ_JOB, services::read),
        Get.at("/v1/job/{id}/services", Need::READ_JOB, services::of_job),
        Get.at("/v1/allocation/{id}/services", Need::READ_OBJECT, services::of_alloc),
        Get.at("/v1/vars", Need::Variables(VariableCapability::List), variables::list),
        Get.at(variables::ROUTE, Need::Variables(VariableCapability::Read), variables::read),
        Put.at(variables::ROUTE, Need::Variables(VariableCapability::Write), variables::set),
        Delete.at(variables::ROUTE, Need::Variables(VariableCapability::Destroy), variables::delete),
        Get.at("/v1/deployments", Need::READ_JOB, deployments::list),
        Get.at("/v1/deployment/{id}", Need::READ_OBJECT, deployments::read),
        Get.at("/v1/deployment/allocations/{id}", Need::READ_OBJECT, deployments::allocations),
        Put.at("/v1/deployment/promote/{id}", Need::Object(&[SubmitJob, PromoteDeployment]), deployments::promote),
        Put.at("/v1/deployment/pause/{id}", Need::Object(&[SubmitJob, PauseDeployment]), deployments::pause),
        Put.at("/v1/deployment/fail/{id}", Need::Object(&[SubmitJob, FailDeployment]), deployments::fail),
        Put.at(
            "/v1/deployment/allocation-health/{id}",
            Need::Object(&[SubmitJob, SetAllocHealthDeployment]),
            deployments::judge,
        ),
        Get.at("/v1/allocations", Need::READ_JOB, allocs::list),
        Get.at("/v1/allocation/{id}", Need::READ_OBJECT, allocs::read),
        Get.at("/v1/allocation/{id}/checks", Need::READ_OBJECT, client::checks),
        Put.at("/v1/allocation/{id}/stop", Need::Object(&[AllocLifecycle]), allocs::stop),
        Get.at("/v1/evaluations", Need::READ_JOB, evals::list),
        Get.at("/v1/evaluation/{id}", Need::READ_OBJECT, evals::read),
        Get.at("/v1/evaluation/{id}/allocations", Need::READ_OBJECT, allocs::of_eval),
        Get.at("/v1/nodes", Need::READ_NODE, nodes::list),
        Get.at("/v1/node/{id}", Need::READ_NODE, nodes::read),
        Get.at("/v1/node/{id}/allocations", Need::READ_NODE, allocs::of_node),
        Put.at("/v1/node/{id}/eligibility", Need::WRITE_NODE, nodes::set_eligibility),
        Put.at("/v1/node/{id}/drain", Need::WRITE_NODE, nodes::drain),
        Put.at("/v1/node/{id}/purge", Need::WRITE_NODE, nodes::purge),
        Get.at("/v1/operator/scheduler/configuration", Need::Operator(Level::Read), operator::read),
        Put.at("/v1/operator/scheduler/configuration", Need::Operator(Level::Write), operator::set),
        Get.at("/v1/client/fs/logs/{id}", Need::Object(&[ReadLogs, ReadFs]), logs::read),
        Get.at("/v1/client/fs/ls/{id}", Need::Object(&[ReadFs]), files::list),
        Get.at("/v1/client/fs/stat/{id}", Need::Object(&[ReadFs]), files::stat),
        Get.at("/v1/client/fs/cat/{id}", Need::Object(&[ReadFs]), files::read),
        Get.at("/v1/client/fs/readat/{id}", Need::Object(&[ReadFs]), files::read),
        Get.at("/v1/client/fs/stream/{id}", Need::Object(&[ReadFs]), files::stream),
        Get.at("/v1/client/allocation/{id}/exec", Need::Object(&[AllocExec]), exec::in_alloc),
        Get.at("/v1/client/allocation/{id}/stats", Need::READ_OBJECT, client::alloc_usage),
        Get.at("/v1/client/stats", Need::READ_NODE, client::host_usage),
        Get.at("/v1/client/allocation/{id}/checks", Need::READ_OBJECT, client::checks),
        Put.at("/v1/client/allocation/{id}/restart", Need::Object(&[AllocLifecycle]), restart::restart),
        Put.at("/v1/client/allocation/{id}/signal", Need::Object(&[AllocLifecycle]), client::signal),
        Get.at("/v1/client/metadata", Need::READ_NODE, client::meta),
        Put.at("/v1/client/metadata", Need::WRITE_NODE, client::set_meta),
        Put.at("/v1/search", Need::SEARCH, search::by_prefix),
        Put.at("/v1/search/fuzzy", Need::SEARCH, search::by_name),
        Get.at("/v1/status/leader", Need::Public, agent::leader),
        Get.at("/v1/regions", Need::Public, agent::regions),
        Get.at("/v1/agent/health", Need::Public, agent::health),
        Get.at("/v1/metrics", Need::Public, status::metrics),
        Get.at("/metrics", Need::Public, status::metrics),
        Get.at("/v1/agent/self", Need::Agent(Level::Read), agent::own),
        Get.at("/v1/agent/members", Need::READ_NODE, agent::members),
        Get.at("/v1/namespaces", Need::Object(Need::IN_NAMESPACE), scopes::namespaces),
        Put.at("/v1/namespace", Need::Management, scopes::set_namespace),
        Get.at("/v1/namespace/{id}", Need::Object(Need::IN_NAMESPACE), scopes::namespace),
        Put.at("/v1/namespace/{id}", Need::Management, scopes::set_namespace_at),
        Delete.at("/v1/namespace/{id}", Need::Management, scopes::delete_namespace),
        Get.at("/v1/node/pools", Need::Pool(PoolCapability::Read), scopes::pools),
        Put.at("/v1/node/pools", Need::Pool(PoolCapability::Write), scopes::set_pool),
        Get.at("/v1/node/pool/{id}", Need::Pool(PoolCapability::Read), scopes::pool),
        Put.at("/v1/node/pool/{id}", Need::Pool(PoolCapability::Write), scopes::set_pool_at),
        Delete.at("/v1/node/pool/{id}", Need::Pool(PoolCapability::Delete), scopes::delete_pool),
        Get.at("/v1/node/pool/{id}/nodes", Need::READ_NODE, scopes::nodes_in_pool),
        Get.at("/v1/node/pool/{id}/jobs", Need::Namespace(&[ListJobs]), scopes::jobs_in_pool),
        Put.at("/v1/acl/bootstrap", Need::Public, acl::tokens::bootstrap),
        Get.at("/v1/acl/policies", Need::Token, acl::policies::list),
        Get.at("/v1/acl/policy/{id}", Need::Token, acl::policies::read),
        Put.at("/v1/acl/policy/{id}", Need::Management, acl::policies::set),
        Delete.at("/v1/acl/policy/{id}", Need::Management, acl::policies::delete),
        Get.at("/v1/acl/tokens", Need::Management, acl::tokens::list),
        Put.at("/v1/acl/token", Need::Management, acl::tokens::create),
        Get.at("/v1/acl/token/self", Need::Token, acl::tokens::own),
        Get.at("/v1/acl/token/{id}", Need::Token, acl::tokens::read),
        Put.at("/v1/acl/token/{id}", Need::Management, acl::tokens::change),
        Delete.at("/v1/acl/token/{id}", Need::Management, acl::tokens::delete),
        Put.at("/v1/system/gc", Need::Management, gc::collect),
        Get.at("/v1/event/stream", Need::READ_EVENTS, stream::subscribe),
        Get.at("/v1/orch/events", Need::READ_EVENTS, events::stream),
        Get.at("/v1/orch/head", Need::READ_EVENTS, glance::head),
        Get.at("/v1/orch/overview", Need::READ_NODE, glance::overview),
        Get.at("/v1/orch/packing", Need::READ_NODE, glance::packing),
        Get.at("/v1/orch/log", Need::READ_EVENTS, events::extent),
        Get.at("/v1/orch/log/verify", Need::Operator(Level::Write), log::verify),
        Get.at("/v1/orch/log/backup", Need::Management, log::backup),
        Get.at("/v1/orch/keyring", Need::Management, keyring::list),
        Get.at("/v1/orch/keyring/export", Need::Management, keyring::export),
        Put.at("/v1/orch/keyring/rotate", Need::Management, keyring::rotate),
        Delete.at("/v1/orch/keyring/key/{id}", Need::Management, keyring::remove),
        Put.at("/v1/orch/log/recover", Need::Management, recover::recover),
        Get.at("/v1/orch/replay", Need::Management, replay::page),
        Get.at("/v1/orch/why/{id}", Need::READ_EVENTS, why::tell),
        Get.at("/v1/orch/status", Need::Operator(Level::Read), status::status),
        Get.at("/v1/orch/projections", Need::Operator(Level::Read), projections::list),
        Put.at("/v1/orch/projections/rebuild", Need::Operator(Level::Write), projections::rebuild),
        Put.at("/v1/orch/projections/verify", Need::Operator(Level::Write), projections::verify),
        Get.at("/v1/orch/orphans", Need::READ_NODE, gc::orphans),
        Put.at("/v1/orch/orphans/{id}/end", Need::WRITE_NODE, strays::end),
    ]
}

pub(crate) fn router(api: &Arc<Api>) -> Router {
    let table = table();
    let endings = paths::JobEndings::of(&table);
    let gated = |router: Router<_>, Route { path, need, handler, .. }| {
        let state = Gate { api: Arc::clone(api), need, is_for_tasks: FOR_TASKS.contains(&path) };
        let path = if path == variables::ROUTE { "/v1/var/{*id}" } else { path };
        // The gate comes first, so that nobody takes room without a token.
        let handler = handler.route_layer(from_fn_with_state(Arc::clone(api), receive));
        router.route(path, handler.route_layer(from_fn_with_state(state, gate)))
    };
    let routes = (table.into_iter().fold(Router::new(), gated))
        .fallback(async || Error::UnknownRoute)
        .method_not_allowed_fallback(async || Error::WrongMethod)
        .with_state(Arc::clone(api));
    // A router's own layers run after it has matched the path, so the path is mended in a router around it.
    Router::new()
        .fallback_service(routes)
        .layer(map_request_with_state(endings, paths::prepare))
        .layer(from_fn_with_state(Arc::clone(api), guard))
        .merge(crate::console::router())
}
