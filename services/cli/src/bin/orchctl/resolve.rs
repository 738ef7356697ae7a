//! Finds what a user means by the start of an id or a name.

use anyhow::{Result, bail};
use orch_model::JobKey;
use serde::de::DeserializeOwned;
use ureq::http::StatusCode;

use crate::client::{Client, Route, has_status};
use crate::output::printable;
use crate::shapes::{Alloc, Deployment, Eval, Job, Node};

const CANDIDATES_SHOWN: usize = 20;

/// The job, and a client for its namespace.
pub fn job(client: &Client, prefix: &str) -> Result<(Client, Job)> {
    job_among(client, prefix, |_| true)
}

/// Like [`job`], where the start of a parent's ID is not made ambiguous by its children.
pub fn parent(client: &Client, prefix: &str) -> Result<(Client, Job)> {
    job_among(client, prefix, |job| job.id == prefix || job.parent.is_empty() || !job.parent.starts_with(prefix))
}

fn job_among(client: &Client, prefix: &str, wanted: impl Fn(&Job) -> bool) -> Result<(Client, Job)> {
    let namespace = client.namespace().unwrap_or(JobKey::DEFAULT_NAMESPACE);
    let mut jobs: Vec<Job> = match client.get(Route::new(["jobs"]).with("prefix", prefix)) {
        // A token that may not list jobs can still name one by its whole ID.
        Err(error) if has_status(&error, StatusCode::FORBIDDEN) && namespace != "*" => {
            vec![Job { id: prefix.to_owned(), namespace: namespace.to_owned(), ..Job::default() }]
        }
        listed => listed?,
    };
    jobs.retain(wanted);
    let job = pick("job", prefix, jobs, |job| &job.id, |job| format!("in namespace {}", job.namespace))?;
    Ok((client.in_namespace(&job.namespace), job))
}

/// The alloc as a list shows it, and a client for its namespace.
pub fn alloc(client: &Client, prefix: &str) -> Result<(Client, Alloc)> {
    let about = |alloc: &Alloc| format!("{} ({})", alloc.name, alloc.client_status);
    let alloc = pick("alloc", prefix, by_id(client, "allocations", prefix)?, |alloc: &Alloc| &alloc.id, about)?;
    Ok((client.in_namespace(&alloc.namespace), alloc))
}

/// The eval, and a client for its namespace.
pub fn eval(client: &Client, prefix: &str) -> Result<(Client, Eval)> {
    let about = |eval: &Eval| format!("{} ({})", eval.job, eval.status);
    let eval = pick("eval", prefix, by_id(client, "evaluations", prefix)?, |eval: &Eval| &eval.id, about)?;
    Ok((client.in_namespace(&eval.namespace), eval))
}

/// The deployment, and a client for its namespace.
pub fn deployment(client: &Client, prefix: &str) -> Result<(Client, Deployment)> {
    let about = |it: &Deployment| format!("{} ({})", it.job, it.status);
    let found = pick("deployment", prefix, by_id(client, "deployments", prefix)?, |it: &Deployment| &it.id, about)?;
    Ok((client.in_namespace(&found.namespace), found))
}

/// The node with this name, or else the one whose id starts so.
pub fn node(client: &Client, wanted: &str) -> Result<Node> {
    let nodes: Vec<Node> = client.get(Route::new(["nodes"]))?;
    if nodes.iter().any(|node| node.name == wanted) {
        pick("node", wanted, nodes, |node| &node.name, |node| format!("{} ({})", node.id, node.status))
    } else {
        pick("node", wanted, nodes, |node| &node.id, |node| node.name.clone())
    }
}

pub fn could_start_an_id(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

/// Ids are unique across namespaces, so this looks in all of them unless the user chose one.
fn by_id<T: DeserializeOwned>(client: &Client, list: &str, prefix: &str) -> Result<Vec<T>> {
    if prefix.is_empty() || !could_start_an_id(prefix) {
        return Ok(Vec::new());
    }
    client.in_namespace(client.namespace().unwrap_or("*")).get(Route::new([list]).with("prefix", prefix))
}

fn pick<T>(
    noun: &str,
    prefix: &str,
    mut found: Vec<T>,
    id: impl Fn(&T) -> &String,
    about: impl Fn(&T) -> String,
) -> Result<T> {
    // An unset shell variable must not pick whatever there happens to be one of.
    if prefix.is_empty() {
        bail!("the {noun}'s ID is empty");
    }
    let exact = found.iter().any(|candidate| id(candidate) == prefix);
    found.retain(|candidate| if exact { id(candidate) == prefix } else { id(candidate).starts_with(prefix) });
    if found.len() > 1 {
        let each = |candidate| format!("\n  {}", printable(&format!("{}  {}", id(candidate), about(candidate))));
        let list: String = found.iter().take(CANDIDATES_SHOWN).map(each).collect();
        let more = if found.len() > CANDIDATES_SHOWN { "\n  ..." } else { "" };
        bail!("{prefix:?} matches {} {noun}s; say which one you mean:{list}{more}", found.len());
    }
    let lister = match noun {
        "alloc" | "eval" | "deployment" => format!("{noun} list"),
        _ => format!("{noun} status"),
    };
    found.pop().ok_or_else(|| anyhow::anyhow!("no {noun} matches {prefix:?}; `orchctl {lister}` lists them"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(prefix: &str, ids: &[&str]) -> Result<String, String> {
        let ids = ids.iter().map(ToString::to_string).collect();
        pick("job", prefix, ids, |id| id, |_| "here".to_owned()).map_err(|error| error.to_string())
    }

    #[test]
    fn an_exact_match_wins_and_a_lone_prefix_is_enough() {
        assert_eq!(among("web", &["web-2", "web"]).unwrap(), "web");
        assert_eq!(among("w", &["db", "web"]).unwrap(), "web");
    }

    #[test]
    fn anything_else_is_an_error_that_helps() {
        assert!(among("w", &["wa", "wb"]).unwrap_err().ends_with("\n  wa  here\n  wb  here"));
        assert!(among("x", &["web"]).unwrap_err().contains("orchctl job status"));
        assert!(among("", &["web"]).is_err());
    }
}
