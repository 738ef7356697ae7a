//! Decompresses a download and unpacks its archive.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use orch_model::job::ArtifactMode;
use orch_model::job::artifact_source::{Compression, Download, Packing};
use tar::EntryType;

use super::LimitedReader;
use super::sink::{Entry, Sink, TarMetadata, check_count};

const DEFAULT_MODE: u32 = 0o644;
/// The most memory that an xz stream may ask for.
const MAX_XZ_KIB: u32 = 256 * 1024;
/// The most bytes in a link's target.
const MAX_LINK_BYTES: u64 = 4096;
/// The most bytes in the headers of one tar entry.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// The most bytes in a zip archive's list of its entries.
pub const MAX_LIST_BYTES: u64 = 32 << 20;

pub fn unpack(file: File, download: &Download, sink: &mut Sink) -> io::Result<()> {
    let file = BufReader::new(file);
    match download.packing {
        Packing::Single(_) if download.save_as.is_empty() && sink.fetch.spec.mode != ArtifactMode::File => {
            Err(io::Error::other("its URL ends in no name; set the option filename, or mode \"file\""))
        }
        Packing::Single(compression) => {
            let content = &mut decompress(file, compression)?;
            sink.add(download.save_as.as_ref(), Entry::File { mode: DEFAULT_MODE, content })
        }
        Packing::Tar(compression) => untar(decompress(file, compression)?, sink),
        Packing::Zip => unzip(file, sink),
    }
}

fn decompress(file: BufReader<File>, compression: Option<Compression>) -> io::Result<Box<dyn Read>> {
    Ok(match compression {
        None => Box::new(file),
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        Some(Compression::Xz) => Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, MAX_XZ_KIB)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(file)?),
    })
}

/// Devices and pipes are left out.
fn untar(inner: impl Read, sink: &mut Sink) -> io::Result<()> {
    let (budget, mut bytes) = (Cell::new(MAX_HEADER_BYTES), 0);
    let inner = LimitedReader { inner, fetch: sink.fetch, bytes: &mut bytes };
    let mut archive = tar::Archive::new(BudgetedReader { inner, budget: &budget });
    for entry in archive.entries()? {
        let mut entry = entry?;
        budget.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        let (name, mode) = (entry.path()?.into_owned(), entry.header().mode().unwrap_or(DEFAULT_MODE));
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let since_1970 = Duration::from_secs(entry.header().mtime().unwrap_or(0));
        // An archive with no time has a zero there.
        let modified = UNIX_EPOCH.checked_add(since_1970).filter(|_| !since_1970.is_zero());
        let metadata = Some(TarMetadata { mode, modified: modified.unwrap_or_else(SystemTime::now) });
        match entry.header().entry_type() {
            EntryType::Directory => sink.add_with(&name, Entry::Directory, metadata)?,
            EntryType::Symlink => sink.add(&name, Entry::Symlink(&target))?,
            EntryType::Link => sink.add_with(&name, Entry::HardLink { of: &target, mode }, metadata)?,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                sink.add_with(&name, Entry::File { mode, content: &mut entry }, metadata)?;
            }
            _ => {}
        }
        io::copy(&mut entry, &mut io::sink())?;
        budget.set(MAX_HEADER_BYTES);
    }
    Ok(())
}

/// A reader that fails once `budget` is used up. It is needed because the `tar` and `zip` crates hold an entry's
/// headers and an archive's list in memory, whatever their size.
struct BudgetedReader<'a, R> {
    inner: R,
    budget: &'a Cell<u64>,
}

impl<R: Read> Read for BudgetedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.budget.get().checked_sub(count as u64);
        self.budget.set(left.ok_or_else(|| io::Error::other("a header in the archive is too large"))?);
        Ok(count)
    }
}

impl<R: Seek> Seek for BudgetedReader<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.inner.stream_position()
    }
}

fn unzip(inner: BufReader<File>, sink: &mut Sink) -> io::Result<()> {
    let budget = Cell::new(MAX_LIST_BYTES);
    let mut archive = zip::ZipArchive::new(BudgetedReader { inner, budget: &budget })?;
    budget.set(u64::MAX);
    check_count(archive.len())?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = Path::new(OsStr::from_bytes(entry.name_raw())).to_owned();
        if entry.is_dir() {
            sink.add(&name, Entry::Directory)?;
        } else if entry.is_symlink() {
            let mut target = String::new();
            entry.take(MAX_LINK_BYTES).read_to_string(&mut target)?;
            sink.add(&name, Entry::Symlink(target.as_ref()))?;
        } else {
            let mode = entry.unix_mode().filter(|mode| mode & 0o777 != 0).unwrap_or(DEFAULT_MODE);
            sink.add(&name, Entry::File { mode, content: &mut entry })?;
        }
    }
    Ok(())
}
