//! `orchd`: runs any of orch's services, alone or together.

mod access;
mod assembly;
mod config_file;
mod data_dir;
mod dev;
mod discovery;
mod flags;
mod heap;
mod lobby;
mod monitor;
mod probe;
mod secrets;
mod supervisor;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;

use crate::flags::{Cli, LogFormat, Logging};

/// How long blocking work, such as a sync, may hold up the exit once every service has stopped.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    // Keepers are forked from this process, which therefore must not have a second thread.
    if std::env::args_os().nth(1).is_some_and(|word| word == "keeper") {
        orch_keeper::main();
    }
    let cli = match config_file::expand(Cli::command(), std::env::args_os().collect()) {
        Ok(args) => Cli::parse_from(args),
        Err(error) => return fail(&error, LogFormat::Text),
    };
    if let Err(error) = start_logging(&cli.logging) {
        return fail(&error, LogFormat::Text);
    }
    let format = cli.logging.log_format;
    run(cli).map_or_else(|error| fail(&error, format), |()| ExitCode::SUCCESS)
}

fn fail(error: &anyhow::Error, format: LogFormat) -> ExitCode {
    match format {
        LogFormat::Text => eprintln!("orchd: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::FAILURE
}

fn run(cli: Cli) -> anyhow::Result<()> {
    if let Some(file) = &cli.config {
        tracing::debug!("some flags came from {}", file.display());
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.spawn(heap::keep_trimmed());
    let result = runtime.block_on(assembly::run(cli.command));
    runtime.shutdown_timeout(EXIT_PATIENCE);
    result
}

fn start_logging(logging: &Logging) -> anyhow::Result<()> {
    // The libraries' own news is noise, except when something is wrong.
    let filter = EnvFilter::try_new(format!("warn,async_nats=error,orch={}", logging.log_level))?;
    // A log line that cannot be written, as on a full disk, must not take the service down.
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match logging.log_format {
        LogFormat::Text => logs.with_target(false).with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}
