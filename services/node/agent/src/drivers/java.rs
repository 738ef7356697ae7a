//! The `java` driver: the host's Java runtime in a sandbox. A node offers it if it can build a sandbox, and if the
//! `java` on the agent's `PATH` answers.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use orch_model::job::{Java, Labels};
use rustix::fs::{MemfdFlags, memfd_create};

use super::driver::{Driver, DriverContext};
use super::process::{self, ProcessSpec};
use crate::Error;

/// These arguments make Java print its properties and then its version, both to standard error.
const PROBE_ARGS: [&str; 2] = ["-XshowSettings:properties", "-version"];
/// How long a `java` that hangs can hold up the agent's start.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_POLL_INTERVAL: Duration = Duration::from_millis(5);

pub fn open(context: &DriverContext) -> Result<Box<dyn Driver>, Error> {
    let runtime = context.keepers.can_sandbox().then(find_runtime).flatten();
    let (home, fingerprint) = runtime.map(|runtime| (runtime.home, runtime.attributes)).unzip();
    Ok(process::driver(context, fingerprint, move |config: &Java| describe(config, home.as_deref())))
}

/// `home` is `None` if the host has no runtime. The node can still have tasks that an earlier agent started, and one
/// that restarts then looks for `java` in its sandbox.
fn describe(config: &Java, home: Option<&Path>) -> ProcessSpec {
    // A relative `jar_path` starts at the task's directory, which is the sandbox's root, whatever `work_dir` says.
    let needs_root = |path: &str| config.work_dir.is_some() && !path.starts_with('/');
    let jar = config.jar_path.as_ref().map(|path| if needs_root(path) { format!("/{path}") } else { path.clone() });

    let mut args = config.jvm_options.clone();
    if let Some(class) = &config.class {
        // With `-jar`, Java would run the manifest's class and ignore the class path.
        let entries: Vec<_> = jar.into_iter().chain(config.class_path.clone()).collect();
        if !entries.is_empty() {
            args.extend(["-cp".into(), entries.join(":")]);
        }
        args.push(class.clone());
    } else if let Some(jar) = jar {
        args.extend(["-jar".into(), jar]);
    }
    args.extend_from_slice(&config.args);

    ProcessSpec {
        command: home.map_or_else(|| "java".into(), |home| home.join("bin/java").display().to_string()),
        args,
        // A `class` can be the path of a source file.
        paths_in_args: [&config.jar_path, &config.class_path, &config.class].into_iter().flatten().cloned().collect(),
        work_dir: config.work_dir.clone(),
        sandbox: config.sandbox.clone(),
        host_directories: Vec::from_iter(home.map(Path::to_owned)),
        ..ProcessSpec::default()
    }
}

struct Runtime {
    /// The directory that Java names as its own. The `java` on `PATH` can be a symlink or a script outside it, which a
    /// sandbox would not see.
    home: PathBuf,
    attributes: Labels,
}

impl Runtime {
    /// Reads what Java prints for [`PROBE_ARGS`]. As in Nomad, `runtime` and `vm` are the two whole lines after the one
    /// with the version.
    fn parse(output: &str) -> Option<Self> {
        let home = output.lines().find_map(|line| line.trim().strip_prefix("java.home = "))?;
        // Properties are indented, and Java first repeats any options that it has picked up from the environment.
        let mut lines = output.lines().filter(|line| !line.starts_with(' ') && !line.starts_with("Picked up "));
        let (version, _) = lines.find_map(|line| line.split_once(" version \"")?.1.split_once('"'))?;
        let attributes = [("version", version), ("runtime", lines.next()?), ("vm", lines.next()?)];
        let attributes = attributes.into_iter().map(|(name, value)| (name.into(), value.trim().into())).collect();
        // A sandbox is shown the whole home, so that must not be the host's root.
        let home = Some(PathBuf::from(home)).filter(|home| home.is_absolute() && home.parent().is_some())?;
        Some(Self { home, attributes })
    }
}

/// A host without Java is common, so only a `java` that is there and does not work gets a warning.
fn find_runtime() -> Option<Runtime> {
    let unreadable = || io::Error::other("it did not print its version and its home");
    match probe().and_then(|output| Runtime::parse(&output).ok_or_else(unreadable)) {
        Ok(runtime) => Some(runtime),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => {
            tracing::warn!(
                "the node does not offer the java driver, because `java {}` failed: {error}; put a working java on \
                 the agent's PATH, and restart the agent",
                PROBE_ARGS.join(" ")
            );
            None
        }
    }
}

/// Runs `java` with [`PROBE_ARGS`], and returns its standard error.
fn probe() -> io::Result<String> {
    // A memfd, unlike a pipe, takes any amount of output while nothing reads it.
    let mut file = File::from(memfd_create("java", MemfdFlags::CLOEXEC)?);
    let mut command = Command::new("java");
    let mut child =
        command.args(PROBE_ARGS).stdin(Stdio::null()).stdout(Stdio::null()).stderr(file.try_clone()?).spawn()?;
    let deadline = Instant::now() + PROBE_TIMEOUT;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if Instant::now() >= deadline {
            child.kill().and_then(|()| child.wait())?;
            return Err(io::Error::other(format!("it did not end within {PROBE_TIMEOUT:?}")));
        }
        std::thread::sleep(PROBE_POLL_INTERVAL);
    };
    if !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    let mut output = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut output))?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const JAVA_8: &str = "Picked up JAVA_TOOL_OPTIONS: -Dnote=a version \"0\"
Property settings:
    java.home = /opt/jdk8/jre
    note = a version \"0\"

java version \"1.8.0_292\"
Java(TM) SE Runtime Environment (build 1.8.0_292-b10)
Java HotSpot(TM) 64-Bit Server VM (build 25.292-b10, mixed mode)
";

    #[test]
    fn the_home_and_the_attributes_are_found_among_other_output() {
        let Runtime { home, attributes } = Runtime::parse(JAVA_8).unwrap();
        assert_eq!(home, Path::new("/opt/jdk8/jre"));
        let expected = serde_json::json!({
            "version": "1.8.0_292",
            "runtime": "Java(TM) SE Runtime Environment (build 1.8.0_292-b10)",
            "vm": "Java HotSpot(TM) 64-Bit Server VM (build 25.292-b10, mixed mode)",
        });
        assert_eq!(serde_json::json!(attributes), expected);
    }

    #[test]
    fn a_runtime_needs_a_home_that_a_sandbox_may_see() {
        for home in ["/", "jre", ""] {
            assert!(Runtime::parse(&JAVA_8.replace("/opt/jdk8/jre", home)).is_none(), "{home}");
        }
    }
}
