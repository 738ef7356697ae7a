//! Clones a repository with the host's `git`, in the task's staging directory, and copies it from there.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use orch_model::job::artifact_source::{Authority, Checkout};
use rustix::process::{Pid, Signal, kill_process_group};

use super::Fetch;
use super::sink::{Entry, Sink, check_count};
use crate::host::confined::{Attributes, Confined};
use crate::host::prestart_record;

/// Runs git together with a subshell that waits on standard input, which is a pipe from the agent. When that closes,
/// the subshell kills the whole process group, so git never outlives the agent.
const GUARD_SCRIPT: &str = r#"exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec git "$@" </dev/null 3<&-"#;
/// Of the node's own SSH settings, only the known hosts are used.
const SSH: &str = "ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none -i \"$HOME/key\" \
                   -o ConnectTimeout=60 -o ServerAliveInterval=20";
/// git's configuration. The empty `helper =` drops the credential helpers that the host has set, which could store the
/// password.
const CONFIG: &[u8] = b"[credential]\nhelper =\nhelper = store\n";
/// The agent's variables that git gets, in upper or lower case.
const INHERITED: [&str; 6] = ["PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"];
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MEASURE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_STDERR_BYTES: u64 = 1024;

pub fn fetch(fetch: &Fetch, checkout: &Checkout) -> io::Result<()> {
    let staging_dir = &fetch.layout.staging_dir;
    let git =
        Git { fetch, work: staging_dir.join("git"), home: prestart_record::directory(staging_dir).join("git-home") };
    let clear = || [&git.work, &git.home].map(fs::remove_dir_all);
    // An earlier agent may have left them.
    let _ = clear();
    let fetched = git.check_out(checkout).and_then(|tree| Sink::fill(fetch, |sink| copy(&tree, sink)));
    let _ = clear();
    fetched
}

struct Git<'a> {
    fetch: &'a Fetch,
    /// The directory in which git runs. It holds the clone and git's standard error.
    work: PathBuf,
    /// git's `HOME`, which holds the credentials. If they stayed in the URL, they would show in the process list and in
    /// the clone's settings.
    home: PathBuf,
}

/// Returns the URL without its user and password, and a line for `.git-credentials` that has them.
fn split_login(url: &str) -> (String, String) {
    match Authority::of(url) {
        Authority { scheme: scheme @ ("http" | "https"), user: Some(span), host } => {
            let (user, password) = url[span.clone()].split_once(':').unwrap_or((&url[span.clone()], ""));
            let [user, password] = [user, password].map(|text| text.replace('@', "%40"));
            (format!("{scheme}://{}", &url[span.end + 1..]), format!("{scheme}://{user}:{password}@{host}\n"))
        }
        _ => (url.to_owned(), String::new()),
    }
}

impl Git<'_> {
    /// Returns the directory of the clone.
    fn check_out(&self, Checkout { reference, depth, ssh_key }: &Checkout) -> io::Result<PathBuf> {
        [&self.work, &self.home].into_iter().try_for_each(fs::create_dir)?;
        let key = ssh_key.as_ref().map_or("", |key| key.expose()).replace(char::is_whitespace, "");
        let key = STANDARD.decode(key).map_err(|_| io::Error::other("its sshkey is not Base64"))?;
        let (url, login) = split_login(&self.fetch.source.url);
        let (home, private) = (Confined::open(&self.home, None)?, Attributes { mode: 0o600, ..Attributes::default() });
        for (name, mut content) in [("key", &*key), (".git-credentials", login.as_bytes()), (".gitconfig", CONFIG)] {
            home.write(name.as_ref(), private, &mut content)?;
        }

        let shallow = depth.map(|depth| format!("--depth={depth}"));
        let branch = reference.as_ref().filter(|_| shallow.is_some()).map(|name| format!("--branch={name}"));
        let options = shallow.iter().chain(&branch).map(String::as_str);
        self.run(["clone", "--quiet"].into_iter().chain(options).chain(["--", &url, "tree"]))?;
        if let Some(reference) = reference.as_ref().filter(|_| branch.is_none()) {
            self.run(["-C", "tree", "checkout", "--quiet", reference, "--"])?;
        }
        self.run(["-C", "tree", "submodule", "--quiet", "update", "--init", "--recursive"])?;
        Ok(self.work.join("tree"))
    }

    fn run<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> io::Result<()> {
        let stderr = self.work.join("stderr");
        let is_inherited = |name: &std::ffi::OsStr| INHERITED.iter().any(|known| name.eq_ignore_ascii_case(known));
        let mut child = Command::new("/bin/sh")
            .args(["-c", GUARD_SCRIPT, "git"])
            .args(args)
            .current_dir(&self.work)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)))
            .env("HOME", &self.home)
            .envs([
                ("GIT_ALLOW_PROTOCOL", "http:https:git:ssh"),
                ("GIT_TERMINAL_PROMPT", "0"),
                ("GIT_SSH_COMMAND", SSH),
                // A silent server would otherwise hold one of the node's few fetch permits for an hour.
                ("GIT_HTTP_LOW_SPEED_LIMIT", "1"),
                ("GIT_HTTP_LOW_SPEED_TIME", "60"),
            ])
            .envs(self.fetch.spec.insecure.then_some(("GIT_SSL_NO_VERIFY", "1")))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(File::create(&stderr)?)
            .process_group(0)
            .spawn()?;
        let status = self.supervise(&mut child).inspect_err(|_| {
            // The child has not been reaped, so its pid cannot belong to another process.
            let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
            let _ = child.wait();
        })?;
        if status.success() { Ok(()) } else { Err(io::Error::other(self.error_message(&stderr)?)) }
    }

    /// Waits for git to exit. It fails if the clone grows too large, or the fetch is cancelled.
    fn supervise(&self, child: &mut Child) -> io::Result<ExitStatus> {
        let (mut measured, mut bytes) = (Instant::now(), 0);
        loop {
            if measured.elapsed() > MEASURE_INTERVAL {
                bytes = self.measure()?;
                measured = Instant::now();
            }
            self.fetch.check_size_and_cancellation(bytes)?;
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Returns the size of the clone so far, in bytes. It fails if the clone has too many files.
    fn measure(&self) -> io::Result<u64> {
        let (mut entries, mut bytes) = (0, 0);
        walk(&self.work, |_, metadata| {
            entries += 1;
            bytes += metadata.len();
            check_count(entries)
        })?;
        Ok(bytes)
    }

    /// The end of git's standard error, without the source's credentials.
    fn error_message(&self, path: &Path) -> io::Result<String> {
        let (mut file, mut output) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_STDERR_BYTES)))?;
        file.take(MAX_STDERR_BYTES).read_to_end(&mut output)?;
        let output = String::from_utf8_lossy(&output);
        let words = output.split_whitespace().map(|word| word.rsplit('@').next().unwrap_or(word));
        Ok(format!("git failed: {}", words.collect::<Vec<_>>().join(" ")))
    }
}

fn copy(tree: &Path, sink: &mut Sink) -> io::Result<()> {
    walk(tree, |name, metadata| match tree.join(name) {
        _ if metadata.is_dir() => sink.add(name, Entry::Directory),
        path if metadata.is_symlink() => sink.add(name, Entry::Symlink(&fs::read_link(path)?)),
        path => sink.add(name, Entry::File { mode: metadata.mode(), content: &mut File::open(path)? }),
    })
}

/// Visits everything below `root`, by its relative path. It follows no link, and skips what vanishes meanwhile.
fn walk(root: &Path, mut visit: impl FnMut(&Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
    fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
        result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
    }
    let mut directories = vec![PathBuf::new()];
    while let Some(directory) = directories.pop() {
        for entry in unless_gone(fs::read_dir(root.join(&directory)))?.into_iter().flatten() {
            let Some(entry) = unless_gone(entry)? else { continue };
            let Some(metadata) = unless_gone(entry.metadata())? else { continue };
            let name = directory.join(entry.file_name());
            visit(&name, &metadata)?;
            if metadata.is_dir() {
                directories.push(name);
            }
        }
    }
    Ok(())
}
