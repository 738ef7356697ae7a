//! Shows an alloc's files.

use std::path::Path;

use orch_events::bus::Responder;
use orch_events::files::AllocPath;
use orch_events::live::NodeRefusal;
use serde::Serialize;

use super::Agent;

impl Agent {
    /// `look` gets the alloc's folder and the path.
    pub(super) fn show_file<T: Serialize + Send + Sync + 'static>(
        &self,
        AllocPath { alloc, path }: AllocPath,
        responder: Responder,
        look: impl FnOnce(&Path, &str) -> Result<T, NodeRefusal> + Send + 'static,
    ) {
        let Some(disk) = &self.disk else { return };
        let root = disk.folders.of_alloc(alloc);
        self.answer(responder, disk.reads.run(move || look(&root, &path)));
    }
}
