//! What of a task's record has to outlast a reboot, when the record itself is in memory.
//!
//! Without it an artifact would be fetched again over what the task has made of it, and a template that was written
//! over its own source would be taken for that source. Each is a file in the staging directory, and none is kept for what lies
//! in `secrets`.

use std::path::Path;

use orch_node_core::StartFailure;

use crate::host::confined::{Attributes, Confined};
use crate::host::prestart_record;
use crate::host::task_layout::TaskLayout;

#[derive(Debug, Clone, Copy)]
pub enum Part {
    /// The artifact at this place has been fetched.
    Artifact(usize),
    /// The text that the template at this place was read from.
    Source(usize),
}

impl Part {
    fn file(self) -> String {
        match self {
            Self::Artifact(place) => format!("artifact-{place}"),
            Self::Source(place) => format!("source-{place}"),
        }
    }

    /// `path` is where the part lies in the alloc's directory.
    pub fn keep(self, layout: &TaskLayout, path: &Path, mut text: &[u8]) -> Result<(), StartFailure> {
        let secrets = Path::new(layout.start.attempt.task.as_str()).join("secrets");
        if prestart_record::directory(&layout.staging_dir) == layout.staging_dir
            || path.starts_with(&secrets)
            || secrets.starts_with(path)
        {
            return Ok(());
        }
        let attributes = Attributes { mode: 0o600, is_synced: true, ..Attributes::default() };
        let write = |staging_dir: Confined| staging_dir.write(self.file().as_ref(), attributes, &mut text);
        Confined::open(&layout.staging_dir, None)
            .and_then(write)
            .map_err(|error| prestart_record::failure("write", &error))
    }

    pub fn recall(self, layout: &TaskLayout) -> Result<Option<Vec<u8>>, StartFailure> {
        let read =
            |staging_dir: Confined| staging_dir.read_whole(self.file().as_ref(), orch_template::MAX_SOURCE_BYTES);
        Confined::open(&layout.staging_dir, None)
            .and_then(read)
            .map_err(|error| prestart_record::failure("read", &error))
    }
}
