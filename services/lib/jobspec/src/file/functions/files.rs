//! Functions on paths and files. Those that read a file or reveal a path of the host fail unless `Options::base_dir` is
//! set.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::Regex;

use super::encoding::utf8;
use super::{Args, CallResult, Function, function};
use crate::file::limits::{BLOCK_WORK, MAX_DEPTH, MAX_FILE_BYTES};
use crate::file::source::quoted;
use crate::file::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("abspath", 1..=1, abspath),
    function("basename", 1..=1, basename),
    function("dirname", 1..=1, dirname),
    function("file", 1..=1, |args| {
        utf8(read(args)?).map_err(|_| "the file is not UTF-8 text; use `filebase64`".into())
    }),
    function("filebase64", 1..=1, |args| Ok(STANDARD.encode(read(args)?).into())),
    function("fileexists", 1..=1, fileexists),
    function("fileset", 2..=2, fileset),
    function("pathexpand", 1..=1, |args| Ok(path_value(&expand_home(args)?))),
];

fn path_value(path: &Path) -> Value {
    path.to_string_lossy().as_ref().into()
}

fn base_dir<'a>(args: &Args<'a>) -> Result<&'a Path, String> {
    args.base_dir
        .ok_or_else(|| "files cannot be used here; submit the job with `orchctl job run`, which can read them".into())
}

fn expand_home(args: &Args) -> Result<PathBuf, String> {
    let path = PathBuf::from(args.text(0)?);
    let Ok(rest) = path.strip_prefix("~") else { return Ok(path) };
    // The home directory's path is information about the host, so it needs file access too.
    base_dir(args)?;
    Ok(clean(&std::env::home_dir().ok_or("the home directory is not known")?.join(rest)))
}

/// The path that the first argument names.
fn resolve(args: &Args) -> Result<PathBuf, String> {
    args.budget.spend(BLOCK_WORK)?;
    Ok(base_dir(args)?.join(expand_home(args)?))
}

/// Removes `.` and `..` without looking at the disk.
fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match (part, cleaned.components().next_back()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(cleaned.pop()),
            _ => cleaned.push(part),
        }
    }
    if cleaned.as_os_str().is_empty() { ".".into() } else { cleaned }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {:?}: {error}", clean(path))
}

fn abspath(args: &Args) -> CallResult {
    let path = base_dir(args)?.join(".").join(args.text(0)?);
    Ok(path_value(&clean(&std::path::absolute(&path).map_err(|error| unreadable(&path, &error))?)))
}

fn basename(args: &Args) -> CallResult {
    let path = args.text(0)?;
    Ok(path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(if path.is_empty() { "." } else { "/" }).into())
}

fn dirname(args: &Args) -> CallResult {
    Ok(path_value(&clean(Path::new(args.text(0)?.trim_end_matches(|c| c != '/')))))
}

/// Fails for a directory, and for a pipe or a device, which could be read for ever.
fn require_regular_file(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_file() { Ok(()) } else { Err(io::Error::other("it is not a regular file")) }
}

fn read(args: &Args) -> Result<Vec<u8>, String> {
    let path = resolve(args)?;
    let mut bytes = Vec::new();
    require_regular_file(&path)
        .and_then(|()| File::open(&path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(&path, &error))?;
    args.budget.spend(bytes.len())?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("{:?} is larger than the limit of {} MiB", clean(&path), MAX_FILE_BYTES >> 20));
    }
    Ok(bytes)
}

fn fileexists(args: &Args) -> CallResult {
    let path = resolve(args)?;
    match require_regular_file(&path) {
        Ok(()) => Ok(true.into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false.into()),
        Err(error) => Err(unreadable(&path, &error)),
    }
}

fn fileset(args: &Args) -> CallResult {
    let root = resolve(args)?;
    let pattern = args.text(1)?;
    let pattern = clean(Path::new(pattern.trim_start_matches('/'))).to_string_lossy().into_owned();
    let wanted = glob(&pattern).ok_or_else(|| format!("{} is not a valid pattern", quoted(&pattern)))?;
    // The search starts at the pattern's last directory without a wildcard, and goes no deeper than the pattern can
    // match.
    let fixed = pattern.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default().trim_end_matches(|c| c != '/');
    let levels = if pattern.contains("**") { MAX_DEPTH } else { pattern[fixed.len()..].matches('/').count() };
    let mut directories = vec![(fixed.to_owned(), levels)];
    let mut found = Vec::new();
    while let Some((directory, levels)) = directories.pop() {
        let path = root.join(".").join(&directory);
        let entries = match fs::read_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries.map_err(|error| unreadable(&path, &error))?,
        };
        for entry in entries {
            args.budget.spend(BLOCK_WORK / 4)?;
            let entry = entry.map_err(|error| unreadable(&path, &error))?;
            let name = format!("{directory}{}", entry.file_name().to_string_lossy());
            if entry.path().is_dir() {
                if levels > 0 {
                    directories.push((name + "/", levels - 1));
                }
            } else if wanted.is_match(&name) && entry.path().is_file() {
                found.push(name.into());
            }
        }
    }
    Ok(Value::set(found))
}

/// Translates a glob pattern into a regex. It understands `*`, `**`, `?`, `[a-z]` and `{one,other}`.
fn glob(pattern: &str) -> Option<Regex> {
    let mut regex = String::new();
    let mut chars = pattern.chars().peekable();
    let mut open_braces = 0_usize;
    while let Some(c) = chars.next() {
        match c {
            '*' if chars.next_if_eq(&'*').is_none() => regex.push_str("[^/]*"),
            '*' if chars.next_if_eq(&'/').is_some() => regex.push_str("(?:.*/)?"),
            '*' => regex.push_str(".*"),
            '?' => regex.push_str("[^/]"),
            '[' => regex.push_str(&format!("[{}]", chars.by_ref().take_while(|c| *c != ']').collect::<String>())),
            '{' => {
                open_braces += 1;
                regex.push_str("(?:");
            }
            ',' if open_braces > 0 => regex.push('|'),
            '}' if open_braces > 0 => {
                open_braces -= 1;
                regex.push(')');
            }
            '\\' => regex.push_str(&regex::escape(&chars.next()?.to_string())),
            _ => regex.push_str(&regex::escape(&c.to_string())),
        }
    }
    Regex::new(&format!("^{regex}$")).ok()
}
