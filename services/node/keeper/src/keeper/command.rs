//! Finding the program that a task's `command` means.

use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::{Failure, Launch};

/// `task_dir` is the task's directory as the calling process sees it.
pub fn find(launch: &Launch, task_dir: &Path) -> Result<PathBuf, Failure> {
    let (command, written) = (&launch.command, launch.command_as_written());
    let relative = command.trim_start_matches('/');
    let mut places = vec![task_dir.join("local").join(relative), task_dir.join(relative)];
    if command.starts_with('/') {
        places.push(command.into());
    }
    if let Some(program) = places.into_iter().find(|place| place.is_file()) {
        // If this fails and matters, `exec` says so.
        let _ = make_executable(task_dir, &program);
        return Ok(program);
    }
    if command.contains('/') {
        return Err(Failure::new(format_args!(
            "the command {written:?} is no file on this node or in the task's directory"
        )));
    }
    let paths = std::env::var_os("PATH").into_iter().chain(launch.env.get("PATH").map(Into::into)).collect::<Vec<_>>();
    let mut places = paths.iter().flat_map(std::env::split_paths).map(|dir| dir.join(command));
    places.find(|place| place.is_absolute() && is_executable(place)).ok_or_else(|| {
        Failure::new(format_args!("the command {written:?} is not in the task's directory or on the PATH"))
    })
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Downloads and templates arrive without the right to be run. A link that leads out of the task's directory or the shared
/// one is not followed, since the task may have made it, and a mount in them is left alone, but for `secrets`.
fn make_executable(task_dir: &Path, program: &Path) -> io::Result<()> {
    if is_executable(program) {
        return Ok(());
    }
    // A sandbox has the shared directory in its root, which is its own parent.
    let alloc_dir = task_dir.parent().unwrap_or(task_dir);
    let directories = [
        (task_dir.join("../alloc"), alloc_dir, "alloc"),
        (alloc_dir.join("alloc"), alloc_dir, "alloc"),
        (task_dir.join("secrets"), task_dir, "secrets"),
        (task_dir.to_owned(), task_dir, "."),
    ];
    let within = |(path, parent, name): (PathBuf, _, _)| Some((parent, name, program.strip_prefix(path).ok()?));
    let Some((parent, name, inside)) = directories.into_iter().find_map(within) else { return Ok(()) };
    let (flags, resolve) = (OFlags::DIRECTORY | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    let base = openat2(File::open(parent)?, name, flags, Mode::empty(), resolve)?;
    let (flags, resolve) =
        (OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_XDEV);
    let file = File::from(openat2(base, inside, flags, Mode::empty(), resolve)?);
    file.set_permissions(PermissionsExt::from_mode(file.metadata()?.permissions().mode() & 0o777 | 0o555))
}
