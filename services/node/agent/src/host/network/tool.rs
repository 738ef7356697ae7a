//! Runs the host's network tools, such as `ip`. No text from a user ever reaches one.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::Value;

/// How long one run may take, as an argument for the `timeout` program.
const TIMEOUT: &str = "30s";
/// Searched after `PATH`, which often lacks them.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/// How much of a tool's standard error goes into the error message.
const MAX_STDERR_CHARS: usize = 300;

pub fn find(name: &str) -> io::Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&path).chain(SYSTEM_DIRECTORIES.map(PathBuf::from));
    let found = directories.map(|directory| directory.join(name)).find(|path| path.is_absolute() && path.is_file());
    found.ok_or_else(|| io::Error::new(ErrorKind::NotFound, format!("the node lacks the program {name}")))
}

/// Runs a tool with `input` on its standard input, and returns its standard output.
pub fn run(name: &str, args: &[impl AsRef<OsStr>], input: &str) -> io::Result<String> {
    // A memfd, unlike a pipe, takes any amount of input before the tool reads it.
    let mut file = std::fs::File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
    file.write_all(input.as_bytes()).and_then(|()| file.rewind())?;
    let mut command = Command::new(find("timeout")?);
    let output = command.args(["-s", "KILL", TIMEOUT]).arg(find(name)?).args(args).stdin(file).output()?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    let stderr: String = stderr.chars().take(MAX_STDERR_CHARS).collect();
    Err(io::Error::other(format!("{name} failed ({}): {stderr}", output.status)))
}

/// Runs commands of `ip`, one on each line, up to the first that fails.
pub fn ip(commands: &str) -> io::Result<()> {
    run("ip", &["-batch", "-"], &format!("{commands}\n")).map(drop)
}

/// The JSON output of `ip KIND show`, for a kind such as `route`.
pub fn ip_show(kind: &str) -> io::Result<Vec<Value>> {
    Ok(serde_json::from_str(&run("ip", &["-json", kind, "show"], "")?)?)
}
