//! `orchctl events`.

mod replay;
mod tail;

use anyhow::Result;

use crate::client::ClusterFlags;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the log and follow it, with one event on each line: index, type, time, actor and data
    Tail(tail::Tail),
    /// Replay a part of the history, and show what each record changed
    Replay(replay::Replay),
}

impl Command {
    pub fn run(self, cluster: &ClusterFlags) -> Result<()> {
        match self {
            Self::Tail(tail) => tail.run(cluster),
            Self::Replay(replay) => replay.run(cluster),
        }
    }
}
