//! `orchctl`: runs jobs on a cluster and shows what it is doing, all through the HTTP API.
//!
//! To add a command, give it a file under `commands/`, and a variant and a match arm in `commands/mod.rs`.

mod client;
mod commands;
mod flags;
mod input;
mod monitor;
mod output;
mod resolve;
mod selection;
mod shapes;
mod socket;
mod spec;
mod views;
mod when;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Runs jobs on an orch cluster, and shows what it is doing
#[derive(Parser)]
#[command(name = "orchctl", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    target: client::Target,
}

fn main() -> ExitCode {
    let args = flags::in_usual_spelling(&Cli::command(), std::env::args_os());
    let cli = match Cli::try_parse_from(&args) {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // clap would exit with 2, which here means that a job could not be placed.
            return match error.use_stderr() {
                false => ExitCode::SUCCESS,
                true if args.windows(2).any(|words| words == ["job", "plan"]) => commands::PLAN_ERROR.into(),
                true => ExitCode::FAILURE,
            };
        }
    };
    match cli.command.run(&cli.target) {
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
    fn everything_has_its_help() {
        let mut open = vec![Cli::command()];
        while let Some(command) = open.pop() {
            let bare: Vec<_> = command.get_arguments().filter(|arg| arg.get_help().is_none()).collect();
            assert!(command.get_about().is_some() && bare.is_empty(), "{command}: {bare:?}");
            open.extend(command.get_subcommands().cloned());
        }
    }
}
