//! Finds a nats-server that is new enough, or gets one.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const VARIABLE: &str = "ORCH_TEST_NATS_SERVER";
const OLDEST: (u32, u32) = (2, 12);

/// The server that `ORCH_TEST_NATS_SERVER` names, or else one on `PATH`, or else one downloaded into `target/tools`.
pub fn nats_server() -> &'static Path {
    static FOUND: LazyLock<Result<PathBuf, String>> = LazyLock::new(find);
    FOUND.as_ref().unwrap_or_else(|problem| {
        panic!("{problem}\nThese tests need nats-server 2.12 or later. Put it on PATH, or name it in {VARIABLE}.")
    })
}

fn find() -> Result<PathBuf, String> {
    if let Some(named) = env::var_os(VARIABLE) {
        return checked(named.into());
    }
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).find_map(|dir| checked(dir.join("nats-server")).ok()).map_or_else(download, Ok)
}

fn download() -> Result<PathBuf, String> {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
    let tools = harness.join("../../target/tools");
    let failed = |error| format!("Cannot download nats-server into {}: {error}", tools.display());
    fs::create_dir_all(&tools).map_err(failed)?;
    let lock = File::create(tools.join("nats-server.lock")).map_err(failed)?;
    lock.lock().map_err(failed)?;
    checked(tools.join("nats-server")).or_else(|_| {
        let run = Command::new("bash").arg(harness.join("get-nats-server")).arg(&tools).output().map_err(failed)?;
        if !run.status.success() {
            return Err(String::from_utf8_lossy(&run.stderr).into_owned());
        }
        checked(tools.join("nats-server"))
    })
}

fn checked(server: PathBuf) -> Result<PathBuf, String> {
    let output = Command::new(&server).arg("--version").output();
    let output = output.map_err(|error| format!("Cannot run {}: {error}", server.display()))?;
    let said = String::from_utf8_lossy(&output.stdout);
    match version(&said) {
        Some(version) if version >= OLDEST => Ok(server),
        _ => Err(format!("{} is {:?}.", server.display(), said.trim())),
    }
}

/// Reads `nats-server: v2.12.1`.
fn version(said: &str) -> Option<(u32, u32)> {
    let mut numbers = said.split_whitespace().last()?.trim_start_matches('v').split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
