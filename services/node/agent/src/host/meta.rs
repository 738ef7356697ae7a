//! The metadata that users have set on the node. It is kept in `meta.json`, so that it survives the agent and the loss
//! of `state`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use orch_model::job::Labels;
use orch_model::live::NodeError;
use orch_model::node::MetaChanges;
use orch_model::record::encoded_len;
use orch_rpc::node::NodeMeta;
use serde::{Deserialize, Serialize};

use crate::Error;

const FORMAT: u32 = 1;
const MAX_BYTES: usize = 32 * 1024;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    meta: MetaChanges,
}

#[derive(Debug, Clone)]
pub struct MetaFile {
    path: PathBuf,
    pub meta: NodeMeta,
}

impl MetaFile {
    pub fn open(data_dir: &Path, configured: Labels) -> Result<Self, Error> {
        let path = data_dir.join("meta.json");
        let dynamic = match fs::read(&path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(Stored { version, .. }) if version > FORMAT => return Err(Error::NewerFormat { path, version }),
            Ok(Stored { meta, .. }) => meta,
            Err(error) if error.kind() == ErrorKind::NotFound => MetaChanges::new(),
            Err(error) => return Err(Error::file("read", &path)(error)),
        };
        Ok(Self { path, meta: NodeMeta { configured, dynamic } })
    }

    /// Applies the changes and saves them. If saving fails, nothing changes.
    pub fn change(&mut self, changes: MetaChanges) -> Result<(), NodeError> {
        let mut meta = self.meta.dynamic.clone();
        meta.extend(changes);
        meta.retain(|key, value| value.is_some() || self.meta.configured.contains_key(key));
        if encoded_len(&meta) > MAX_BYTES {
            return Err(NodeError::Inapplicable(format!("a node keeps {MAX_BYTES} bytes of metadata; remove some")));
        }
        if meta != self.meta.dynamic {
            let stored = Stored { version: FORMAT, meta };
            self.save(&stored).map_err(|error| NodeError::Failed(error.to_string()))?;
            self.meta.dynamic = stored.meta;
        }
        Ok(())
    }

    fn save(&self, stored: &Stored) -> io::Result<()> {
        let temporary = self.path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
        file.write_all(&serde_json::to_vec(stored)?)?;
        file.sync_all()?;
        fs::rename(temporary, &self.path)?;
        self.path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_kept_in_format_1_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let open = || MetaFile::open(dir.path(), [("old".into(), "1".into())].into());
        let changes = [("old".into(), None), ("none".into(), None), ("rack".into(), Some("r1".into()))];
        open().unwrap().change(changes.into()).unwrap();
        assert_eq!(open().unwrap().meta.merged(), [("rack".into(), "r1".into())].into());

        let path = dir.path().join("meta.json");
        assert_eq!(fs::read_to_string(&path).unwrap(), r#"{"version":1,"meta":{"old":null,"rack":"r1"}}"#);
        fs::write(path, r#"{"version":2}"#).unwrap();
        assert!(matches!(open(), Err(Error::NewerFormat { version: 2, .. })));
    }
}
