//! `orchctl log restore`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use orch_log::archive::Archive;
use orch_model::record::Role;
use orch_model::secret::KeySet;
use orch_model::{Entropy, Epoch, Timestamp};
use orch_replica::history::Restorable;
use orch_runtime::Meter;

use super::destination::Destination;
use super::{block_on, describe_range, keys, print_holes};
use crate::output;
use crate::progress::with_bar;

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `orchctl log backup`
    file: PathBuf,
    /// The key file that decrypts the backup's secrets [default: FILE.key]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Restore without those keys. Variables, job sources and jobs' credentials are then unreadable
    #[arg(long, conflicts_with = "key_file")]
    without_secrets: bool,
    #[command(flatten)]
    destination: Destination,
}

/// Whether the secrets in a backup can be read after the restore.
enum Secrets {
    /// The log never had a key, so there are no secrets.
    Absent,
    Unreadable,
    OpenedBy {
        keys: KeySet,
        file: PathBuf,
    },
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let (backup, secrets, epoch) = with_bar(|meter| block_on(self.restore(meter)))?;
        output::line(&format!("Restored {} under the new epoch {epoch}.", describe_range(&backup.contents)))?;
        print_holes(&backup.contents)?;
        self.print_secrets_advice(&secrets)?;
        output::line("Tokens that were revoked since the backup are back. Revoke them again.")?;
        output::line(
            "Start the nodes, and then the control services. Tasks that the backup does not know run on, and \
             `orchctl orphans` lists them.",
        )
    }

    async fn restore(&self, meter: &Meter) -> Result<(Restorable, Secrets, Epoch)> {
        let unusable = || format!("cannot restore {}, and nothing was changed", self.file.display());
        let backup = Restorable::open(&self.file, meter).await.with_context(unusable)?;
        let secrets = self.find_keys(&backup).await.with_context(unusable)?;
        let mut entropy = Entropy::from_os();
        let epoch = backup.next_epoch(&mut entropy).await.with_context(unusable)?;
        let first_index = backup.contents.last_index.next();
        let actor = Role::User.named(std::env::var("USER").unwrap_or_else(|_| "anonymous".to_owned()));
        let stage = async |archive: Archive| {
            let unfinished = "the restore did not finish; run it again";
            self.install_keys(&secrets).context(unfinished)?;
            backup.stage(&archive, epoch, actor, Timestamp::now(), &mut entropy).await.context(unfinished)
        };
        self.destination.create_log(epoch, first_index, stage).await?;
        Ok((backup, secrets, epoch))
    }

    /// The key file in the data directory, when the destination is that of `orchd dev`.
    fn dev_key_file(&self) -> Option<PathBuf> {
        self.destination.data_dir.as_ref().map(|dir| dir.join("key"))
    }

    /// Fails unless the available keys open every live secret, or `--without-secrets` is given.
    async fn find_keys(&self, backup: &Restorable) -> Result<Secrets> {
        let cluster = backup.last_view().await.context("its keyring cannot be read")?.cluster;
        let kept: Vec<_> = cluster.keyring().kept().map(|key| key.id).collect();
        if kept.is_empty() {
            return Ok(Secrets::Absent);
        } else if self.without_secrets {
            return Ok(Secrets::Unreadable);
        }
        let file = self.key_file.clone().unwrap_or_else(|| keys::path_for_backup(&self.file));
        let given = keys::read(&file)?;
        let problem = if given.is_some() { "does not hold" } else { "does not exist, and should hold" };
        let existing = self.dev_key_file().map_or(Ok(None), |file| keys::read(&file))?;
        let keys = given.unwrap_or_default().union(&existing.unwrap_or_default()).filter(|key| kept.contains(&key));
        let missing: Vec<_> = kept.into_iter().filter(|&key| !keys.contains(key) && cluster.needs_key(key)).collect();
        if !missing.is_empty() {
            bail!(
                "its secrets cannot be opened: {} {problem} {}. Name the backup's .key file, or an api service's key \
                 file, with --key-file. If the key is lost, --without-secrets restores all else",
                file.display(),
                keys::describe(&missing)
            );
        }
        Ok(Secrets::OpenedBy { keys, file })
    }

    /// Adds to the keys in the data directory and replaces none, because another backup may need those.
    fn install_keys(&self, secrets: &Secrets) -> Result<()> {
        let (Secrets::OpenedBy { keys, .. }, Some(file)) = (secrets, self.dev_key_file()) else { return Ok(()) };
        keys::write(&keys::read(&file)?.unwrap_or_default().union(keys), &file)
    }

    fn print_secrets_advice(&self, secrets: &Secrets) -> Result<()> {
        output::line(&match (secrets, self.dev_key_file()) {
            (Secrets::Absent, _) => return Ok(()),
            (Secrets::Unreadable, _) => {
                "Its secrets cannot be read without their key. Once an api service runs, go on with a new one: \
                 `orchctl keyring rotate --force`."
                    .to_owned()
            }
            (Secrets::OpenedBy { .. }, Some(file)) => format!("Its keys are now in {}.", file.display()),
            (Secrets::OpenedBy { file, .. }, None) => format!(
                "Every api service needs its keys: start each with `--key-file {}`, or copy that file to `key` in its \
                 data directory.",
                file.display()
            ),
        })
    }
}
