//! The node's id. Tasks' processes are labelled with it, which is how the agent proves that they are its own. So it is
//! stored outside the `state` directory, which an operator may delete.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use orch_model::{Entropy, NodeId};

use crate::Error;

const FILE: &str = "node-id";
const FORMAT: u32 = 1;

/// Reads the id, or makes one in a data directory that has none.
pub fn load_or_create(data_dir: &Path, wanted: Option<NodeId>) -> Result<NodeId, Error> {
    let path = data_dir.join(FILE);
    match fs::read(&path) {
        Ok(bytes) => match (parse(&String::from_utf8_lossy(&bytes), &path)?, wanted) {
            (found, Some(wanted)) if found != wanted => Err(Error::OtherIdentity { path, found, wanted }),
            (found, _) => Ok(found),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let id = wanted.unwrap_or_else(|| NodeId::random(&mut Entropy::from_os()));
            create(data_dir, id).map_err(Error::file("write", &path))?;
            Ok(id)
        }
        Err(error) => Err(Error::file("read", &path)(error)),
    }
}

fn parse(text: &str, path: &Path) -> Result<NodeId, Error> {
    let damaged = || Error::DamagedIdentity { path: path.to_owned() };
    let mut words = text.strip_prefix("orch-node ").ok_or_else(damaged)?.split_whitespace();
    match words.next().and_then(|version| version.parse().ok()) {
        Some(FORMAT) => words.next().and_then(|id| id.parse().ok()).ok_or_else(damaged),
        Some(version) if version > FORMAT => Err(Error::NewerFormat { path: path.to_owned(), version }),
        _ => Err(damaged()),
    }
}

fn create(data_dir: &Path, id: NodeId) -> io::Result<()> {
    let temporary = data_dir.join(FILE).with_extension("new");
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
    writeln!(file, "orch-node {FORMAT}\n{id}")?;
    file.sync_all()?;
    fs::rename(temporary, data_dir.join(FILE))?;
    File::open(data_dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_made_once_and_keeps_its_format() {
        let dir = tempfile::tempdir().unwrap();
        let id = load_or_create(dir.path(), None).unwrap();
        assert_eq!(load_or_create(dir.path(), None).unwrap(), id);
        assert_eq!(fs::read_to_string(dir.path().join("node-id")).unwrap(), format!("orch-node 1\n{id}\n"));
        let other = load_or_create(dir.path(), Some(NodeId::from_u128(1)));
        assert!(matches!(other, Err(Error::OtherIdentity { .. })));
    }

    #[test]
    fn a_damaged_or_newer_file_is_refused_and_not_replaced() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE), "").unwrap();
        assert!(matches!(load_or_create(dir.path(), None), Err(Error::DamagedIdentity { .. })));
        fs::write(dir.path().join(FILE), "orch-node 2\nanything").unwrap();
        assert!(matches!(load_or_create(dir.path(), None), Err(Error::NewerFormat { version: 2, .. })));
    }
}
