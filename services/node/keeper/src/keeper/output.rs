//! A task's output: from its pipes into numbered files of bounded size and count.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};

use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, Dir, Mode, OFlags, fstat, openat, statat, unlinkat};
use rustix::io::Errno;

use crate::error::Context;
use crate::{Failure, Logs, open_regular_file};

/// A pipe's usual capacity. The buffer's pages cost nothing until a task has written that much at once.
const CHUNK_BYTES: usize = 64 * 1024;
/// How many chunks are read after the task has ended. That empties the largest pipe, and is a limit in case a process
/// outside the task holds the pipe and keeps writing.
const DRAIN_CHUNKS: usize = 64;

/// A task's standard output and standard error. The default has neither, for a task whose logs are disabled.
#[derive(Default)]
pub struct Output {
    streams: Vec<(PipeReader, RotatingLog)>,
    buffer: Vec<u8>,
    pub lost_bytes: u64,
}

impl Output {
    /// Also returns the task's ends of the two pipes.
    pub fn open(logs: &Logs) -> Result<(Self, [PipeWriter; 2]), Failure> {
        if logs.stem.contains(['/', '\0']) || logs.max_files == 0 || logs.max_file_bytes == 0 {
            return Err(Failure::new("logs need a name with no slash, at least one file, and a size above zero"));
        }
        let mut streams = Vec::new();
        let mut open = |stream| {
            let files =
                RotatingLog::open(logs, stream).or_could_not(format_args!("open logs in {}", logs.dir.display()))?;
            let (reader, writer) = io::pipe().or_could_not("make a pipe")?;
            rustix::io::ioctl_fionbio(&reader, true).or_could_not("set up a pipe")?;
            streams.push((reader, files));
            Ok::<_, Failure>(writer)
        };
        let writers = [open("stdout")?, open("stderr")?];
        Ok((Self { streams, buffer: Vec::with_capacity(CHUNK_BYTES), lost_bytes: 0 }, writers))
    }

    /// The pipes that are still open.
    pub fn pipes(&self) -> impl Iterator<Item = &PipeReader> {
        self.streams.iter().map(|(pipe, _)| pipe)
    }

    /// Copies at most one chunk from each pipe, so that a task with much output cannot delay its stop. Returns whether
    /// there was any.
    pub fn pump(&mut self) -> bool {
        let mut moved = false;
        self.streams.retain_mut(|(pipe, files)| {
            self.buffer.clear();
            match rustix::io::read(&*pipe, spare_capacity(&mut self.buffer)) {
                Ok(1..) => {
                    self.lost_bytes += files.write(&self.buffer) as u64;
                    moved = true;
                    true
                }
                Err(Errno::AGAIN | Errno::INTR) => true,
                Ok(0) | Err(_) => false,
            }
        });
        moved
    }

    pub fn drain(&mut self) {
        for _ in 0..DRAIN_CHUNKS {
            if !self.pump() {
                return;
            }
        }
    }
}

/// The files of one stream. The task can write to their directory, so only regular files in it are opened.
struct RotatingLog {
    dir: File,
    /// A file's name, without its number.
    prefix: String,
    max_files: u64,
    max_file_bytes: u64,
    /// The number of the file that is being written.
    number: u64,
    /// The file with that number and its size, unless it could not be opened.
    current: Option<(File, u64)>,
}

impl RotatingLog {
    fn open(logs: &Logs, stream: &str) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut files = Self {
            dir: rustix::fs::open(&logs.dir, flags, Mode::empty())?.into(),
            prefix: format!("{}.{stream}.", logs.stem),
            max_files: logs.max_files.into(),
            max_file_bytes: logs.max_file_bytes,
            number: 0,
            current: None,
        };
        files.number = files.numbers()?.into_iter().max().unwrap_or(0);
        match files.open_current() {
            Ok(current) => files.current = Some(current),
            // The task runs despite the full disk, and each write tries to open the file again.
            Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {}
            Err(error) => return Err(error),
        }
        Ok(files)
    }

    fn numbers(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in Dir::read_from(&self.dir)? {
            let entry = entry?;
            let number = entry.file_name().to_str().ok().and_then(|name| name.strip_prefix(&self.prefix));
            numbers.extend(number.and_then(|number| number.parse::<u32>().ok()).map(u64::from));
        }
        Ok(numbers)
    }

    /// Old files are removed first, which can free space for the new one.
    fn open_current(&self) -> io::Result<(File, u64)> {
        if self.number >= self.max_files {
            for old in self.numbers()?.into_iter().filter(|old| old + self.max_files <= self.number) {
                let _ = unlinkat(&self.dir, format!("{}{old}", self.prefix), AtFlags::empty());
            }
        }
        let name = format!("{}{}", self.prefix, self.number);
        let access = OFlags::WRONLY | OFlags::APPEND;
        let create_new = access | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = match openat(&self.dir, &name, create_new, Mode::from_raw_mode(0o644)) {
            Err(Errno::EXIST) => self.reopen(&name, access)?,
            made => File::from(made?),
        };
        let size = file.metadata()?.len();
        Ok((file, size))
    }

    /// Opens an existing log file. Tasks may write in the directory, so the name may have been hard-linked to someone
    /// else's file.
    fn reopen(&self, name: &str, access: OFlags) -> io::Result<File> {
        let file = open_regular_file(&self.dir, name, access)?;
        // The link count is read by name, and not from the open file. A task could remove its hard link right after the
        // open, and the other file would then have a count of one again.
        let opened = fstat(&file)?;
        let named = statat(&self.dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let is_own = (named.st_ino, named.st_nlink) == (opened.st_ino, 1);
        is_own.then_some(file).ok_or_else(|| io::Error::other("it has another name too"))
    }

    /// Returns how many bytes could not be written. They are dropped, so that the task is never held up.
    fn write(&mut self, mut bytes: &[u8]) -> usize {
        while !bytes.is_empty() {
            if self.current.is_none() {
                self.current = self.open_current().ok();
            }
            let Some((file, size)) = &mut self.current else { break };
            let remaining = usize::try_from(self.max_file_bytes.saturating_sub(*size)).unwrap_or(usize::MAX);
            if remaining == 0 {
                self.number += 1;
                self.current = None;
                continue;
            }
            let Ok(written @ 1..) = file.write(&bytes[..remaining.min(bytes.len())]) else { break };
            *size += written as u64;
            bytes = &bytes[written..];
        }
        bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fs;

    use super::*;

    fn logs(dir: &tempfile::TempDir, max_files: u32) -> Logs {
        Logs { dir: dir.path().into(), stem: "t".into(), max_files, max_file_bytes: 4 }
    }

    fn contents(dir: &tempfile::TempDir) -> Vec<String> {
        let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap());
        let files: BTreeMap<_, _> = paths.map(|file| (file.file_name(), fs::read_to_string(file.path()))).collect();
        files.into_iter().map(|(name, text)| format!("{}={}", name.display(), text.unwrap())).collect()
    }

    #[test]
    fn files_fill_to_their_limit_and_a_restarted_task_continues_them_under_its_new_limits() {
        let dir = tempfile::tempdir().unwrap();
        assert_eq!(RotatingLog::open(&logs(&dir, 3), "stdout").unwrap().write(b"abcdefghijklmn"), 0);
        assert_eq!(contents(&dir), ["t.stdout.1=efgh", "t.stdout.2=ijkl", "t.stdout.3=mn"]);
        assert_eq!(RotatingLog::open(&logs(&dir, 2), "stdout").unwrap().write(b"opq"), 0);
        assert_eq!(contents(&dir), ["t.stdout.3=mnop", "t.stdout.4=q"]);
    }

    #[test]
    fn only_a_regular_file_is_written_to() {
        let dir = tempfile::tempdir().unwrap();
        let mut files = RotatingLog::open(&logs(&dir, 3), "stdout").unwrap();
        let path = dir.path().join("t.stdout.1");
        // A FIFO stands in for a device file. It gets a reader, so that a write to it would succeed.
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, Mode::RWXU).unwrap();
        let _reader = File::options().read(true).write(true).open(&path).unwrap();
        assert_eq!(files.write(b"abcdef"), 2);
    }

    #[test]
    fn a_link_is_not_written_through() {
        for link in [std::os::unix::fs::symlink, fs::hard_link] {
            let dir = tempfile::tempdir().unwrap();
            let mut files = RotatingLog::open(&logs(&dir, 3), "stdout").unwrap();
            fs::write(dir.path().join("other"), "").unwrap();
            link(dir.path().join("other"), dir.path().join("t.stdout.1")).unwrap();
            assert_eq!(files.write(b"abcdef"), 2);
            assert_eq!(fs::read(dir.path().join("other")).unwrap(), b"");
        }
    }
}
