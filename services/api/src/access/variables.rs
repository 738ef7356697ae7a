//! Seals and opens variables, looks them up for a caller, and maps Consul's keys to them.
//!
//! A variable cannot be opened without naming its [`Reader`], so no route can forget the audit trail.

use std::sync::Arc;

use orch_api_core::audit::Who;
use orch_model::acl::VariableCapability;
use orch_model::audit::Act;
use orch_model::secret::{Sealed, Secret};
use orch_model::variable::{Items, KV_ITEM, KV_PREFIX, Metadata, OpenedVariable, VariableKey};
use orch_model::{AllocId, Index, Name};
use orch_state::Cluster;
use orch_state::cluster::StoredVariable;

use super::Caller;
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

/// Who a variable is opened for.
pub struct Reader {
    pub who: Who,
    /// The alloc whose template a node reads for.
    pub alloc: Option<AllocId>,
    /// The reader already has the variables that were set up to this index, so reading those is not recorded again.
    pub known_through: Index,
}

impl Reader {
    pub fn of(caller: &Caller) -> Self {
        Self { who: caller.who(), alloc: None, known_through: Index::ZERO }
    }

    async fn record(&self, api: &Api, variables: &[Arc<StoredVariable>]) -> Result<()> {
        let new = variables.iter().map(|stored| &stored.metadata).filter(|new| new.modified.index > self.known_through);
        let to_act = |Metadata { key, modified, .. }: &Metadata| Act::VariableRead {
            key: key.clone(),
            modified: modified.index,
            alloc: self.alloc,
        };
        let acts: Vec<_> = new.map(to_act).collect();
        api.record(self.who.clone(), acts).await
    }
}

pub async fn open(api: &Api, reader: &Reader, stored: &Arc<StoredVariable>) -> Result<OpenedVariable> {
    let opened = decrypt(api, stored).await?;
    reader.record(api, std::slice::from_ref(stored)).await?;
    Ok(opened)
}

async fn decrypt(api: &Api, StoredVariable { metadata, items }: &StoredVariable) -> Result<OpenedVariable> {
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
pub async fn values(api: &Api, reader: &Reader, stored: &[Arc<StoredVariable>]) -> Result<Vec<Secret>> {
    let mut values = Vec::with_capacity(stored.len());
    for variable in stored {
        values.push(decrypt(api, variable).await?.items.remove(KV_ITEM).unwrap_or_default());
    }
    reader.record(api, stored).await?;
    Ok(values)
}
