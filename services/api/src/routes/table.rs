//! Every route that the api serves, with the right that it needs and its entry in `docs/reference/openapi.json`.

use orch_model::acl::Capability::*;
use orch_model::acl::{Level, PoolCapability, VariableCapability};
#[cfg(test)]
use orch_nomad::{
    WriteReply, acl::*, agent::*, alloc::*, audit::*, deployment::*, eval::*, event::*, file::*, history::*, job::*,
    keyring::*, node::*, operator::*, orphan::*, plan::*, rebalance::*, scaling::*, scope::*, search::*, service::*,
    status::*, usage::*, variable::*, whatif::*,
};

use super::handler::IntoBoxedHandler;
#[cfg(test)]
use super::openapi::{RouteDoc, bodies::*, parameters};
use super::*;

/// Builds the table. A route's summary, query parameters and body types are compiled only for the test that generates
/// the OpenAPI file. `query` names constants of `openapi::parameters`, and `reply ()` is the body `null`.
macro_rules! routes {
    ($(
        #[doc = $summary:literal]
        $verb:ident $path:literal => $handler:path, $need:expr;
        $(query [$($query:ident),+],)? $(body $body:ty,)? reply $reply:ty;
    )*) => {
        vec![$(Route {
            verb: Verb::$verb,
            path: $path,
            need: $need,
            handler: $handler.into_boxed(),
            #[cfg(test)]
            doc: RouteDoc {
                summary: $summary,
                query: &[$($((stringify!($query), parameters::$query)),+)?],
                request: None$(.or(Some(schemars::SchemaGenerator::subschema_for::<$body> as _)))?,
                responses: <$reply as ReplyBody>::responses,
            },
        }),*]
    };
}

pub fn table() -> Vec<Route> {
    [
        job_routes(),
        version_routes(),
        deployment_and_eval_routes(),
        alloc_routes(),
        node_routes(),
        service_and_variable_routes(),
        scope_routes(),
        acl_routes(),
        cluster_routes(),
        forecast_routes(),
        history_routes(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn job_routes() -> Vec<Route> {
    routes! {
        /// Lists jobs.
        Get "/v1/jobs" => jobs::list, Need::Namespace(&[ListJobs]);
            query [NAMESPACE, READ, PAGING, PREFIX, JOB_LIST], reply Vec<JobStub>;
        /// Registers a job.
        Put "/v1/jobs" => submit::register, Need::Object(&[SubmitJob, RegisterJob]);
            query [NAMESPACE], body JobRequest, reply JobWriteReply;
        /// Converts a job file to JSON.
        Put "/v1/jobs/parse" => submit::parse, Need::Namespace(&[ParseJob, SubmitJob]);
            query [NAMESPACE], body ParseRequest, reply JobJson;
        /// Checks a job as registering it would, and lists its problems.
        Put "/v1/validate/job" => submit::validate, Need::READ_OBJECT;
            query [NAMESPACE], body JobRequest, reply ValidateReply;
        /// Reads a job.
        Get "/v1/job/{id}" => jobs::read, Need::READ_JOB;
            query [NAMESPACE, READ], reply Job;
        /// Registers the job with this ID.
        Put "/v1/job/{id}" => submit::register_by_id, Need::Object(&[SubmitJob, RegisterJob]);
            query [NAMESPACE], body JobRequest, reply JobWriteReply;
        /// Stops a job.
        Delete "/v1/job/{id}" => jobs::stop, Need::Namespace(&[SubmitJob, DeregisterJob, PurgeJob]);
            query [NAMESPACE, JOB_STOP, STOP], reply JobStopReply;
        /// Shows what registering a job would change.
        Put "/v1/job/{id}/plan" => plan::plan, Need::Object(&[SubmitJob, PlanJob]);
            query [NAMESPACE], body JobRequest, reply PlanReply;
        /// Counts a job's allocs by group and status.
        Get "/v1/job/{id}/summary" => jobs::summary, Need::READ_JOB;
            query [NAMESPACE, READ], reply JobSummary;
        /// Lists a job's actions.
        Get "/v1/job/{id}/actions" => exec::actions, Need::READ_JOB;
            query [NAMESPACE, READ], reply Vec<JobAction>;
        /// Runs one of a job's actions inside a task.
        Get "/v1/job/{id}/action" => exec::action, Need::Object(&[AllocExec]);
            query [NAMESPACE, TASK, ACTION], reply WebSocket;
        /// Creates an eval for a job.
        Put "/v1/job/{id}/evaluate" => jobs::evaluate, Need::Namespace(&[SubmitJob, EvaluateJob]);
            query [NAMESPACE], body EvaluateRequest, reply JobWriteReply;
        /// Launches a child of a parameterized job.
        Put "/v1/job/{id}/dispatch" => launch::dispatch, Need::Namespace(&[DispatchJob]);
            query [NAMESPACE, DISPATCH], body DispatchRequest, reply DispatchReply;
        /// Launches a child of a periodic job now.
        Put "/v1/job/{id}/periodic/force" => launch::force,
            Need::Namespace(&[DispatchJob, SubmitJob, ForcePeriodicJob]);
            query [NAMESPACE], reply JobWriteReply;
    }
}

fn version_routes() -> Vec<Route> {
    routes! {
        /// Lists a job's versions, newest first.
        Get "/v1/job/{id}/versions" => versions::list, Need::READ_JOB;
            query [NAMESPACE, READ, DIFFS], reply JobVersions;
        /// Reads the file that a version of a job was submitted from.
        Get "/v1/job/{id}/submission" => source::read, Need::READ_JOB;
            query [NAMESPACE, READ, VERSION], reply JobSubmission;
        /// Registers an earlier version of a job again.
        Put "/v1/job/{id}/revert" => versions::revert, Need::Namespace(&[SubmitJob, RevertJob]);
            query [NAMESPACE], body RevertRequest, reply JobWriteReply;
        /// Marks a version of a job as stable or not.
        Put "/v1/job/{id}/stable" => versions::set_stability, Need::Namespace(&[SubmitJob, StableJob]);
            query [NAMESPACE], body StabilityRequest, reply WriteReply;
        /// Tags a version of a job.
        Put "/v1/job/{id}/versions/{tag}/tag" => tags::apply, Need::Namespace(&[SubmitJob, TagJobVersion]);
            query [NAMESPACE], body TagRequest, reply TagReply;
        /// Removes a tag.
        Delete "/v1/job/{id}/versions/{tag}/tag" => tags::unset, Need::Namespace(&[SubmitJob, TagJobVersion]);
            query [NAMESPACE], reply TagReply;
        /// Reads the counts of a job's groups, and their scaling events.
        Get "/v1/job/{id}/scale" => scaling::status, Need::Namespace(&[ReadJobScaling, ReadJob]);
            query [NAMESPACE, READ], reply ScaleStatus;
        /// Changes the count of a group, or records a scaling event.
        Put "/v1/job/{id}/scale" => scaling::scale, Need::Namespace(&[ScaleJob, SubmitJob]);
            query [NAMESPACE], body ScaleRequest, reply JobWriteReply;
        /// Lists scaling policies.
        Get "/v1/scaling/policies" => scaling::policies, Need::Namespace(&[ListScalingPolicies, ReadJob]);
            query [NAMESPACE, READ, PAGING, PREFIX, OF_JOB, POLICY_TYPE], reply Vec<ScalingPolicy>;
        /// Reads a scaling policy.
        Get "/v1/scaling/policy/{id}" => scaling::policy, Need::Object(&[ReadScalingPolicy, ReadJob]);
            query [READ], reply ScalingPolicy;
    }
}

fn deployment_and_eval_routes() -> Vec<Route> {
    routes! {
        /// Reads a job's latest deployment, or null if it has none.
        Get "/v1/job/{id}/deployment" => deployments::latest, Need::READ_JOB;
            query [NAMESPACE, READ], reply Option<Deployment>;
        /// Lists a job's deployments.
        Get "/v1/job/{id}/deployments" => deployments::of_job, Need::READ_JOB;
            query [NAMESPACE, READ, PAGING, ALL], reply Vec<Deployment>;
        /// Lists deployments.
        Get "/v1/deployments" => deployments::list, Need::READ_JOB;
            query [NAMESPACE, READ, PAGING, PREFIX], reply Vec<Deployment>;
        /// Reads a deployment.
        Get "/v1/deployment/{id}" => deployments::read, Need::READ_OBJECT;
            query [READ], reply Deployment;
        /// Lists a deployment's allocs.
        Get "/v1/deployment/allocations/{id}" => allocs::of_deployment, Need::READ_OBJECT;
            query [READ, PAGING, ALLOC_STUB], reply Vec<Allocation>;
        /// Promotes a deployment's canaries.
        Put "/v1/deployment/promote/{id}" => deployments::promote, Need::Object(&[SubmitJob, PromoteDeployment]);
            body PromoteRequest, reply DeploymentUpdateReply;
        /// Pauses or resumes a deployment.
        Put "/v1/deployment/pause/{id}" => deployments::pause, Need::Object(&[SubmitJob, PauseDeployment]);
            body PauseRequest, reply DeploymentUpdateReply;
        /// Marks a deployment as failed.
        Put "/v1/deployment/fail/{id}" => deployments::fail, Need::Object(&[SubmitJob, FailDeployment]);
            reply DeploymentUpdateReply;
        /// Marks allocs of a deployment as healthy or unhealthy.
        Put "/v1/deployment/allocation-health/{id}" => deployments::set_alloc_health,
            Need::Object(&[SubmitJob, SetAllocHealthDeployment]);
            body AllocHealthRequest, reply DeploymentUpdateReply;
        /// Lists a job's evals.
        Get "/v1/job/{id}/evaluations" => evals::of_job, Need::READ_JOB;
            query [NAMESPACE, READ, PAGING, ALL, EVAL_STATUS], reply Vec<Evaluation>;
        /// Lists evals.
        Get "/v1/evaluations" => evals::list, Need::READ_JOB;
            query [NAMESPACE, READ, PAGING, PREFIX, OF_JOB, EVAL_STATUS], reply Vec<Evaluation>;
        /// Reads an eval.
        Get "/v1/evaluation/{id}" => evals::read, Need::READ_OBJECT;
            query [READ, RELATED], reply Evaluation;
        /// Lists the allocs that an eval's plan placed or updated.
        Get "/v1/evaluation/{id}/allocations" => allocs::of_eval, Need::READ_OBJECT;
            query [READ, PAGING, ALLOC_STUB], reply Vec<Allocation>;
    }
}

fn alloc_routes() -> Vec<Route> {
    routes! {
        /// Lists a job's allocs.
        Get "/v1/job/{id}/allocations" => allocs::of_job, Need::READ_JOB;
            query [NAMESPACE, READ, PAGING, ALL, ALLOC_STUB], reply Vec<Allocation>;
        /// Lists allocs.
        Get "/v1/allocations" => allocs::list, Need::READ_JOB;
            query [NAMESPACE, READ, PAGING, PREFIX, ALLOC_STUB], reply Vec<Allocation>;
        /// Reads an alloc.
        Get "/v1/allocation/{id}" => allocs::read, Need::READ_OBJECT;
            query [READ], reply WholeAllocation;
        /// Reads the results of an alloc's health checks.
        Get "/v1/allocation/{id}/checks" => allocs::checks, Need::READ_OBJECT;
            query [READ], reply CheckResults;
        /// Reads the results of an alloc's health checks, under the path of Nomad's client API.
        Get "/v1/client/allocation/{id}/checks" => allocs::checks, Need::READ_OBJECT;
            query [READ], reply CheckResults;
        /// Stops an alloc, which the scheduler then replaces.
        Put "/v1/allocation/{id}/stop" => allocs::stop, Need::Object(&[AllocLifecycle]);
            query [STOP], reply AllocStopReply;
        /// Streams a task's output.
        Get "/v1/client/fs/logs/{id}" => logs::read, Need::Object(&[ReadLogs, ReadFs]);
            query [TASK, LOGS, ORIGIN], reply Stream<StreamFrame>;
        /// Lists a directory of an alloc.
        Get "/v1/client/fs/ls/{id}" => files::list, Need::Object(&[ReadFs]);
            query [PATH], reply Vec<FileInfo>;
        /// Describes a file or a directory of an alloc.
        Get "/v1/client/fs/stat/{id}" => files::stat, Need::Object(&[ReadFs]);
            query [PATH], reply FileInfo;
        /// Reads a file of an alloc.
        Get "/v1/client/fs/cat/{id}" => files::read, Need::Object(&[ReadFs]);
            query [PATH], reply Text;
        /// Reads a part of a file of an alloc.
        Get "/v1/client/fs/readat/{id}" => files::read, Need::Object(&[ReadFs]);
            query [PATH, BYTE_RANGE], reply Text;
        /// Streams a file of an alloc as it grows.
        Get "/v1/client/fs/stream/{id}" => files::stream, Need::Object(&[ReadFs]);
            query [PATH, ORIGIN, FOLLOW_FILE], reply Stream<StreamFrame>;
        /// Runs a command inside a task.
        Get "/v1/client/allocation/{id}/exec" => exec::in_alloc, Need::Object(&[AllocExec]);
            query [TASK, EXEC], reply WebSocket;
        /// Measures the CPU and memory that an alloc is using.
        Get "/v1/client/allocation/{id}/stats" => client::alloc_usage, Need::READ_OBJECT;
            query [ONE_TASK], reply AllocStats;
        /// Restarts an alloc's tasks, and waits until they have started again.
        Put "/v1/client/allocation/{id}/restart" => restart::restart, Need::Object(&[AllocLifecycle]);
            query [DETACH], body RestartRequest, reply WriteReply;
        /// Sends a signal to an alloc's tasks.
        Put "/v1/client/allocation/{id}/signal" => client::signal, Need::Object(&[AllocLifecycle]);
            body SignalRequest, reply WriteReply;
    }
}

fn node_routes() -> Vec<Route> {
    routes! {
        /// Lists nodes.
        Get "/v1/nodes" => nodes::list, Need::READ_NODE;
            query [READ, PAGING, PREFIX, NODE_STUB], reply Vec<Node>;
        /// Reads a node.
        Get "/v1/node/{id}" => nodes::read, Need::READ_NODE;
            query [READ], reply WholeNode;
        /// Lists a node's allocs.
        Get "/v1/node/{id}/allocations" => allocs::of_node, Need::READ_NODE;
            query [READ, PAGING], reply Vec<WholeAllocation>;
        /// Sets whether new allocs may be placed on a node.
        Put "/v1/node/{id}/eligibility" => nodes::set_eligibility, Need::WRITE_NODE;
            body EligibilityRequest, reply NodeUpdateReply;
        /// Starts or cancels a node's drain.
        Put "/v1/node/{id}/drain" => nodes::drain, Need::WRITE_NODE;
            body DrainRequest, reply NodeUpdateReply;
        /// Removes a node that is down, and gives up its allocs.
        Put "/v1/node/{id}/purge" => nodes::purge, Need::WRITE_NODE;
            reply NodeUpdateReply;
        /// Measures what is in use on a node's host.
        Get "/v1/client/stats" => client::host_usage, Need::READ_NODE;
            query [NODE_ID], reply HostStats;
        /// Reads a node's metadata.
        Get "/v1/client/metadata" => client::meta, Need::READ_NODE;
            query [NODE_ID], reply NodeMeta;
        /// Changes a node's metadata.
        Put "/v1/client/metadata" => client::set_meta, Need::WRITE_NODE;
            query [NODE_ID], body NodeMetaRequest, reply NodeMeta;
    }
}

fn service_and_variable_routes() -> Vec<Route> {
    routes! {
        /// Lists the names and tags of services, by namespace.
        Get "/v1/services" => services::list, Need::READ_JOB;
            query [NAMESPACE, READ], reply Vec<NamespaceServices>;
        /// Lists the instances of a service.
        Get "/v1/service/{id}" => services::read, Need::READ_JOB;
            query [NAMESPACE, READ, PAGING, CHOOSE], reply Vec<ServiceRegistration>;
        /// Lists the service instances of a job.
        Get "/v1/job/{id}/services" => services::of_job, Need::READ_JOB;
            query [NAMESPACE, READ], reply Vec<ServiceRegistration>;
        /// Lists the service instances of an alloc.
        Get "/v1/allocation/{id}/services" => services::of_alloc, Need::READ_OBJECT;
            query [READ], reply Vec<ServiceRegistration>;
        /// Lists variables, without their items.
        Get "/v1/vars" => variables::list, Need::Variables(VariableCapability::List);
            query [NAMESPACE, READ, PAGING, PREFIX], reply Vec<Variable>;
        /// Reads the variable at a path.
        Get "/v1/var/{id}" => variables::read, Need::Variables(VariableCapability::Read);
            query [NAMESPACE, READ], reply Variable;
        /// Creates or replaces the variable at a path.
        Put "/v1/var/{id}" => variables::set, Need::Variables(VariableCapability::Write);
            query [NAMESPACE, CAS], body VariableRequest, reply Variable;
        /// Deletes the variable at a path.
        Delete "/v1/var/{id}" => variables::delete, Need::Variables(VariableCapability::Destroy);
            query [NAMESPACE, CAS], reply NoContent;
    }
}

fn scope_routes() -> Vec<Route> {
    routes! {
        /// Lists namespaces.
        Get "/v1/namespaces" => scopes::namespaces, Need::Object(Need::IN_NAMESPACE);
            query [READ, PAGING, PREFIX], reply Vec<Scope>;
        /// Creates or replaces the namespace that the body names.
        Put "/v1/namespace" => scopes::set_namespace, Need::Management;
            body ScopeRequest, reply ();
        /// Reads a namespace.
        Get "/v1/namespace/{id}" => scopes::namespace, Need::Object(Need::IN_NAMESPACE);
            query [READ], reply Scope;
        /// Creates or replaces a namespace.
        Put "/v1/namespace/{id}" => scopes::set_namespace_by_name, Need::Management;
            body ScopeRequest, reply ();
        /// Deletes a namespace that is not in use.
        Delete "/v1/namespace/{id}" => scopes::delete_namespace, Need::Management;
            reply ();
        /// Lists node pools.
        Get "/v1/node/pools" => scopes::pools, Need::Pool(PoolCapability::Read);
            query [READ, PAGING, PREFIX], reply Vec<Scope>;
        /// Creates or replaces the node pool that the body names.
        Put "/v1/node/pools" => scopes::set_pool, Need::Pool(PoolCapability::Write);
            body ScopeRequest, reply ();
        /// Reads a node pool.
        Get "/v1/node/pool/{id}" => scopes::pool, Need::Pool(PoolCapability::Read);
            query [READ], reply Scope;
        /// Creates or replaces a node pool.
        Put "/v1/node/pool/{id}" => scopes::set_pool_by_name, Need::Pool(PoolCapability::Write);
            body ScopeRequest, reply ();
        /// Deletes a node pool that is not in use.
        Delete "/v1/node/pool/{id}" => scopes::delete_pool, Need::Pool(PoolCapability::Delete);
            reply ();
        /// Lists the nodes in a pool.
        Get "/v1/node/pool/{id}/nodes" => scopes::nodes_in_pool, Need::READ_NODE;
            query [READ, PAGING, NODE_STUB], reply Vec<Node>;
        /// Lists the jobs that name a pool.
        Get "/v1/node/pool/{id}/jobs" => scopes::jobs_in_pool, Need::Namespace(&[ListJobs]);
            query [NAMESPACE, READ, PAGING, PREFIX, JOB_LIST], reply Vec<JobStub>;
    }
}

fn acl_routes() -> Vec<Route> {
    routes! {
        /// Creates the first management token. This works only once.
        Put "/v1/acl/bootstrap" => acl::tokens::bootstrap, Need::Public;
            body BootstrapRequest, reply Token;
        /// Lists the policies that the caller may read.
        Get "/v1/acl/policies" => acl::policies::list, Need::Token;
            query [READ, PAGING, PREFIX], reply Vec<Policy>;
        /// Reads a policy. A client token can read those that it has.
        Get "/v1/acl/policy/{id}" => acl::policies::read, Need::Token;
            query [READ], reply Policy;
        /// Creates or replaces a policy.
        Put "/v1/acl/policy/{id}" => acl::policies::set, Need::Management;
            body PolicyRequest, reply ();
        /// Deletes a policy.
        Delete "/v1/acl/policy/{id}" => acl::policies::delete, Need::Management;
            reply ();
        /// Lists tokens, without their secrets.
        Get "/v1/acl/tokens" => acl::tokens::list, Need::Management;
            query [READ, PAGING, PREFIX, GLOBAL], reply Vec<Token>;
        /// Creates a token.
        Put "/v1/acl/token" => acl::tokens::create, Need::Management;
            body TokenRequest, reply Token;
        /// Reads the caller's own token.
        Get "/v1/acl/token/self" => acl::tokens::read_own, Need::Token;
            query [READ], reply Token;
        /// Reads a token by its accessor ID. A client token can read only itself.
        Get "/v1/acl/token/{id}" => acl::tokens::read, Need::Token;
            query [READ], reply Token;
        /// Changes a token's name, type or policies.
        Put "/v1/acl/token/{id}" => acl::tokens::update, Need::Management;
            body TokenRequest, reply Token;
        /// Revokes a token.
        Delete "/v1/acl/token/{id}" => acl::tokens::delete, Need::Management;
            reply ();
        /// Lists the keys that secrets are encrypted with.
        Get "/v1/orch/keyring" => keyring::list, Need::Management;
            reply Vec<KeyInfo>;
        /// Exports the keys that this service has.
        Get "/v1/orch/keyring/export" => keyring::export, Need::Management;
            reply KeyExport;
        /// Creates a new key, and re-encrypts the live secrets with it.
        Put "/v1/orch/keyring/rotate" => keyring::rotate, Need::Management;
            query [FORCE], reply KeyChangeReply;
        /// Removes a retired key.
        Delete "/v1/orch/keyring/key/{id}" => keyring::remove, Need::Management;
            reply KeyChangeReply;
    }
}

fn cluster_routes() -> Vec<Route> {
    routes! {
        /// Reads the scheduler's configuration.
        Get "/v1/operator/scheduler/configuration" => operator::read, Need::Operator(Level::Read);
            query [READ], reply SchedulerConfigReply;
        /// Replaces the scheduler's configuration. Any field of the body may be left out.
        Put "/v1/operator/scheduler/configuration" => operator::set, Need::Operator(Level::Write);
            query [CAS], body SchedulerConfig, reply SchedulerUpdateReply;
        /// Finds up to 20 IDs of each kind by their prefix.
        Put "/v1/search" => search::by_prefix, Need::SEARCH;
            query [NAMESPACE, READ], body SearchRequest, reply SearchReply<String>;
        /// Finds up to 100 names of each kind that contain a text.
        Put "/v1/search/fuzzy" => search::by_name, Need::SEARCH;
            query [NAMESPACE, READ], body SearchRequest, reply SearchReply<FuzzyMatch>;
        /// Reads the name of the scheduler that was elected last.
        Get "/v1/status/leader" => agent::leader, Need::Public;
            query [READ], reply String;
        /// Lists the cluster's one region.
        Get "/v1/regions" => agent::regions, Need::Public;
            reply Vec<String>;
        /// Checks that this service reaches the log and has caught up with it.
        Get "/v1/agent/health" => agent::health, Need::Public;
            reply AgentHealth;
        /// Reads metrics in Prometheus's text format.
        Get "/v1/metrics" => status::metrics, Need::Public;
            query [METRICS], reply Text;
        /// Reads the same metrics at Prometheus's default path.
        Get "/metrics" => status::metrics, Need::Public;
            query [METRICS], reply Text;
        /// Describes this service.
        Get "/v1/agent/self" => agent::describe_self, Need::Agent(Level::Read);
            reply Agent;
        /// Lists the control processes that reply within a second.
        Get "/v1/agent/members" => agent::members, Need::READ_NODE;
            reply Members;
        /// Collects everything that has ended.
        Put "/v1/system/gc" => gc::collect, Need::Management;
            reply Empty;
        /// Summarises the control plane's health and the cluster's pending work.
        Get "/v1/orch/status" => status::status, Need::Operator(Level::Read);
            reply ClusterStatus;
        /// Counts the cluster's objects and resources.
        Get "/v1/orch/overview" => overview::overview, Need::READ_NODE;
            query [READ], reply Overview;
        /// Lists how full each node is.
        Get "/v1/orch/packing" => overview::packing, Need::READ_NODE;
            query [READ, PAGING, PREFIX, NODE_NAME], reply Vec<NodePacking>;
        /// Lists the findings of orphans, oldest first.
        Get "/v1/orch/orphans" => gc::orphans, Need::READ_NODE;
            query [READ, PAGING, OPEN], reply Vec<Finding>;
        /// Ends a stray, or all the strays of a finding.
        Put "/v1/orch/orphans/{id}/end" => strays::end, Need::WRITE_NODE;
            reply Vec<EndedStray>;
    }
}

fn forecast_routes() -> Vec<Route> {
    routes! {
        /// Forecasts what losing, draining or adding nodes, or running jobs, would change.
        Put "/v1/orch/whatif" => whatif::forecast, Need::Any(&[Need::READ_NODE, Need::Object(whatif::MAY_PLAN)]);
            query [NAMESPACE, READ, PROGRESS], body WhatIfRequest, reply WhatIfReply;
        /// Lists the moves that would make spreads and affinities hold better.
        Put "/v1/orch/rebalance/plan" => rebalance::plan, Need::Namespace(whatif::MAY_PLAN);
            query [NAMESPACE, READ, PROGRESS], body RebalancePlanRequest, reply RebalancePlanReply;
        /// Starts to move a job's allocs.
        Put "/v1/job/{id}/rebalance" => rebalance::start, Need::Namespace(&[SubmitJob]);
            query [NAMESPACE], body RebalanceRequest, reply JobWriteReply;
        /// Reads a job's last rebalance, or null if it has had none.
        Get "/v1/job/{id}/rebalance" => rebalance::status, Need::Namespace(&[ReadJob, SubmitJob]);
            query [NAMESPACE, READ], reply Option<RebalanceStatus>;
        /// Cancels a job's rebalance.
        Delete "/v1/job/{id}/rebalance" => rebalance::cancel, Need::Namespace(&[SubmitJob]);
            query [NAMESPACE], reply JobWriteReply;
    }
}

fn history_routes() -> Vec<Route> {
    routes! {
        /// Streams Nomad's events.
        Get "/v1/event/stream" => stream::subscribe, Need::READ_EVENTS;
            query [NAMESPACE, TOPICS], reply Stream<EventFrame>;
        /// Streams the events of the log.
        Get "/v1/orch/events" => events::stream, Need::READ_EVENTS;
            query [NAMESPACE, INDEXES, OF_JOB, EVENTS], reply Lines<LogLine>;
        /// Reads the index of the last record.
        Get "/v1/orch/head" => overview::head, Need::READ_EVENTS;
            query [READ], reply WriteReply;
        /// Shows how much history is kept, and where.
        Get "/v1/orch/log" => events::extent, Need::READ_EVENTS;
            reply HistoryExtent;
        /// Checks the log and the archive for damage.
        Get "/v1/orch/log/verify" => log::verify, Need::CHECK_HISTORY;
            query [PROGRESS], reply LogVerification;
        /// Computes a hash of all history up to an index.
        Get "/v1/orch/log/checkpoint" => checkpoint::read, Need::CHECK_HISTORY;
            query [CHECKPOINT, PROGRESS], reply LogCheckpoint;
        /// Reads a page of the audit trail, newest first.
        Get "/v1/orch/audit" => audit::page, Need::Audit;
            query [AUDIT], reply AuditPage;
        /// Streams a backup of the log and the archive.
        Get "/v1/orch/log/backup" => log::backup, Need::Management;
            reply Binary;
        /// Continues with a log that was rewound or has lost records.
        Put "/v1/orch/log/recover" => recover::recover, Need::Management;
            reply RecoveryReport;
        /// Reads a page of records, with what each one changed.
        Get "/v1/orch/replay" => replay::page, Need::Management;
            query [NAMESPACE, INDEXES, OF_JOB], reply ReplayPage;
        /// Explains what happened to a job, an alloc, an eval, a deployment, a node, a variable or a token.
        Get "/v1/orch/why/{id}" => why::explain, Need::READ_HISTORY;
            query [NAMESPACE, READ, KIND], reply Explanation;
        /// Lists the latest launches of a periodic or parameterized job, and how each ended.
        Get "/v1/orch/launches/{id}" => why::launches, Need::READ_JOB;
            query [NAMESPACE, READ, LAUNCHES], reply Vec<Launch>;
        /// Finds an alloc, which may have been collected, and names its node and its tasks.
        Get "/v1/orch/whereabouts/{id}" => whereabouts::find, Need::Object(&[ReadJob, ReadLogs, ReadFs]);
            query [NAMESPACE, READ, OF_NEWEST], reply Whereabouts;
        /// Lists what changed between two moments, and who changed it.
        Get "/v1/orch/diff" => diff::between, Need::READ_HISTORY;
            query [NAMESPACE, MOMENTS], reply ClusterDiff;
        /// Lists the projections of every control process.
        Get "/v1/orch/projections" => projections::list, Need::Operator(Level::Read);
            reply ProcessList;
        /// Starts to rebuild projections in every control process.
        Put "/v1/orch/projections/rebuild" => projections::rebuild, Need::Operator(Level::Write);
            query [PROJECTION], reply ProcessList;
        /// Starts to verify projections in every control process.
        Put "/v1/orch/projections/verify" => projections::verify, Need::Operator(Level::Write);
            query [PROJECTION], reply ProcessList;
    }
}
