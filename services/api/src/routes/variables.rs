//! Variables, with check-and-set.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use orch_api_core::{Command, Rejection, Request, VariableChange};
use orch_model::acl::VariableCapability;
use orch_model::record::Stamp;
use orch_model::variable::{Items, KV_ITEM, KV_PREFIX, Metadata, Opened, VariableKey};
use orch_model::{Index, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::access::variables::{look, open, seal};
use crate::error::{Error, Result};
use crate::http::{Id, Json, Named, Paging, Params, Read, Write};
use crate::keyring::across_rotations;
use crate::nomad::variable::VariableView;
use crate::wakeups::Watch;

/// The route of one variable. Unlike other IDs, its path is all the rest of the request's.
pub const ROUTE: &str = "/v1/var/{id}";

pub async fn list(read: Read) -> Result<Response> {
    let (paging, namespace) = (Paging::new(&read.params)?, read.params.namespaces().only);
    let (prefix, caller) = (read.params.text("prefix").unwrap_or_default(), read.params.caller());
    read.list(Watch::Variables, |cluster| {
        let listed = cluster.variables(namespace.as_deref(), prefix).map(|stored| &stored.metadata);
        let shown =
            listed.filter(|it| caller.rights().on_variable(VariableCapability::List, &it.key.namespace, &it.key.path));
        paging.cut(shown.map(|it| (Named::within(&it.key.namespace, &it.key.path), it)), |it| {
            VariableView::from(it.clone())
        })
    })
    .await
}

pub async fn read(read: Read, Id(path): Id<String>) -> Result<Response> {
    let key = key(&read.params, &path)?;
    let (index, stored) = look(&read, &key).await?;
    let found = match stored {
        Some(stored) => open(&read.api, &stored).await.map(VariableView::from),
        None => Err(Error::UnknownVariable(key)),
    };
    Ok(read.found(index, found))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Submission {
    namespace: Option<String>,
    items: Option<Items>,
    lock: Option<IgnoredAny>,
}

pub async fn set(write: Write, Id(path): Id<String>, Json(body): Json<Submission>) -> Result<Response> {
    let mut key = key(&write.params, &path)?;
    match (body.namespace.filter(|named| !named.is_empty()), write.params.text("namespace")) {
        (Some(one), Some(other)) if one != other => {
            return Err(Error::Mismatch { what: "namespace", one, other: other.to_owned() });
        }
        (Some(named), _) => key.namespace = named.into(),
        (None, _) => {}
    }
    write.params.caller().require_variable(VariableCapability::Write, &key.namespace, &key.path)?;
    let locks = ["lock-acquire", "lock-renew", "lock-release"].map(|name| write.params.switch(name).unwrap_or(true));
    if body.lock.is_some() || locks.contains(&true) {
        return Err(Error::Unsupported("locks on variables"));
    }
    let items = body.items.unwrap_or_default();
    check(&key.path, &items)?;

    across_rotations(|| store(&write, key.clone(), items.clone())).await
}

async fn store(write: &Write, key: VariableKey, items: Items) -> Result<Response> {
    let sealed = seal(&write.api, &key, &items).await?;
    let change = VariableChange { key: key.clone(), items: Some(sealed), check_index: check_index(write)? };
    commit(write, change, |index| {
        // Another write may have followed this one already.
        let stored = write.api.replica.read().cluster.variable(&key).map(|stored| stored.metadata.clone());
        let own = stored.as_ref().map(|it| it.modified).filter(|at| at.index == index);
        let modified = own.unwrap_or(Stamp { index, time: Timestamp::now() });
        let created = stored.map_or(modified, |it| it.created.min(modified));
        write.answer(&VariableView::from(Opened { metadata: Metadata { key, created, modified }, items }))
    })
    .await
}

pub async fn delete(write: Write, Id(path): Id<String>) -> Result<Response> {
    let change = VariableChange { key: key(&write.params, &path)?, items: None, check_index: check_index(&write)? };
    commit(&write, change, |_| Ok(StatusCode::NO_CONTENT.into_response())).await
}

fn key(params: &Params, path: &str) -> Result<VariableKey> {
    let invalid = Error::Invalid { name: "namespace", expected: "the name of one namespace" };
    Ok(VariableKey::new(&params.namespaces().only.ok_or(invalid)?, path))
}

fn check_index(write: &Write) -> Result<Option<Index>> {
    Ok(write.params.number("cas")?.map(Index))
}

/// Nomad's rules, but for Consul's keys, which hold more kinds of character than its paths do.
fn check(path: &str, items: &Items) -> Result<()> {
    let invalid = |name, expected| Err(Error::Invalid { name, expected });
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_~/".contains(&byte);
    match (path.strip_prefix(KV_PREFIX), path.split('/').take(2).collect::<Vec<_>>().as_slice()) {
        _ if items.is_empty() => invalid("Items", "an object with at least one item"),
        (Some(key), _) if !(1..=512).contains(&key.len()) || key.starts_with('/') || key.contains(char::is_control) => {
            invalid("a key under consul/kv/", "1 to 512 bytes of printable text that does not start with a slash")
        }
        (Some(_), _) if !items.contains_key(KV_ITEM) => {
            invalid("a variable under consul/kv/", "given an item named `value`, which is the key's value")
        }
        (Some(_), _) => Ok(()),
        _ if path.len() > 128 || path.starts_with('/') || !path.bytes().all(is_plain) => {
            invalid("a variable's path", "at most 128 letters, digits and -_~/, and not start with a slash")
        }
        (_, ["nomad", "jobs" | "job-templates"]) => Ok(()),
        (_, ["nomad", ..]) => invalid("a path under nomad/", "at or below nomad/jobs or nomad/job-templates"),
        _ => Ok(()),
    }
}

/// When the check of the index fails, Nomad's clients expect the variable as it stands.
async fn commit(
    write: &Write,
    change: VariableChange,
    done: impl FnOnce(Index) -> Result<Response>,
) -> Result<Response> {
    let (api, caller) = (&write.api, write.params.caller());
    let request = Request { actor: write.actor.clone(), command: Command::Variable(change) };
    let (index, mut response) = match api.intents.submit(request, Some(caller.clone())).await {
        Ok(reply) => (reply.index, done(reply.index)?),
        Err(Error::Rejected(Rejection::VariableChanged { key, current })) => {
            let index = current.as_ref().map_or(Index::ZERO, |it| it.metadata.modified.index);
            let may_read = caller.rights().on_variable(VariableCapability::Read, &key.namespace, &key.path);
            let shown = match current {
                Some(stored) if may_read => match open(api, &stored).await {
                    // The index is what it takes to overwrite a variable whose key is lost.
                    Err(Error::Keyless(error)) if error.is_final() => stored.metadata.clone().into(),
                    opened => VariableView::from(opened?),
                },
                Some(stored) => stored.metadata.clone().into(),
                None => Metadata { key, created: Stamp::default(), modified: Stamp::default() }.into(),
            };
            (index, (StatusCode::CONFLICT, write.answer(&shown)?).into_response())
        }
        Err(error) => return Err(error),
    };
    response.headers_mut().insert("x-nomad-index", index.0.into());
    Ok(response)
}
