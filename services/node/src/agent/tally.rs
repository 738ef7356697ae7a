//! Keeps the claims of a task that restarts for ever from piling up.

use std::sync::Arc;

use super::{Agent, Wake};
use crate::core::{AttemptId, Tally};

impl Agent {
    pub(super) fn tally(&self, next: AttemptId, tally: Tally) {
        let Some(disk) = &self.disk else { return };
        let (driver, folders, id) = (Arc::clone(&self.driver), Arc::clone(&disk.folders), next.clone());
        let noted = disk.transfers.run(move || folders.tally(&id, tally));
        self.wait(async move {
            let alloc = next.alloc;
            let forgetting = async {
                noted.await?;
                driver.forget_before(next).await
            };
            if let Err(error) = forgetting.await {
                tracing::warn!(%alloc, "a task's old claims are kept for now: {error}");
            }
            Wake::Nothing
        });
    }
}
