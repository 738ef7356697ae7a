//! `orchctl log backup`.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use orch_projections::history::Restorable;

use super::{block_on, span};
use crate::client::{Client, PATIENCE, Route};
use crate::output;

/// The file gets its name only once it is whole, synced and checked.
pub fn back_up(client: &Client, file: &Path) -> Result<()> {
    if file.symlink_metadata().is_ok() {
        bail!("{} exists, and a backup replaces no file; give another name", file.display());
    }
    let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let cannot_write = || format!("cannot write to {}", dir.display());
    let mut partial = tempfile::Builder::new().prefix(".orch-backup-").tempfile_in(dir).with_context(cannot_write)?;
    let mut reply = client.stream(Route::new(["orch", "log", "backup"]), Some(PATIENCE))?;
    let broke_off =
        "the backup broke off, and nothing was saved; `orchctl log verify` shows if the archive is the cause";
    let bytes = io::copy(&mut reply, &mut partial).context(broke_off)?;
    partial.as_file().sync_all().with_context(cannot_write)?;
    let backup = block_on(async { Restorable::open(partial.path()).await.context("nothing was saved") })?;
    partial.persist_noclobber(file).with_context(cannot_write)?;
    File::open(dir).and_then(|dir| dir.sync_all()).with_context(cannot_write)?;
    output::line(&format!("Saved {} to {} ({bytes} bytes).", span(&backup.contents), file.display()))
}
