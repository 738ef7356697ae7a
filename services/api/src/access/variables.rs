//! Sealing and opening variables, and which of them a task may read.

use std::sync::Arc;

use orch_model::acl::VariableCapability;
use orch_model::secret::{Sealed, Secret};
use orch_model::variable::{Items, KV_ITEM, KV_PREFIX, Metadata, Opened, VariableKey};
use orch_model::{Index, Name};
use orch_state::Cluster;
use orch_state::cluster::StoredVariable;

use crate::error::{Error, Result};
use crate::http::Read;
use crate::wakeups::Watch;
use crate::{Api, limits};

pub(crate) fn context(variable: &VariableKey) -> [&str; 3] {
    ["variable", &variable.namespace, &variable.path]
}

pub async fn seal(api: &Api, variable: &VariableKey, items: &Items) -> Result<Sealed> {
    let bytes: usize = items.iter().map(|(name, value)| name.len() + value.expose().len()).sum();
    let text = serde_json::to_string(items).map_err(Error::bug)?;
    // Escapes can make the text six times as long as the items, and too long for a record.
    if bytes > limits::VARIABLE_BYTES || text.len() > 4 * limits::VARIABLE_BYTES {
        return Err(Error::VariableTooLarge);
    }
    Ok(api.sealing_key().await?.seal(&context(variable), &Secret::new(text)))
}

/// Finds a variable for a caller who may read it.
pub async fn look(read: &Read, key: &VariableKey) -> Result<(Index, Option<Arc<StoredVariable>>)> {
    let admit = || read.params.caller().require_variable(VariableCapability::Read, &key.namespace, &key.path);
    // Before the wait too, or its end would tell when the variable changes.
    admit()?;
    let (index, found) = read.look(&Watch::Variable(key.clone()), |cluster| cluster.variable(key).cloned()).await?;
    admit()?;
    Ok((index, read.unless_purged(Vec::from_iter(found), is_kept).await?.pop()))
}

/// Whether an earlier value is of a variable that is still there. One that was set again after a purge is another.
pub fn is_kept(present: &Cluster, earlier: &Arc<StoredVariable>) -> bool {
    let Metadata { key, created, .. } = &earlier.metadata;
    present.variable(key).is_some_and(|stored| stored.metadata.created.index == created.index)
}

pub async fn open(api: &Api, StoredVariable { metadata, items }: &StoredVariable) -> Result<Opened> {
    let key = api.opening_key(items.key()).await?;
    // The parser's own error could quote the items.
    let items = key.open(&context(&metadata.key), items).ok().and_then(|text| serde_json::from_str(text.expose()).ok());
    let items = items.ok_or_else(|| Error::bug(format_args!("variable {} is damaged", metadata.key)))?;
    Ok(Opened { metadata: metadata.clone(), items })
}

/// The path of the variable that holds one of Consul's keys.
pub fn path_of_key(key: &str) -> String {
    [KV_PREFIX, key.trim_start_matches('/')].concat()
}

pub fn key_of(stored: &StoredVariable) -> Name {
    stored.metadata.key.path.strip_prefix(KV_PREFIX).unwrap_or_default().into()
}

/// The values of the keys that these variables hold.
pub async fn values(api: &Api, stored: &[Arc<StoredVariable>]) -> Result<Vec<Secret>> {
    let mut values = Vec::with_capacity(stored.len());
    for variable in stored {
        values.push(open(api, variable).await?.items.remove(KV_ITEM).unwrap_or_default());
    }
    Ok(values)
}
