//! Reads a task's rotated output as one sequence of bytes.
//!
//! A task can write to its alloc's directory, so no link below that directory is followed, and only plain files are
//! read.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use orch_keeper::open_regular_file;
use orch_rpc::logs::{LogChunk, LogOrigin, LogPosition, MAX_LOG_CHUNK_BYTES, ReadLog};
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, openat, statat};
use rustix::io::Errno;

/// How many times a read is tried when it fails because rotation has removed its file.
const TRIES: usize = 3;

#[derive(Debug, Clone, Copy)]
struct LogFile {
    number: u64,
    bytes: u64,
}

/// `None` when the alloc has no directory. `closed` says that the task had ended before this call.
pub fn read(alloc_directory: &Path, request: &ReadLog, closed: bool) -> io::Result<Option<LogChunk>> {
    let logs = open_directory(CWD, alloc_directory)
        .and_then(|root| open_directory(root, "alloc"))
        .and_then(|shared| open_directory(shared, "logs"));
    let logs = match logs {
        Err(Errno::NOENT) => return Ok(None),
        logs => logs?,
    };
    let mut tries = 1;
    loop {
        match read_once(&logs, request, closed) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && tries < TRIES => tries += 1,
            result => return result.map(Some),
        }
    }
}

fn open_directory(from: impl AsFd, name: impl AsRef<Path>) -> Result<OwnedFd, Errno> {
    openat(from, name.as_ref(), OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn read_once(logs: &OwnedFd, request: &ReadLog, closed: bool) -> io::Result<LogChunk> {
    let prefix = format!("{}.{}.", request.task, request.stream.as_str());
    let log_files = list(logs, &prefix)?;
    let Some((log_file, offset)) = locate(&log_files, request.from) else {
        return Ok(LogChunk { data: Default::default(), next: LogPosition::default(), ended: closed });
    };
    let file = open_regular_file(logs, format!("{prefix}{}", log_file.number), OFlags::RDONLY)?;
    let wanted = (log_file.bytes - offset).min(request.max_bytes.clamp(1, MAX_LOG_CHUNK_BYTES).into());
    let mut data = vec![0; wanted as usize];
    let length = file.read_at(&mut data, offset)?;
    data.truncate(length);

    let next = LogPosition { file: log_file.number, offset: offset + length as u64 };
    let more =
        next.offset < log_file.bytes || log_files.iter().any(|later| later.number > log_file.number && later.bytes > 0);
    Ok(LogChunk { data: data.into(), next, ended: closed && !more })
}

/// Lists the files of one stream, oldest first. Only names that are in the directory are used, so a request cannot make
/// up a path.
fn list(logs: &OwnedFd, prefix: &str) -> io::Result<Vec<LogFile>> {
    let mut numbers = Vec::new();
    for entry in Dir::read_from(logs)? {
        let entry = entry?;
        let suffix = entry.file_name().to_str().ok().and_then(|name| name.strip_prefix(prefix));
        numbers.extend(suffix.and_then(|suffix| suffix.parse::<u64>().ok()));
    }
    numbers.sort_unstable();
    numbers.dedup();
    // Sizes are read after the listing, so the size of any file but the last is final.
    let mut log_files = Vec::new();
    for number in numbers {
        match statat(logs, format!("{prefix}{number}"), AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) if FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile => {
                log_files.push(LogFile { number, bytes: stat.st_size.try_into().unwrap_or(0) });
            }
            Ok(_) | Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(log_files)
}

/// The file and offset of the first byte to read, or the end of the last file if there is no such byte.
fn locate(log_files: &[LogFile], from: LogOrigin) -> Option<(LogFile, u64)> {
    let total = log_files.iter().map(|log_file| log_file.bytes).fold(0, u64::saturating_add);
    let mut skip = match from {
        LogOrigin::Start(skip) => skip,
        LogOrigin::End(back) => total.saturating_sub(back),
        LogOrigin::At(LogPosition { file, offset }) => {
            let passed =
                |log_file: &LogFile| if log_file.number == file { log_file.bytes.min(offset) } else { log_file.bytes };
            log_files.iter().filter(|log_file| log_file.number <= file).map(passed).fold(0, u64::saturating_add)
        }
    };
    for &log_file in log_files {
        match skip.checked_sub(log_file.bytes) {
            Some(left) => skip = left,
            None => return Some((log_file, skip)),
        }
    }
    log_files.last().map(|&log_file| (log_file, log_file.bytes))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::time::Duration;

    use orch_model::AllocId;
    use orch_rpc::logs::LogStream;

    use super::*;

    fn alloc_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir_all(dir.path().join("alloc/logs")).unwrap();
        for (name, text) in files {
            fs::write(dir.path().join("alloc/logs").join(name), text).unwrap();
        }
        dir
    }

    fn request(task: &str, from: LogOrigin) -> ReadLog {
        let (alloc, stream) = (AllocId::from_u128(1), LogStream::Stdout);
        ReadLog { alloc, task: task.into(), stream, from, max_bytes: 3, wait: Duration::ZERO }
    }

    fn read_to_end(directory: &Path, task: &str, mut from: LogOrigin) -> String {
        let mut text = String::new();
        loop {
            let chunk = read(directory, &request(task, from), true).unwrap().unwrap();
            assert!(chunk.data.len() <= 3 && (chunk.ended || !chunk.data.is_empty()));
            text.push_str(str::from_utf8(&chunk.data).unwrap());
            if chunk.ended {
                return text;
            }
            from = LogOrigin::At(chunk.next);
        }
    }

    #[test]
    fn rotated_files_read_as_one_from_any_origin() {
        let files = [("web.stdout.9", "abcd"), ("web.stdout.10", "efgh"), ("web.stdout.11", ""), ("web.stderr.0", "x")];
        let dir = alloc_with(&files);
        let at = |file, offset| LogOrigin::At(LogPosition { file, offset });
        for (from, expected) in [
            (LogOrigin::Start(0), "abcdefgh"),
            (LogOrigin::Start(5), "fgh"),
            (LogOrigin::Start(u64::MAX), ""),
            (LogOrigin::End(6), "cdefgh"),
            (LogOrigin::End(0), ""),
            (LogOrigin::End(u64::MAX), "abcdefgh"),
            (at(9, 4), "efgh"),
            (at(2, 100), "abcdefgh"),
        ] {
            assert_eq!(read_to_end(dir.path(), "web", from), expected, "{from:?}");
        }
        assert!(!read(dir.path(), &request("web", LogOrigin::End(0)), false).unwrap().unwrap().ended);
    }

    #[test]
    fn no_name_or_link_leads_out_of_the_directory() {
        let (dir, other) = (alloc_with(&[]), alloc_with(&[("web.stdout.0", "secret")]));
        let (logs, other_logs) = (dir.path().join("alloc/logs"), other.path().join("alloc/logs"));
        fs::write(dir.path().join("web.stdout.0"), "secret").unwrap();
        symlink(other_logs.join("web.stdout.0"), logs.join("web.stdout.0")).unwrap();
        for task in ["web", "../../web", other_logs.join("web").to_str().unwrap()] {
            assert_eq!(read_to_end(dir.path(), task, LogOrigin::Start(0)), "");
        }
        fs::remove_dir_all(&logs).unwrap();
        symlink(other_logs, logs).unwrap();
        assert!(read(dir.path(), &request("web", LogOrigin::Start(0)), true).is_err());
    }
}
