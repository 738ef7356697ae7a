//! Reads and writes the files that hold a [`KeySet`].

use std::io;
use std::path::Path;

use orch_model::secret::{KeyFileError, KeySet};

use crate::{private_file, text};

/// Returns `None` if there is no such file. This does blocking I/O.
pub fn read(path: &Path) -> io::Result<Option<KeySet>> {
    match text::read(path) {
        Ok(text) => KeySet::from_file(&text).map(Some).map_err(io::Error::other),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(io::Error::other(format!("{}; {error}", KeyFileError::Foreign)))
        }
        Err(error) => Err(error),
    }
}

/// Replaces the file atomically and durably. This does blocking I/O.
pub fn write(path: &Path, keys: &KeySet) -> io::Result<()> {
    private_file::replace(path, &keys.to_file())
}

#[cfg(test)]
mod tests {
    use orch_model::secret::Key;

    use super::*;

    #[test]
    fn a_key_file_reads_the_same_however_an_editor_saved_it() {
        let keys = KeySet::from(Key::generate());
        let text = keys.to_file().expose().to_owned();
        let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        for saved in [utf16, text.replace('\n', " \r\n").into(), format!("\u{feff}\n  {}", text.trim()).into()] {
            std::fs::write(&file, &saved).unwrap();
            assert_eq!(read(file.path()).unwrap().as_ref(), Some(&keys), "{saved:?}");
        }
        assert_eq!(KeySet::from_file(""), Err(KeyFileError::Foreign));
    }
}
