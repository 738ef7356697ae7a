//! A task's [prestart record](prestart_record) says which of its artifacts and templates are in place. It is often on a
//! tmpfs, so this module keeps on disk the parts of it that must survive a reboot.
//!
//! Without them, an artifact would be fetched again over the task's changes to it, and a template whose destination is
//! its own source file would read its earlier output as its text. Each part is a file in the staging directory. None is
//! saved for anything in `secrets`, which a reboot empties.

use std::path::Path;

use orch_node_core::StartFailure;

use crate::host::confined::{Attributes, Confined};
use crate::host::prestart_record;
use crate::host::task_layout::TaskLayout;

#[derive(Debug, Clone, Copy)]
pub enum DurablePart {
    /// The artifact at this index has been fetched.
    Artifact(usize),
    /// The source text of the template at this index.
    Source(usize),
}

impl DurablePart {
    fn file(self) -> String {
        match self {
            Self::Artifact(index) => format!("artifact-{index}"),
            Self::Source(index) => format!("source-{index}"),
        }
    }

    /// Saves the part, unless the record is on disk anyway or `path` overlaps `secrets`. `path` is where the artifact
    /// or the template's source is, relative to the alloc's directory.
    pub fn save(self, layout: &TaskLayout, path: &Path, mut text: &[u8]) -> Result<(), StartFailure> {
        let secrets = Path::new(layout.attempt_spec.attempt.task.as_str()).join("secrets");
        let is_record_on_disk = prestart_record::directory(&layout.staging_dir) == layout.staging_dir;
        if is_record_on_disk || path.starts_with(&secrets) || secrets.starts_with(path) {
            return Ok(());
        }
        let attributes = Attributes { mode: 0o600, is_synced: true, ..Attributes::default() };
        let write = |staging_dir: Confined| staging_dir.write(self.file().as_ref(), attributes, &mut text);
        Confined::open(&layout.staging_dir, None)
            .and_then(write)
            .map_err(|error| prestart_record::failure("write", &error))
    }

    pub fn load(self, layout: &TaskLayout) -> Result<Option<Vec<u8>>, StartFailure> {
        let read =
            |staging_dir: Confined| staging_dir.read_whole(self.file().as_ref(), orch_template::MAX_SOURCE_BYTES);
        Confined::open(&layout.staging_dir, None)
            .and_then(read)
            .map_err(|error| prestart_record::failure("read", &error))
    }
}
