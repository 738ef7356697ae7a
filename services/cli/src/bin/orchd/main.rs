//! `orchd`: runs any of orch's services, alone or together.

mod access;
mod assembly;
mod config_file;
mod data_dir;
mod dev;
mod discovery;
mod flag_values;
mod flags;
mod heap;
mod monitor;
mod probe;
#[cfg(test)]
#[path = "../../reference.rs"]
mod reference;
mod secrets;
mod service_config;
mod startup_listener;
mod supervisor;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;

use crate::flags::{Cli, Command, LogFormat, Logging};

/// How long blocking work, such as an fsync, may delay the exit once every service has stopped.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// The pause between restarts of the services, so that a persistent error does not cause a busy loop.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    // Keepers are forked from this process, so it must enter the keeper's code before it starts any thread.
    if std::env::args_os().nth(1).is_some_and(|word| word == "keeper") {
        orch_keeper::main();
    }
    let args = match config_file::expand(Cli::command(), std::env::args_os().collect()) {
        Ok(args) => args,
        Err(error) => return fail(&error, LogFormat::Text),
    };
    let cli = Cli::parse_from(&args);
    if let Err(error) = start_logging(&cli.logging) {
        return fail(&error, LogFormat::Text);
    }
    if let Some(file) = &cli.config {
        tracing::debug!("some flags came from {}", file.display());
    }
    let mut process_state = dev::ProcessState::default();
    loop {
        match run(Cli::parse_from(&args).command, &mut process_state) {
            Err(error) if supervisor::asks_for_a_restart(&error) => tracing::warn!("starting again: {error:#}"),
            Err(error) => return fail(&error, cli.logging.log_format),
            Ok(()) => return ExitCode::SUCCESS,
        }
        std::thread::sleep(RESTART_PAUSE);
    }
}

fn fail(error: &anyhow::Error, format: LogFormat) -> ExitCode {
    match format {
        LogFormat::Text => eprintln!("orchd: {error:#}"),
        LogFormat::Json => tracing::error!("{error:#}"),
    }
    ExitCode::FAILURE
}

/// Each run has its own runtime, so that none of its tasks survives into the next run.
fn run(command: Command, process_state: &mut dev::ProcessState) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.spawn(heap::keep_trimmed());
    let result = runtime.block_on(assembly::run(command, process_state));
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    result
}

fn start_logging(logging: &Logging) -> anyhow::Result<()> {
    // Libraries log only warnings and errors. `--log-level` applies to orch's own crates.
    let filter = EnvFilter::try_new(format!("warn,async_nats=error,orch={}", logging.log_level))?;
    // A log line that cannot be written, as on a full disk, must not take the service down.
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match logging.log_format {
        LogFormat::Text => logs.with_target(false).with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_reference_is_current() {
        reference::assert_current(&Cli::command());
    }
}
