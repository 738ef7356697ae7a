//! `orchctl job stop`.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, bail};
use orch_nomad::job::JobWriteReply;

use crate::client::{Client, route};
use crate::monitor::{Goal, TrackedJob, WaitFlags};
use crate::{output, resolve};

#[derive(clap::Args)]
pub struct Stop {
    /// The job's ID, or a prefix of it
    job: String,
    /// Also remove the job from the list of jobs
    #[arg(long)]
    purge: bool,
    /// Signal the tasks without waiting for their shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// Do not ask for confirmation when the job is named by a prefix
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

impl Stop {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, id) = resolve::job(client, &self.job)?;
        if id != self.job && !self.yes && !confirm(&format!("Stop job {id:?}? [y/N]"))? {
            bail!("job {id:?} was not stopped; give its whole ID, or add --yes");
        }
        let route = route!["job", id].with("purge", self.purge).with("no_shutdown_delay", self.no_shutdown_delay);
        let reply: JobWriteReply = client.delete(route)?.parse()?;
        output::progress(&format!("Job {id:?} is {}.", if self.purge { "purged" } else { "told to stop" }));
        self.wait.follow(&client, TrackedJob::with_only_id(&id), reply.eval_id.0, Goal::Stopped)
    }
}

/// Returns false without a prompt if standard input is not a terminal.
fn confirm(prompt: &str) -> Result<bool> {
    let mut typed = String::new();
    if io::stdin().is_terminal() {
        output::notice(prompt);
        io::stdin().read_line(&mut typed)?;
    }
    Ok(matches!(typed.trim(), "y" | "Y" | "yes"))
}
