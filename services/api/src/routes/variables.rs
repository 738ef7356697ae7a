//! Reading and writing variables, with check-and-set.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use orch_api_core::{Command, Rejection, VariableChange};
use orch_model::acl::VariableCapability;
use orch_model::record::Stamp;
use orch_model::variable::{Items, KV_ITEM, KV_PREFIX, Metadata, OpenedVariable, VariableKey};
use orch_model::{Index, Timestamp};
use orch_nomad::variable::{Variable, VariableRequest};

use crate::access::variables::{Reader, look_up, open, seal};
use crate::error::{Error, Result};
use crate::http::{ByName, Id, Json, Paging, Params, Read, Write};
use crate::keyring::retry_on_rotation;
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let namespace = read.params.namespaces().only;
    let prefix = read.params.text("prefix").unwrap_or_default();
    let may_list = |key: &VariableKey| {
        read.params.caller().rights().on_variable(VariableCapability::List, &key.namespace, &key.path)
    };
    read.list(Watch::Variables, |cluster| {
        let visible = (cluster.variables(namespace.as_deref(), prefix).map(|stored| &stored.metadata))
            .filter(|metadata| may_list(&metadata.key))
            .map(|metadata| (ByName::within(&metadata.key.namespace, &metadata.key.path), metadata));
        paging.select_page(visible, |metadata| Variable::from(metadata.clone()))
    })
    .await
}

pub async fn read(read: Read, Id(path): Id<String>) -> Result<Response> {
    let key = variable_key(&read.params, &path)?;
    let (index, stored) = look_up(&read, &key).await?;
    let variable = match stored {
        Some(stored) => open(&read.api, &Reader::of(read.params.caller()), &stored).await.map(Variable::from),
        None => Err(Error::UnknownVariable(key)),
    };
    Ok(read.respond_with_index(index, variable))
}

pub async fn set(write: Write, Id(path): Id<String>, Json(body): Json<VariableRequest>) -> Result<Response> {
    let mut key = variable_key(&write.params, &path)?;
    match (body.namespace.filter(|namespace| !namespace.is_empty()), write.params.text("namespace")) {
        (Some(in_body), Some(in_query)) if in_body != in_query => {
            return Err(Error::Mismatch { what: "namespace", one: in_body, other: in_query.to_owned() });
        }
        (Some(in_body), _) => key.namespace = in_body.into(),
        (None, _) => {}
    }
    write.params.caller().require_variable(VariableCapability::Write, &key.namespace, &key.path)?;
    let is_requested = |parameter| write.params.flag_with_optional_value(parameter).unwrap_or(true);
    if body.lock.is_some() || ["lock-acquire", "lock-renew", "lock-release"].into_iter().any(is_requested) {
        return Err(Error::Unsupported("locks on variables"));
    }
    let items = body.items.unwrap_or_default();
    validate(&key.path, &items)?;
    retry_on_rotation(|| seal_and_store(&write, key.clone(), items.clone())).await
}

async fn seal_and_store(write: &Write, key: VariableKey, items: Items) -> Result<Response> {
    let sealed = seal(&write.api, &key, &items).await?;
    let change = VariableChange { key: key.clone(), items: Some(sealed), check_index: check_index(write)? };
    commit(write, change, |index| {
        // The time of this write is read from the state. If another write has already replaced or deleted the variable,
        // the current time is used instead.
        let stored = write.api.replica.read().cluster.variable(&key).map(|stored| stored.metadata.clone());
        let modified = match &stored {
            Some(stored) if stored.modified.index == index => stored.modified,
            _ => Stamp { index, time: Timestamp::now() },
        };
        let created = stored.map_or(modified, |stored| stored.created.min(modified));
        write.respond(&Variable::from(OpenedVariable { metadata: Metadata { key, created, modified }, items }))
    })
    .await
}

pub async fn delete(write: Write, Id(path): Id<String>) -> Result<Response> {
    let key = variable_key(&write.params, &path)?;
    let change = VariableChange { key, items: None, check_index: check_index(&write)? };
    commit(&write, change, |_| Ok(StatusCode::NO_CONTENT.into_response())).await
}

fn variable_key(params: &Params, path: &str) -> Result<VariableKey> {
    let invalid = Error::Invalid { name: "namespace", expected: "the name of one namespace" };
    Ok(VariableKey::new(&params.namespaces().only.ok_or(invalid)?, path))
}

fn check_index(write: &Write) -> Result<Option<Index>> {
    Ok(write.params.number("cas")?.map(Index))
}

/// Applies Nomad's rules for paths, except under `consul/kv/`, where Consul's looser rules for keys apply.
fn validate(path: &str, items: &Items) -> Result<()> {
    let invalid = |name, expected| Err(Error::Invalid { name, expected });
    if items.is_empty() {
        return invalid("Items", "an object with at least one item");
    }
    if let Some(key) = path.strip_prefix(KV_PREFIX) {
        if !(1..=512).contains(&key.len()) || key.starts_with('/') || key.contains(char::is_control) {
            let expected = "1 to 512 bytes of printable text that does not start with a slash";
            return invalid("a key under consul/kv/", expected);
        }
        if !items.contains_key(KV_ITEM) {
            return invalid("a variable under consul/kv/", "given an item named `value`, which is the key's value");
        }
        return Ok(());
    }
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_~/".contains(&byte);
    if path.len() > 128 || path.starts_with('/') || !path.bytes().all(is_allowed) {
        return invalid("a variable's path", "at most 128 letters, digits and -_~/, and not start with a slash");
    }
    let mut segments = path.split('/');
    if segments.next() == Some("nomad") && !matches!(segments.next(), Some("jobs" | "job-templates")) {
        return invalid("a path under nomad/", "at or below nomad/jobs or nomad/job-templates");
    }
    Ok(())
}

/// Submits the change. If its check-and-set fails, the response is a 409 with the current variable, which Nomad's
/// clients expect.
async fn commit(
    write: &Write,
    change: VariableChange,
    on_success: impl FnOnce(Index) -> Result<Response>,
) -> Result<Response> {
    let api = &write.api;
    let caller = write.params.caller();
    let (index, mut response) = match write.commit(Command::Variable(change)).await {
        Ok(reply) => (reply.index, on_success(reply.index)?),
        Err(Error::Rejected(Rejection::VariableChanged { key, current })) => {
            let may_read = caller.rights().on_variable(VariableCapability::Read, &key.namespace, &key.path);
            let current: Variable = match current {
                Some(stored) if may_read => match open(api, &Reader::of(caller), &stored).await {
                    // A variable whose key is lost can still be overwritten, for which the caller needs its index.
                    Err(Error::KeyUnavailable(error)) if error.is_permanent() => stored.metadata.clone().into(),
                    opened => opened?.into(),
                },
                Some(stored) => stored.metadata.clone().into(),
                None => Metadata { key, created: Stamp::default(), modified: Stamp::default() }.into(),
            };
            (current.modify_index, (StatusCode::CONFLICT, write.respond(&current)?).into_response())
        }
        Err(error) => return Err(error),
    };
    response.headers_mut().insert("x-nomad-index", index.0.into());
    Ok(response)
}
