//! Finds the object that a user names by a prefix of its ID.
//!
//! For an object that belongs to a namespace, the functions here also return a client that is set to that namespace.

use anyhow::{Result, bail};
use orch_model::{JobKey, Name};
use orch_nomad::alloc::Allocation;
use orch_nomad::deployment::Deployment;
use orch_nomad::eval::Evaluation;
use orch_nomad::job::JobStub;
use orch_nomad::node::Node;
use serde::de::DeserializeOwned;
use ureq::http::StatusCode;

use crate::client::{Client, has_status, route};
use crate::output::printable;

/// How many matches the error for an ambiguous prefix lists.
const MAX_CANDIDATES_SHOWN: usize = 20;

/// The current state has no such object. The history may still have it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoMatch(pub String);

/// Returns the job's full ID.
pub fn job(client: &Client, prefix: &str) -> Result<(Client, Name)> {
    job_matching(client, prefix, &|_| true)
}

/// Like [`job`], but a parent's children do not make a prefix of the parent's ID ambiguous.
pub fn parent_job(client: &Client, prefix: &str) -> Result<(Client, Name)> {
    job_matching(client, prefix, &|job| {
        job.id == prefix || job.parent_id.is_empty() || !job.parent_id.starts_with(prefix)
    })
}

fn job_matching(client: &Client, prefix: &str, is_candidate: &dyn Fn(&JobStub) -> bool) -> Result<(Client, Name)> {
    let namespace = client.namespace().unwrap_or(JobKey::DEFAULT_NAMESPACE);
    let jobs: Vec<(Name, Name)> = match client.get::<Vec<JobStub>>(route!["jobs"].with("prefix", prefix)) {
        // A token that may not list jobs can still name one by its full ID.
        Err(error) if has_status(&error, StatusCode::FORBIDDEN) && namespace != "*" => {
            vec![(namespace.into(), prefix.into())]
        }
        listed => listed?.into_iter().filter(is_candidate).map(|job| (job.namespace, job.id)).collect(),
    };
    let (namespace, id) =
        pick("job", prefix, jobs, |(namespace, id)| Candidate::new(id, format!("in namespace {namespace}")))?;
    Ok((client.in_namespace(&namespace), id))
}

/// Returns the alloc as the API's list of allocs has it, which omits some fields.
pub fn alloc(client: &Client, prefix: &str) -> Result<(Client, Allocation)> {
    let alloc = pick("alloc", prefix, list_by_id(client, "allocations", prefix)?, |alloc: &Allocation| {
        Candidate::new(alloc.id, format!("{} ({})", alloc.name, alloc.client_status))
    })?;
    Ok((client.in_namespace(&alloc.namespace), alloc))
}

pub fn eval(client: &Client, prefix: &str) -> Result<(Client, Evaluation)> {
    let eval = pick("eval", prefix, list_by_id(client, "evaluations", prefix)?, |eval: &Evaluation| {
        Candidate::new(eval.id, format!("{} ({})", eval.job_id, eval.status))
    })?;
    Ok((client.in_namespace(&eval.namespace), eval))
}

pub fn deployment(client: &Client, prefix: &str) -> Result<(Client, Deployment)> {
    let deployments = list_by_id(client, "deployments", prefix)?;
    let deployment = pick("deployment", prefix, deployments, |deployment: &Deployment| {
        Candidate::new(deployment.id, format!("{} ({})", deployment.job_id, deployment.status))
    })?;
    Ok((client.in_namespace(&deployment.namespace), deployment))
}

/// Returns the node that has this name, or else the one whose ID has this prefix.
pub fn node(client: &Client, name_or_prefix: &str) -> Result<Node<'static>> {
    let nodes: Vec<Node> = client.get(route!["nodes"])?;
    let is_name = nodes.iter().any(|node| node.name == name_or_prefix);
    pick("node", name_or_prefix, nodes, |node| match is_name {
        true => Candidate::new(&node.name, format!("{} ({})", node.id, node.status)),
        false => Candidate::new(node.id, node.name.to_string()),
    })
}

pub fn is_uuid_prefix(text: &str) -> bool {
    text.chars().all(|character| character.is_ascii_hexdigit() || character == '-')
}

/// UUIDs are unique across namespaces, so this searches all of them unless the user chose one.
fn list_by_id<T: DeserializeOwned>(client: &Client, list: &str, prefix: &str) -> Result<Vec<T>> {
    if prefix.is_empty() || !is_uuid_prefix(prefix) {
        return Ok(Vec::new());
    }
    client.in_any_namespace().get(route![list].with("prefix", prefix))
}

struct Candidate {
    id: String,
    /// What tells it apart from the other matches of an ambiguous prefix.
    description: String,
}

impl Candidate {
    fn new(id: impl ToString, description: String) -> Self {
        Self { id: id.to_string(), description }
    }
}

fn pick<T>(noun: &str, prefix: &str, mut objects: Vec<T>, describe: impl Fn(&T) -> Candidate) -> Result<T> {
    let candidates: Vec<_> = objects.iter().map(describe).collect();
    Ok(objects.swap_remove(position_of_match(noun, prefix, &candidates)?))
}

/// An exact match wins. Otherwise exactly one ID must have the prefix.
fn position_of_match(noun: &str, prefix: &str, candidates: &[Candidate]) -> Result<usize> {
    // An unset shell variable must not select the only object that happens to exist.
    if prefix.is_empty() {
        bail!("the {noun}'s ID is empty");
    }
    let has_exact_match = candidates.iter().any(|candidate| candidate.id == prefix);
    let is_match = |id: &str| if has_exact_match { id == prefix } else { id.starts_with(prefix) };
    let matches: Vec<_> = candidates.iter().enumerate().filter(|(_, candidate)| is_match(&candidate.id)).collect();
    match matches[..] {
        [(position, _)] => Ok(position),
        [] => {
            let list_command = if matches!(noun, "job" | "node") { "status" } else { "list" };
            bail!(NoMatch(format!(
                "no {noun} matches {prefix:?}; `orchctl {noun} {list_command}` lists them, and \
                 `orchctl why` finds one that was collected"
            )))
        }
        _ => {
            let mut list = String::new();
            for (_, Candidate { id, description }) in matches.iter().take(MAX_CANDIDATES_SHOWN) {
                list += &format!("\n  {}", printable(&format!("{id}  {description}")));
            }
            if matches.len() > MAX_CANDIDATES_SHOWN {
                list += "\n  ...";
            }
            bail!("{prefix:?} matches {} {noun}s; say which one you mean:{list}", matches.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick_job(prefix: &str, ids: &[&'static str]) -> Result<&'static str, String> {
        pick("job", prefix, ids.to_vec(), |id| Candidate::new(id, "here".to_owned())).map_err(|error| error.to_string())
    }

    #[test]
    fn an_exact_match_wins_and_a_unique_prefix_is_enough() {
        assert_eq!(pick_job("web", &["web-2", "web"]).unwrap(), "web");
        assert_eq!(pick_job("w", &["db", "web"]).unwrap(), "web");
    }

    #[test]
    fn an_ambiguous_unknown_or_empty_prefix_is_an_error() {
        assert!(pick_job("w", &["wa", "wb"]).unwrap_err().ends_with("\n  wa  here\n  wb  here"));
        assert!(pick_job("x", &["web"]).unwrap_err().contains("orchctl job status"));
        assert!(pick_job("", &["web"]).is_err());
    }
}
