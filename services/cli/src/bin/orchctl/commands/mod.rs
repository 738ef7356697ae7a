//! The commands, with one module for each group.

mod acl;
mod alloc;
mod audit;
mod deployment;
mod diff;
mod eval;
mod events;
mod job;
mod keyring;
mod log;
mod node;
mod operator;
mod orphans;
mod projection;
mod rebalance;
mod scope;
mod search;
mod service;
mod stats;
mod status;
mod system;
mod var;
mod whatif;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

pub use self::job::PLAN_ERROR;
use crate::client::ClusterFlags;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Summarise the cluster: its services, log, nodes, jobs, pending work and orphans
    Status(status::Command),
    /// Run, plan, show, change and stop jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Show and stop allocs, read their logs and files, and run commands in them
    #[command(subcommand)]
    Alloc(alloc::Command),
    /// Show, promote, pause and fail deployments
    #[command(subcommand)]
    Deployment(deployment::Command),
    /// Show and drain nodes, and choose which ones get new allocs
    #[command(subcommand)]
    Node(node::Command),
    /// Manage namespaces, which separate the jobs and variables of teams
    #[command(subcommand)]
    Namespace(scope::Command),
    /// Show and change the scheduler's settings
    #[command(subcommand)]
    Operator(operator::Command),
    /// Show the service catalog
    #[command(subcommand)]
    Service(service::Command),
    /// Set, show and delete variables
    #[command(subcommand)]
    Var(var::Command),
    /// Show the scheduler's evals
    #[command(subcommand)]
    Eval(eval::Command),
    /// Read the cluster's event log
    #[command(subcommand)]
    Events(events::Command),
    /// Show who did what: writes, reads of secrets, logs and files, commands in tasks, backups and denied requests
    Audit(audit::Command),
    /// List the orphans that gc has found, with the evidence and how each was resolved
    Orphans(orphans::Command),
    /// Find jobs, allocs, nodes and other objects by an ID prefix, or by a part of a name
    Search(search::Search),
    /// Explain what happened to a job, alloc, eval, deployment, node, variable or token, even after it is gone
    Why(why::Why),
    /// Show what changed between two moments, and who changed it
    Diff(diff::Diff),
    /// Show what losing, draining or adding nodes, or running jobs, would change, now or at a past moment
    #[command(name = "whatif")]
    WhatIf(whatif::WhatIf),
    /// Move running allocs so that their spreads and affinities hold again
    Rebalance(rebalance::Rebalance),
    /// List, rebuild and verify the projections, which hold the state that is folded from the log
    #[command(subcommand)]
    Projection(projection::Command),
    /// Verify, back up, restore and recover the event log
    #[command(subcommand)]
    Log(log::Command),
    /// List, rotate and remove the keys that secrets are encrypted with
    #[command(subcommand)]
    Keyring(keyring::Command),
    /// Manage ACL tokens and policies
    #[command(subcommand)]
    Acl(acl::Command),
    /// Run maintenance on the cluster
    #[command(subcommand)]
    System(system::Command),
    /// Print a shell completion script for orchctl
    Completions {
        /// The shell that the script is for
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn run(self, cluster: &ClusterFlags) -> Result<ExitCode> {
        match self {
            Self::Status(command) => command.run(&cluster.client()?),
            Self::Job(command) => command.run(cluster),
            Self::Alloc(command) => command.run(&cluster.client()?),
            Self::Deployment(command) => command.run(&cluster.client()?),
            Self::Node(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Namespace(command) => command.run(&cluster.client()?, scope::ScopeKind::Namespace).map(exit_success),
            Self::Operator(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Service(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Var(command) => command.run(cluster).map(exit_success),
            Self::Eval(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Events(command) => command.run(cluster).map(exit_success),
            Self::Audit(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Orphans(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Search(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Why(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Diff(command) => command.run(cluster).map(exit_success),
            Self::WhatIf(command) => command.run(cluster).map(exit_success),
            Self::Rebalance(command) => command.run(cluster),
            Self::Projection(command) => command.run(&cluster.client()?),
            Self::Log(command) => command.run(cluster),
            Self::Keyring(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Acl(command) => command.run(&cluster.client()?).map(exit_success),
            Self::System(command) => command.run(&cluster.client()?).map(exit_success),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "orchctl", &mut script);
                output::bytes(&script).map(exit_success)
            }
        }
    }
}

/// The exit code of a command that has no outcome but success or an error.
fn exit_success((): ()) -> ExitCode {
    ExitCode::SUCCESS
}

/// Runs work that reads a backup or a log in this process. The rest of orchctl needs no async runtime.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
