//! Finds the programs that tests run, or gets them.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// A program is the one that its variable names, or else one on `PATH`, or else one downloaded into `target/tools`.
struct Tool {
    name: &'static str,
    variable: &'static str,
    /// The argument that makes it print its version.
    asks_version: &'static str,
    oldest: [u32; 3],
    /// A script beside this crate that takes the directory to fill, and what else it takes.
    getter: (&'static str, &'static [&'static str]),
    found: OnceLock<Result<PathBuf, String>>,
}

pub fn nats_server() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "nats-server",
        variable: "ORCH_TEST_NATS_SERVER",
        asks_version: "--version",
        oldest: [2, 12, 1],
        getter: ("get-nats-server", &[]),
        found: OnceLock::new(),
    };
    TOOL.path()
}

/// A Python that has gRPC, with its health service.
pub fn python_grpc() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "python-grpc",
        variable: "ORCH_TEST_PYTHON_GRPC",
        asks_version: "--version",
        oldest: [1, 60, 0],
        getter: ("get-python", &["python-grpc"]),
        found: OnceLock::new(),
    };
    TOOL.path()
}

pub fn nomad() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "nomad",
        variable: "ORCH_TEST_NOMAD",
        asks_version: "version",
        oldest: [1, 11, 0],
        getter: ("get-from-conda-forge", &["nomad"]),
        found: OnceLock::new(),
    };
    TOOL.path()
}

/// A Python that has the package python-nomad.
pub fn python_nomad() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "python-nomad",
        variable: "ORCH_TEST_PYTHON_NOMAD",
        asks_version: "--version",
        oldest: [2, 1, 0],
        getter: ("get-python", &["python-nomad"]),
        found: OnceLock::new(),
    };
    TOOL.path()
}

/// An `ansible-playbook` that has python-nomad, and the modules for Nomad.
pub fn ansible() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "ansible-nomad",
        variable: "ORCH_TEST_ANSIBLE",
        asks_version: "--version",
        oldest: [2, 19, 0],
        getter: ("get-ansible", &[]),
        found: OnceLock::new(),
    };
    TOOL.path()
}

pub fn traefik() -> &'static Path {
    static TOOL: Tool = Tool {
        name: "traefik",
        variable: "ORCH_TEST_TRAEFIK",
        asks_version: "version",
        oldest: [3, 2, 0],
        getter: ("get-from-conda-forge", &["traefik"]),
        found: OnceLock::new(),
    };
    TOOL.path()
}

impl Tool {
    fn path(&self) -> &Path {
        let Self { name, variable, oldest: [major, minor, patch], .. } = self;
        self.found.get_or_init(|| self.find()).as_ref().unwrap_or_else(|problem| {
            panic!(
                "{problem}\nThis test needs {name} {major}.{minor}.{patch} or later. Put it on PATH, or name it in \
                 {variable}."
            )
        })
    }

    fn find(&self) -> Result<PathBuf, String> {
        if let Some(named) = env::var_os(self.variable) {
            return self.checked(named.into());
        }
        let path = env::var_os("PATH").unwrap_or_default();
        env::split_paths(&path).find_map(|dir| self.checked(dir.join(self.name)).ok()).map_or_else(|| self.get(), Ok)
    }

    fn get(&self) -> Result<PathBuf, String> {
        let Self { name, getter: (script, arguments), .. } = self;
        let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
        let tools = harness.join("../../target/tools");
        let failed = |error| format!("Cannot download {name} into {}: {error}", tools.display());
        fs::create_dir_all(&tools).map_err(failed)?;
        let lock = File::create(tools.join(format!("{name}.lock"))).map_err(failed)?;
        lock.lock().map_err(failed)?;
        self.checked(tools.join(name)).or_else(|_| {
            let run = Command::new("bash").arg(harness.join(script)).arg(&tools).args(*arguments).output();
            let run = run.map_err(failed)?;
            if !run.status.success() {
                return Err(String::from_utf8_lossy(&run.stderr).into_owned());
            }
            self.checked(tools.join(name))
        })
    }

    fn checked(&self, program: PathBuf) -> Result<PathBuf, String> {
        // The variable keeps nomad from asking its makers for news.
        let output = Command::new(&program).arg(self.asks_version).env("CHECKPOINT_DISABLE", "1").output();
        let output = output.map_err(|error| format!("Cannot run {}: {error}", program.display()))?;
        let said = String::from_utf8_lossy(&output.stdout);
        match version(&said) {
            Some(version) if version >= self.oldest => Ok(program),
            _ => Err(format!("{} is {:?}.", program.display(), said.trim())),
        }
    }
}

/// Reads the last word of the first line, as in `nats-server: v2.12.1`.
fn version(said: &str) -> Option<[u32; 3]> {
    let mut numbers = said.lines().next()?.split_whitespace().last()?.trim_start_matches('v').split(['.', '-', '+']);
    let mut next = || numbers.next()?.parse().ok();
    Some([next()?, next()?, next()?])
}
