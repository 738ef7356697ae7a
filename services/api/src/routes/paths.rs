//! What a path goes through before it is routed, so that no request is taken for another.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, Uri};

use super::Route;
use crate::error::{Error, Result};

/// Nomad's routes that orch does not serve, by what they need. They are under `/v1/`, and may start with their method.
/// `ID` stands for one part of the path, and `...` for any that follow.
const UNSERVED: &[(&str, &[&str])] = &[
    ("ACL roles", &["acl/roles", "acl/role/..."]),
    (
        "auth methods",
        &[
            "acl/auth-methods",
            "acl/auth-method/...",
            "acl/binding-rules",
            "acl/binding-rule/...",
            "acl/oidc/...",
            "acl/login",
        ],
    ),
    ("one-time tokens", &["acl/token/onetime/..."]),
    ("workload or node identities", &["acl/identity/...", "client/identity/...", "operator/upgrade-check/..."]),
    ("gossip", &["agent/join", "agent/force-leave", "agent/servers", "agent/keyring/..."]),
    ("routes to debug an agent", &["agent/monitor/...", "agent/pprof/...", "agent/host"]),
    ("scheduler workers", &["agent/schedulers/..."]),
    ("Raft", &["status/peers", "operator/raft/...", "operator/autopilot/..."]),
    ("snapshots, but backups at orch/log/backup", &["operator/snapshot"]),
    ("root keys, but its own keyring at orch/keyring", &["operator/keyring/..."]),
    ("licences", &["operator/license", "operator/utilization"]),
    ("quotas", &["quotas", "quota-usages", "quota/..."]),
    ("Sentinel", &["sentinel/..."]),
    ("recommendations", &["recommendations/...", "recommendation/..."]),
    ("CSI or dynamic host volumes", &["volumes/...", "volume/...", "plugins", "plugin/..."]),
    ("jobs in several regions", &["deployment/unblock/ID"]),
    ("task schedules", &["client/allocation/ID/pause"]),
    ("collecting by node, but only system/gc", &["client/gc", "client/allocation/ID/gc"]),
    ("snapshots of an alloc's files", &["client/allocation/ID/snapshot"]),
    ("queue of evals to edit", &["DELETE evaluations", "evaluations/count"]),
    ("evals by node, but only job/ID/evaluate", &["node/ID/evaluate"]),
    ("summaries that can drift", &["system/reconcile/summaries"]),
    ("instances that outlive their allocs", &["DELETE service/ID/ID"]),
    ("raw payloads, but only job/ID/dispatch", &["job/ID/dispatch/payload"]),
    ("copy of Nomad's web UI", &["jobs/statuses"]),
];

/// What can follow a job's ID in a path. None of these may pass for a part of the ID.
#[derive(Clone)]
pub struct JobEndings(Arc<[&'static str]>);

impl JobEndings {
    pub fn of(table: &[Route]) -> Self {
        let served = table.iter().filter_map(|route| route.path.strip_prefix("/v1/job/{id}"));
        Self(served.chain(["/dispatch/payload", "/tag"]).collect())
    }

    /// Some clients leave the slashes in a job's ID as they are. The ID is then all that comes before a route's ending.
    /// The path is still escaped here, so an escaped slash never starts an ending.
    fn escape_id(&self, uri: &Uri) -> Option<Uri> {
        let rest = uri.path().strip_prefix("/v1/job/")?;
        let before_a_tag = || rest.strip_suffix("/tag")?.rsplit_once('/')?.0.strip_suffix("/versions");
        let id = self.0.iter().filter_map(|ending| rest.strip_suffix(ending)).chain(before_a_tag());
        let id = id.min_by_key(|id| id.len())?;
        let (ending, query) = (&rest[id.len()..], uri.query().unwrap_or_default());
        id.contains('/').then(|| format!("/v1/job/{}{ending}?{query}", id.replace('/', "%2F")).parse().ok())?
    }
}

pub async fn prepare(State(endings): State<JobEndings>, mut request: Request) -> Result<Request> {
    if let Some(uri) = endings.escape_id(request.uri()) {
        *request.uri_mut() = uri;
    }
    unserved(request.method(), request.uri().path()).map_or(Ok(request), Err)
}

fn unserved(method: &Method, path: &str) -> Option<Error> {
    let path = path.strip_prefix("/v1/")?;
    UNSERVED.iter().find_map(|&(feature, routes)| {
        let route = routes.iter().find(|route| matches(route, method, path))?;
        Some(Error::UnservedRoute { route, feature })
    })
}

fn matches(route: &str, method: &Method, path: &str) -> bool {
    let (verb, pattern) = route.split_once(' ').unwrap_or((method.as_str(), route));
    let mut parts = path.split('/');
    for wanted in pattern.split('/') {
        match (wanted, parts.next()) {
            ("...", _) => return verb == method.as_str(),
            (_, Some(part)) if wanted == "ID" || wanted == part => {}
            _ => return false,
        }
    }
    verb == method.as_str() && parts.next().is_none()
}
