//! Seals and opens variables, looks them up for a caller, and maps Consul's keys to them.

use std::sync::Arc;

use orch_model::acl::VariableCapability;
use orch_model::secret::{Sealed, Secret};
use orch_model::variable::{Items, KV_ITEM, KV_PREFIX, Metadata, OpenedVariable, VariableKey};
use orch_model::{Index, Name};
use orch_state::Cluster;
use orch_state::cluster::StoredVariable;

use crate::error::{Error, Result};
use crate::http::Read;
use crate::wakeups::Watch;
use crate::{Api, limits};

/// Returns the encryption context of a variable's items, which binds them to its namespace and path.
pub(crate) fn context(variable: &VariableKey) -> [&str; 3] {
    ["variable", &variable.namespace, &variable.path]
}

pub async fn seal(api: &Api, variable: &VariableKey, items: &Items) -> Result<Sealed> {
    let bytes: usize = items.iter().map(|(name, value)| name.len() + value.expose().len()).sum();
    let text = serde_json::to_string(items).map_err(Error::bug)?;
    // JSON escapes can make the text six times as long as the items, which would not fit in a record.
    if bytes > limits::VARIABLE_BYTES || text.len() > 4 * limits::VARIABLE_BYTES {
        return Err(Error::VariableTooLarge);
    }
    Ok(api.sealing_key().await?.seal(&context(variable), &Secret::new(text)))
}

/// Looks up a variable, if the caller may read it.
pub async fn look_up(read: &Read, key: &VariableKey) -> Result<(Index, Option<Arc<StoredVariable>>)> {
    let check_access = || read.params.caller().require_variable(VariableCapability::Read, &key.namespace, &key.path);
    // Access is also checked before a blocking query waits. Otherwise the end of the wait would reveal when the
    // variable changes.
    check_access()?;
    let (index, found) = read.query(&Watch::Variable(key.clone()), |cluster| cluster.variable(key).cloned()).await?;
    check_access()?;
    Ok((index, read.drop_purged(Vec::from_iter(found), still_exists).await?.pop()))
}

/// Whether the variable that `earlier` is a past value of still exists. One that was purged and set again is a
/// different variable.
pub fn still_exists(present: &Cluster, earlier: &Arc<StoredVariable>) -> bool {
    let Metadata { key, created, .. } = &earlier.metadata;
    present.variable(key).is_some_and(|stored| stored.metadata.created.index == created.index)
}

pub async fn open(api: &Api, StoredVariable { metadata, items }: &StoredVariable) -> Result<OpenedVariable> {
    let key = api.opening_key(items.key()).await?;
    // The parser's error is dropped, because it could quote the secret items.
    let items = key.open(&context(&metadata.key), items).ok().and_then(|text| serde_json::from_str(text.expose()).ok());
    let items = items.ok_or_else(|| Error::bug(format_args!("variable {} is damaged", metadata.key)))?;
    Ok(OpenedVariable { metadata: metadata.clone(), items })
}

/// Returns the path of the variable that stores a Consul key.
pub fn path_of_consul_key(key: &str) -> String {
    [KV_PREFIX, key.trim_start_matches('/')].concat()
}

/// Returns the Consul key that a variable stores.
pub fn consul_key_of(stored: &StoredVariable) -> Name {
    stored.metadata.key.path.strip_prefix(KV_PREFIX).unwrap_or_default().into()
}

/// Opens variables that store Consul keys, and returns the keys' values.
pub async fn values(api: &Api, stored: &[Arc<StoredVariable>]) -> Result<Vec<Secret>> {
    let mut values = Vec::with_capacity(stored.len());
    for variable in stored {
        values.push(open(api, variable).await?.items.remove(KV_ITEM).unwrap_or_default());
    }
    Ok(values)
}
