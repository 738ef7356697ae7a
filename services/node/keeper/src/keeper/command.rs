//! Resolves a task's `command` to a program file.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::{Failure, Launch};

/// `task_dir` is the task's directory as the calling process sees it.
pub fn find(launch: &Launch, task_dir: &Path) -> Result<PathBuf, Failure> {
    let command = &launch.command;
    let written = launch.command_as_written();
    let relative = command.trim_start_matches('/');
    let mut candidates = vec![task_dir.join("local").join(relative), task_dir.join(relative)];
    if command.starts_with('/') {
        candidates.push(command.into());
    }
    if let Some(program) = candidates.into_iter().find(|candidate| candidate.is_file()) {
        // If this fails and the file is not executable, `execve` reports it.
        let _ = make_executable(task_dir, &program);
        return Ok(program);
    }
    if command.contains('/') {
        return Err(Failure::new(format_args!(
            "the command {written:?} is no file on this node or in the task's directory"
        )));
    }
    let paths = std::env::var_os("PATH").into_iter().chain(launch.env.get("PATH").map(Into::into)).collect::<Vec<_>>();
    let mut candidates = paths.iter().flat_map(std::env::split_paths).map(|dir| dir.join(command));
    candidates.find(|candidate| candidate.is_absolute() && is_executable(candidate)).ok_or_else(|| {
        Failure::new(format_args!("the command {written:?} is not in the task's directory or on the PATH"))
    })
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Sets the executable bits, which artifacts and templates lack. Only a file in the task's directory or in the shared
/// `alloc` directory is changed. A link out of them is not followed, since the task may have made it, and mounts inside
/// them are left alone, except `secrets`.
fn make_executable(task_dir: &Path, program: &Path) -> io::Result<()> {
    if is_executable(program) {
        return Ok(());
    }
    // In a sandbox `task_dir` is `/`, which has no parent and holds the shared directory itself.
    let alloc_dir = task_dir.parent().unwrap_or(task_dir);
    // Each entry is a prefix that `program` may have, and the parent and name by which that directory is opened.
    let directories = [
        (task_dir.join("../alloc"), alloc_dir, "alloc"),
        (alloc_dir.join("alloc"), alloc_dir, "alloc"),
        (task_dir.join("secrets"), task_dir, "secrets"),
        (task_dir.to_owned(), task_dir, "."),
    ];
    let within = |(path, parent, name): (PathBuf, _, _)| Some((parent, name, program.strip_prefix(path).ok()?));
    let Some((parent, name, inside)) = directories.into_iter().find_map(within) else { return Ok(()) };
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let base = openat2(File::open(parent)?, name, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_XDEV;
    let file = File::from(openat2(base, inside, flags, Mode::empty(), resolve)?);
    file.set_permissions(PermissionsExt::from_mode(file.metadata()?.permissions().mode() & 0o777 | 0o555))
}
