//! `orchctl log backup`.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use orch_files::key_file;
use orch_model::secret::KeySet;
use orch_nomad::keyring::KeyExport;
use orch_replica::history::Restorable;

use super::{block_on, describe_range, keys, print_holes};
use crate::client::{Client, route};
use crate::output;
use crate::progress::{Bar, with_bar};

/// Writes to a temporary file, and renames it only once it is complete, fsynced and checked, and its keys are saved.
pub fn back_up(client: &Client, file: &Path) -> Result<()> {
    if file.symlink_metadata().is_ok() {
        bail!("{} exists, and a backup replaces no file; give another name", file.display());
    }
    // The keys are fetched before and after, as a key may be created or removed while the backup is taken.
    let earlier_keys = keys::fetch(client).unwrap_or_default().key_file;
    let key_file = keys::path_for_backup(file);
    check_replaceable(&key_file, &earlier_keys)?;

    let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let cannot_write = || format!("cannot write to {}", dir.display());
    let mut partial = tempfile::Builder::new().prefix(".orch-backup-").tempfile_in(dir).with_context(cannot_write)?;
    let (reply, estimate) = client.download(route!["orch", "log", "backup"])?;
    let bar = Bar::new();
    bar.show("saving the backup", 0, estimate);
    let interrupted =
        "the backup broke off, and nothing was saved; `orchctl log verify` shows if the archive is the cause";
    let bytes = io::copy(&mut bar.count_bytes(reply), &mut partial).context(interrupted)?;
    partial.as_file().sync_all().with_context(cannot_write)?;
    drop(bar);
    let check = |meter: &_| block_on(async { Ok(Restorable::open(partial.path(), meter).await?) });
    let backup = with_bar(check).context("nothing was saved")?;

    let export = keys::fetch(client);
    if let Ok(export) = &export {
        keys::write(&export.key_file.union(&earlier_keys), &key_file).context("nothing was saved")?;
    }
    partial.persist_noclobber(file).with_context(cannot_write)?;
    File::open(dir).and_then(|dir| dir.sync_all()).with_context(cannot_write)?;
    output::line(&format!("Saved {} to {} ({bytes} bytes).", describe_range(&backup.contents), file.display()))?;
    print_holes(&backup.contents)?;

    let KeyExport { missing, .. } = export.map_err(|error| {
        anyhow!(
            "the backup is saved, but its keys could not be fetched: {error:#}. Its secrets cannot be restored without \
             them, so keep a copy of an api service's key file"
        )
    })?;
    if !missing.is_empty() {
        bail!(
            "the backup is saved, but this api service lacks {}, so {} does not open all of its secrets. Back up \
             through an api service that has every key; `orchctl status` says how to mend this one",
            keys::describe(&missing),
            key_file.display()
        );
    }
    output::line(&format!(
        "Saved its keys to {}. Keep that file apart from the backup: a restore needs both, and whoever has both can \
         read every secret.",
        key_file.display()
    ))
}

/// Fails if the key file exists and holds anything but keys in `current`. An earlier backup of the same name may have
/// left it, and overwriting it must not lose a key.
fn check_replaceable(file: &Path, current: &KeySet) -> Result<()> {
    match key_file::read(file).map(Option::unwrap_or_default) {
        Ok(keys) if keys.ids().into_iter().all(|key| current.contains(key)) => Ok(()),
        _ => bail!(
            "{} exists, and holds something other than this cluster's keys; move it away, or give another name",
            file.display()
        ),
    }
}
