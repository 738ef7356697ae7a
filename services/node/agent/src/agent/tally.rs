//! Keeps the claims of a task that restarts for ever from piling up.

use std::sync::Arc;

use orch_node_core::{AttemptId, Tally};

use super::{Agent, Wake};

impl Agent {
    pub(super) fn tally(&self, next: AttemptId, tally: Tally) {
        let Some(disk) = &self.disk else { return };
        let (runtime, directories, id) = (Arc::clone(&self.runtime), Arc::clone(&disk.directories), next.clone());
        let noted = disk.transfers.run(move || directories.tally(&id, tally));
        self.wait(async move {
            let alloc = next.alloc;
            let forgetting = async {
                noted.await?;
                runtime.forget_before(next).await
            };
            if let Err(error) = forgetting.await {
                tracing::warn!(%alloc, "a task's old claims are kept for now: {error}");
            }
            Wake::Nothing
        });
    }
}
