//! The commands, one file for each group.

mod acl;
mod alloc;
mod client;
mod deployment;
mod drain;
mod eval;
mod events;
mod exec;
mod files;
mod job;
mod keyring;
mod log;
mod logs;
mod node;
mod operator;
mod orphans;
mod projection;
mod replay;
mod scope;
mod search;
mod service;
mod status;
mod system;
mod usage;
mod var;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

pub use self::job::PLAN_ERROR;
use crate::client::Target;
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the cluster at a glance: services, log, nodes, jobs, what is pending, and orphans
    Status(status::Command),
    /// Run, plan, show, change and stop jobs
    #[command(subcommand)]
    Job(job::Command),
    /// Show and stop allocs, read their logs and files, and run commands in them
    #[command(subcommand)]
    Alloc(alloc::Command),
    /// Show and steer the rollouts of jobs
    #[command(subcommand)]
    Deployment(deployment::Command),
    /// Show and drain nodes, and choose which get new work
    #[command(subcommand)]
    Node(node::Command),
    /// Divide jobs and variables among teams
    #[command(subcommand)]
    Namespace(scope::Command),
    /// Change how the cluster schedules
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
    /// List the orphans that gc has found, with the evidence and what became of them
    Orphans(orphans::Command),
    /// Find jobs, allocs, nodes and the rest by the start of an ID, or by a part of a name
    Search(search::Search),
    /// Tell the story of a job, an alloc, an eval or a node, also after it was collected
    Why(why::Why),
    /// List, rebuild and verify the state that is folded from the log
    #[command(subcommand)]
    Projection(projection::Command),
    /// Verify, back up and restore the event log
    #[command(subcommand)]
    Log(log::Command),
    /// List, rotate and remove the keys that secrets are sealed with
    #[command(subcommand)]
    Keyring(keyring::Command),
    /// Make tokens, and say what they may do
    #[command(subcommand)]
    Acl(acl::Command),
    /// Look after the cluster
    #[command(subcommand)]
    System(system::Command),
    /// Print a script that completes orchctl's commands in a shell
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
}

impl Command {
    pub fn run(self, target: &Target) -> Result<ExitCode> {
        match self {
            Self::Status(command) => command.run(&target.client()?),
            Self::Job(command) => command.run(target),
            Self::Alloc(command) => command.run(&target.client()?),
            Self::Deployment(command) => command.run(&target.client()?),
            Self::Node(command) => command.run(&target.client()?).map(succeeded),
            Self::Namespace(command) => command.run(&target.client()?, scope::Kind::Namespace).map(succeeded),
            Self::Operator(command) => command.run(&target.client()?).map(succeeded),
            Self::Service(command) => command.run(&target.client()?).map(succeeded),
            Self::Var(command) => command.run(target).map(succeeded),
            Self::Eval(command) => command.run(&target.client()?).map(succeeded),
            Self::Events(command) => command.run(target).map(succeeded),
            Self::Orphans(command) => command.run(&target.client()?).map(succeeded),
            Self::Search(command) => command.run(&target.client()?).map(succeeded),
            Self::Why(command) => command.run(&target.client()?).map(succeeded),
            Self::Projection(command) => command.run(&target.client()?),
            Self::Log(command) => command.run(target),
            Self::Keyring(command) => command.run(&target.client()?).map(succeeded),
            Self::Acl(command) => command.run(&target.client()?).map(succeeded),
            Self::System(command) => command.run(&target.client()?).map(succeeded),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "orchctl", &mut script);
                output::bytes(&script).map(succeeded)
            }
        }
    }
}

fn succeeded((): ()) -> ExitCode {
    ExitCode::SUCCESS
}
