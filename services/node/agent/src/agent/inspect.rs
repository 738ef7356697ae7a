//! Shows an alloc's files.

use std::path::Path;

use orch_model::live::NodeError;
use orch_rpc::Payload;
use orch_rpc::files::AllocPath;
use orch_rpc::node::NodeResponder;

use super::Agent;

impl Agent {
    /// `look` gets the alloc's directory and the path.
    pub(super) fn show_file<T: Payload>(
        &self,
        responder: NodeResponder<T>,
        AllocPath { alloc, path }: AllocPath,
        look: impl FnOnce(&Path, &str) -> Result<T, NodeError> + Send + 'static,
    ) {
        let Some(disk) = &self.disk else { return };
        let root = disk.directories.of_alloc(alloc);
        self.answer(responder, disk.reads.run(move || look(&root, &path)));
    }
}
