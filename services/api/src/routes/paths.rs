//! Prepares a path for routing. It escapes the slashes in a job's ID, and refuses Nomad's routes that orch does not
//! serve, so that no request matches a route that it was not meant for.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, Uri};

use super::Route;
use crate::error::{Error, Result};

/// Nomad's routes that orch does not serve, grouped by words that complete "orch has no ...". A route is relative to
/// `/v1/` and may start with its method. `ID` stands for one segment, and `...` for any segments that follow.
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

/// Everything that can follow a job's ID in a path, such as `/summary`. None of these counts as a part of the ID.
#[derive(Clone)]
pub struct JobPathSuffixes(Arc<[&'static str]>);

impl JobPathSuffixes {
    pub fn of(table: &[Route]) -> Self {
        // `/dispatch/payload` and a bare `/tag` are not served. They are listed so that they get a 404, instead of
        // being taken for the end of an ID.
        let served = table.iter().filter_map(|route| route.path.strip_prefix("/v1/job/{id}"));
        Self(served.chain(["/dispatch/payload", "/tag"]).collect())
    }

    /// Returns the URI with the slashes in its job ID escaped, or `None` if there are none. Some clients do not escape
    /// them, so the ID is taken to be everything before the longest known suffix. The path has not been decoded yet, so
    /// an escaped slash never starts a suffix.
    fn escape_id(&self, uri: &Uri) -> Option<Uri> {
        let rest = uri.path().strip_prefix("/v1/job/")?;
        let before_a_tag = || rest.strip_suffix("/tag")?.rsplit_once('/')?.0.strip_suffix("/versions");
        let id = self.0.iter().filter_map(|suffix| rest.strip_suffix(suffix)).chain(before_a_tag());
        let id = id.min_by_key(|id| id.len())?;
        if !id.contains('/') {
            return None;
        }
        let suffix = &rest[id.len()..];
        format!("/v1/job/{}{suffix}?{}", id.replace('/', "%2F"), uri.query().unwrap_or_default()).parse().ok()
    }
}

pub async fn rewrite_or_refuse(State(suffixes): State<JobPathSuffixes>, mut request: Request) -> Result<Request> {
    if let Some(uri) = suffixes.escape_id(request.uri()) {
        *request.uri_mut() = uri;
    }
    match unserved_error(request.method(), request.uri().path()) {
        Some(error) => Err(error),
        None => Ok(request),
    }
}

fn unserved_error(method: &Method, path: &str) -> Option<Error> {
    let path = path.strip_prefix("/v1/")?;
    UNSERVED.iter().find_map(|&(feature, routes)| {
        let route = routes.iter().find(|route| matches(route, method, path))?;
        Some(Error::UnservedRoute { route, feature })
    })
}

fn matches(route: &str, method: &Method, path: &str) -> bool {
    let (verb, pattern) = route.split_once(' ').unwrap_or((method.as_str(), route));
    let mut segments = path.split('/');
    for expected in pattern.split('/') {
        match (expected, segments.next()) {
            ("...", _) => return verb == method.as_str(),
            (_, Some(segment)) if expected == "ID" || expected == segment => {}
            _ => return false,
        }
    }
    verb == method.as_str() && segments.next().is_none()
}
