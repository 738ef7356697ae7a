//! `orchctl`: runs jobs on a cluster and shows what the cluster is doing, through the HTTP API.
//!
//! To add a command, give it a file under `commands/`, and a variant and a match arm in its group's `mod.rs`. Its doc
//! comments are its help text, and `docs/reference/orchctl.md` is generated from them.

mod client;
mod commands;
mod input;
mod list_flags;
mod monitor;
mod nomad_syntax;
mod output;
mod progress;
#[cfg(test)]
#[path = "../../reference.rs"]
mod reference;
mod resolve;
mod spec_file;
mod time_arg;
mod views;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs jobs on an orch cluster, and shows what the cluster is doing
#[derive(Parser)]
#[command(name = "orchctl", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    cluster: client::ClusterFlags,
}

fn main() -> ExitCode {
    let args = nomad_syntax::normalize(&Cli::command(), std::env::args_os());
    let cli = match Cli::try_parse_from(&args) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // clap would exit with 2, which orchctl reserves for a job that could not be placed.
            return match error.use_stderr() {
                false => ExitCode::SUCCESS,
                true if args.windows(2).any(|words| words == ["job", "plan"]) => commands::PLAN_ERROR.into(),
                true => ExitCode::FAILURE,
            };
        }
    };
    match cli.command.run(&cli.cluster) {
        Ok(code) => code,
        Err(error) if error.is::<output::ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            output::notice(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_and_flags_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_and_flag_has_help() {
        let mut unchecked = vec![Cli::command()];
        while let Some(command) = unchecked.pop() {
            let without_help: Vec<_> = command.get_arguments().filter(|arg| arg.get_help().is_none()).collect();
            assert!(command.get_about().is_some() && without_help.is_empty(), "{command}: {without_help:?}");
            unchecked.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn the_command_reference_is_current() {
        reference::assert_current(&Cli::command());
    }
}
