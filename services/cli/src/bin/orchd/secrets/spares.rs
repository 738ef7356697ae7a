//! Node ids that are reserved for nodes to be added later.
//!
//! Each node has its own NATS account, and NATS serves a new account only from the second reload of its configuration
//! on. Each spare id already has an account, with no user, so one reload is enough for a node that takes it.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use orch_log::jetstream::Credential;
use orch_model::{Entropy, NodeId};

/// The number of spare ids, which is how many nodes one run can add with a single reload.
const COUNT: usize = 32;

pub struct Spares {
    file: PathBuf,
    /// The spare ids, oldest first.
    ids: VecDeque<NodeId>,
    /// Whether an earlier run has written `accounts.conf`, which a running NATS may have loaded.
    may_be_in_use: bool,
    has_run_out: bool,
}

impl Spares {
    pub fn load(dir: &Path) -> Result<Self> {
        let file = dir.join("spare-nodes");
        let text = match orch_files::text::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let ids = text.lines().filter_map(|line| line.trim().parse().ok()).collect();
        Ok(Self { file, ids, may_be_in_use: dir.join("nats/accounts.conf").exists(), has_run_out: false })
    }

    /// Returns the id for a new node: a spare one, or else a random one.
    pub fn take(&mut self) -> NodeId {
        self.has_run_out |= self.ids.is_empty();
        self.ids.pop_front().unwrap_or_else(new_id)
    }

    /// Tops up the list with new ids, drops those that `known` credentials use, and saves and returns the list.
    pub fn refill(mut self, known: &[Credential]) -> Result<Vec<NodeId>> {
        if self.has_run_out && self.may_be_in_use {
            tracing::warn!("NATS has no spare account for some of the new nodes; this time, have it reload twice");
        }
        self.ids.retain(|&id| known.iter().all(|credential| credential.node() != Some(id)));
        self.ids.resize_with(COUNT, new_id);
        super::write_if_changed(&self.file, &self.ids.iter().map(|id| format!("{id}\n")).collect::<String>())?;
        Ok(self.ids.into())
    }
}

fn new_id() -> NodeId {
    NodeId::random(&mut Entropy::from_os())
}
