//! Finds the external programs that tests run, and downloads those that are missing.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// An external program. It is taken from the path in `variable`, or else from `PATH`, or else downloaded into
/// `target/tools`.
struct Tool {
    name: &'static str,
    variable: &'static str,
    /// The argument that makes the program print its version.
    version_argument: &'static str,
    min_version: [u32; 3],
    /// The download script in this crate's directory, and the arguments that it takes after the target directory.
    downloader: (&'static str, &'static [&'static str]),
    resolved: OnceLock<Result<PathBuf, String>>,
}

pub fn nats_server() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "nats-server",
        variable: "ORCH_TEST_NATS_SERVER",
        version_argument: "--version",
        min_version: [2, 12, 1],
        downloader: ("get-nats-server", &[]),
        resolved: OnceLock::new(),
    };
    TOOL.path()
}

/// A Python interpreter that has the packages for gRPC and its health-checking service.
pub fn python_grpc() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "python-grpc",
        variable: "ORCH_TEST_PYTHON_GRPC",
        version_argument: "--version",
        min_version: [1, 60, 0],
        downloader: ("get-python", &["python-grpc"]),
        resolved: OnceLock::new(),
    };
    TOOL.path()
}

pub fn nomad() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "nomad",
        variable: "ORCH_TEST_NOMAD",
        version_argument: "version",
        min_version: [1, 11, 0],
        downloader: ("get-from-conda-forge", &["nomad"]),
        resolved: OnceLock::new(),
    };
    TOOL.path()
}

/// A Python that has the package python-nomad.
pub fn python_nomad() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "python-nomad",
        variable: "ORCH_TEST_PYTHON_NOMAD",
        version_argument: "--version",
        min_version: [2, 1, 0],
        downloader: ("get-python", &["python-nomad"]),
        resolved: OnceLock::new(),
    };
    TOOL.path()
}

/// An `ansible-playbook` that has python-nomad, and the modules for Nomad.
pub fn ansible() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "ansible-nomad",
        variable: "ORCH_TEST_ANSIBLE",
        version_argument: "--version",
        min_version: [2, 19, 0],
        downloader: ("get-ansible", &[]),
        resolved: OnceLock::new(),
    };
    TOOL.path()
}

pub fn traefik() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "traefik",
        variable: "ORCH_TEST_TRAEFIK",
        version_argument: "version",
        min_version: [3, 2, 0],
        downloader: ("get-from-conda-forge", &["traefik"]),
        resolved: OnceLock::new(),
    };
    TOOL.path()
}

impl Tool {
    fn path(&self) -> &Path {
        let Self { name, variable, min_version: [major, minor, patch], .. } = self;
        self.resolved.get_or_init(|| self.find()).as_ref().unwrap_or_else(|problem| {
            panic!(
                "{problem}\nThis test needs {name} {major}.{minor}.{patch} or later. Put it on PATH, or name it in \
                 {variable}."
            )
        })
    }

    fn find(&self) -> Result<PathBuf, String> {
        if let Some(named) = env::var_os(self.variable) {
            return self.check_version(named.into());
        }
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path)
            .find_map(|dir| self.check_version(dir.join(self.name)).ok())
            .map_or_else(|| self.download(), Ok)
    }

    fn download(&self) -> Result<PathBuf, String> {
        let Self { name, downloader: (script, arguments), .. } = self;
        let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
        let tools = harness.join("../../target/tools");
        let failed = |error| format!("Cannot download {name} into {}: {error}", tools.display());
        fs::create_dir_all(&tools).map_err(failed)?;
        let lock = File::create(tools.join(format!("{name}.lock"))).map_err(failed)?;
        lock.lock().map_err(failed)?;
        self.check_version(tools.join(name)).or_else(|_| {
            let run = Command::new("bash").arg(harness.join(script)).arg(&tools).args(*arguments).output();
            let run = run.map_err(failed)?;
            if !run.status.success() {
                return Err(String::from_utf8_lossy(&run.stderr).into_owned());
            }
            self.check_version(tools.join(name))
        })
    }

    fn check_version(&self, program: PathBuf) -> Result<PathBuf, String> {
        // `CHECKPOINT_DISABLE` turns off Nomad's update check.
        let output = Command::new(&program).arg(self.version_argument).env("CHECKPOINT_DISABLE", "1").output();
        let output = output.map_err(|error| format!("Cannot run {}: {error}", program.display()))?;
        let printed = String::from_utf8_lossy(&output.stdout);
        match version(&printed) {
            Some(version) if version >= self.min_version => Ok(program),
            _ => Err(format!("{} is {:?}.", program.display(), printed.trim())),
        }
    }
}

/// Parses the version in the last word of the first line, as in `nats-server: v2.12.1`.
fn version(printed: &str) -> Option<[u32; 3]> {
    let mut numbers = printed.lines().next()?.split_whitespace().last()?.trim_start_matches('v').split(['.', '-', '+']);
    let mut next = || numbers.next()?.parse().ok();
    Some([next()?, next()?, next()?])
}
