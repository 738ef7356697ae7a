//! Consul's KV routes. Each key is stored as a variable under one prefix, and the ACL rules for that path decide who
//! may read it.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use orch_model::acl::VariableCapability;
use orch_model::secret::Secret;
use orch_model::variable::VariableKey;
use orch_model::{Index, JobKey};
use orch_state::Cluster;
use orch_state::cluster::StoredVariable;
use serde_json::{Value, json};

use crate::access::variables::{Reader, consul_key_of, look_up, path_of_consul_key, still_exists, values};
use crate::error::Result;
use crate::http::{Id, Read};
use crate::wakeups::Watch;

type IndexedVariables = (Index, Vec<Arc<StoredVariable>>);

pub async fn root(read: Read) -> Result<Response> {
    key(read, Id(String::new())).await
}

pub async fn key(read: Read, Id(key): Id<String>) -> Result<Response> {
    let only_keys = read.params.flag_with_optional_value("keys")?;
    let recurse = read.params.flag_with_optional_value("recurse")?;
    let variable_key =
        VariableKey::new(read.params.text("ns").unwrap_or(JobKey::DEFAULT_NAMESPACE), &path_of_consul_key(&key));
    let (index, stored) = match (only_keys, recurse) {
        (true, _) => variables_under(&read, &variable_key, VariableCapability::List).await?,
        (false, true) => variables_under(&read, &variable_key, VariableCapability::Read).await?,
        (false, false) => look_up(&read, &variable_key).await.map(|(index, stored)| (index, Vec::from_iter(stored)))?,
    };
    if stored.is_empty() {
        return Ok(read.with_headers(index, StatusCode::NOT_FOUND.into_response()));
    }
    if only_keys {
        let prefix = key.trim_start_matches('/').len();
        let separator = read.params.text("separator");
        let keys =
            stored.iter().map(|variable| truncate_at_separator(separator, &consul_key_of(variable), prefix).to_owned());
        return Ok(read.respond_with_index(index, Ok(keys.collect::<BTreeSet<_>>())));
    }
    let values = values(&read.api, &Reader::of(read.params.caller()), &stored).await?;
    if !recurse && read.params.flag_with_optional_value("raw")? {
        let text = values.iter().map(Secret::expose).collect::<String>();
        return Ok(read.with_headers(index, ([(header::CONTENT_TYPE, "text/plain")], text).into_response()));
    }
    Ok(read.respond_with_index(
        index,
        Ok(stored.iter().zip(&values).map(|(variable, value)| kv_pair(variable, value)).collect::<Value>()),
    ))
}

async fn variables_under(read: &Read, prefix: &VariableKey, wanted: VariableCapability) -> Result<IndexedVariables> {
    let allowed = |key: &VariableKey| read.params.caller().rights().on_variable(wanted, &key.namespace, &key.path);
    let find = |cluster: &Cluster| {
        let stored = cluster.variables(Some(&prefix.namespace), &prefix.path);
        stored.filter(|variable| allowed(&variable.metadata.key)).cloned().collect()
    };
    let (index, found) = read.query(&Watch::Variables, find).await?;
    Ok((index, read.drop_purged(found, still_exists).await?))
}

/// Returns a key up to and including the first separator after its first `prefix_length` bytes.
fn truncate_at_separator<'a>(separator: Option<&str>, key: &'a str, prefix_length: usize) -> &'a str {
    let end = separator
        .and_then(|separator| Some(prefix_length + key.get(prefix_length..)?.find(separator)? + separator.len()));
    end.map_or(key, |end| &key[..end])
}

fn kv_pair(stored: &StoredVariable, value: &Secret) -> Value {
    let value = Some(value.expose()).filter(|value| !value.is_empty()).map(|value| BASE64.encode(value));
    json!({
        "Key": consul_key_of(stored), "Value": value, "Flags": 0, "LockIndex": 0,
        "CreateIndex": stored.metadata.created.index, "ModifyIndex": stored.metadata.modified.index,
    })
}
