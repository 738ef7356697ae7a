//! `orchctl log restore`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use orch_log::archive::Archive;
use orch_model::record::Role;
use orch_model::secret::KeySet;
use orch_model::{Entropy, Timestamp};
use orch_replica::history::Restorable;

use super::destination::Destination;
use super::{keys, span, tell_of_holes};
use crate::output;

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `orchctl log backup`
    file: PathBuf,
    /// The keys that open the backup's secrets [default: FILE.key]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Restore without those keys. Variables, job sources and jobs' credentials are then unreadable
    #[arg(long, conflicts_with = "key_file")]
    without_secrets: bool,
    #[command(flatten)]
    destination: Destination,
}

/// What becomes of a backup's secrets.
enum Secrets {
    /// Its log never had a key.
    Absent,
    Unreadable,
    OpenedBy {
        keys: KeySet,
        file: PathBuf,
    },
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let unusable = || format!("cannot restore {}, and nothing was changed", self.file.display());
        let backup = Restorable::open(&self.file).await.with_context(unusable)?;
        let secrets = self.find_keys(&backup).await.with_context(unusable)?;
        let mut entropy = Entropy::from_os();
        let (epoch, first) =
            (backup.next_epoch(&mut entropy).await.with_context(unusable)?, backup.contents.last_index.next());
        let actor = Role::User.named(std::env::var("USER").unwrap_or_else(|_| "anonymous".to_owned()));
        let stage = async |archive: Archive| {
            let unfinished = "the restore did not finish; run it again";
            self.install(&secrets).context(unfinished)?;
            backup.stage(&archive, epoch, actor, Timestamp::now(), &mut entropy).await.context(unfinished)
        };
        self.destination.fill(epoch, first, stage).await?;
        output::line(&format!("Restored {} under the new epoch {epoch}.", span(&backup.contents)))?;
        tell_of_holes(&backup.contents)?;
        self.tell_of(&secrets)?;
        output::line("Tokens that were revoked since the backup are back. Revoke them again.")?;
        output::line(
            "Start the nodes, and then the control services. Tasks that the backup does not know run on, and \
             `orchctl orphans` lists them.",
        )
    }

    /// The key file of the `orchd dev` that is restored to, if it is one.
    fn own_key_file(&self) -> Option<PathBuf> {
        self.destination.data_dir.as_ref().map(|dir| dir.join("key"))
    }

    /// Fails unless the keys at hand open every live secret, or the operator does without them.
    async fn find_keys(&self, backup: &Restorable) -> Result<Secrets> {
        let cluster = backup.last_view().await.context("its keyring cannot be read")?.cluster;
        let kept: Vec<_> = cluster.keyring().kept().map(|key| key.id).collect();
        if kept.is_empty() {
            return Ok(Secrets::Absent);
        } else if self.without_secrets {
            return Ok(Secrets::Unreadable);
        }
        let file = self.key_file.clone().unwrap_or_else(|| keys::file_beside(&self.file));
        let given = keys::read(&file)?;
        let problem = if given.is_some() { "does not hold" } else { "does not exist, and should hold" };
        let own = self.own_key_file().map_or(Ok(None), |file| keys::read(&file))?;
        let keys = given.unwrap_or_default().union(&own.unwrap_or_default()).filter(|key| kept.contains(&key));
        let lacking: Vec<_> = kept.into_iter().filter(|&key| !keys.contains(key) && cluster.needs_key(key)).collect();
        if !lacking.is_empty() {
            bail!(
                "its secrets cannot be opened: {} {problem} {}. Name the backup's .key file, or an api service's key \
                 file, with --key-file. If the key is lost, --without-secrets restores all else",
                file.display(),
                keys::named(&lacking)
            );
        }
        Ok(Secrets::OpenedBy { keys, file })
    }

    /// Adds to the keys that the data directory has, since a later backup may need those.
    fn install(&self, secrets: &Secrets) -> Result<()> {
        let (Secrets::OpenedBy { keys, .. }, Some(own)) = (secrets, self.own_key_file()) else { return Ok(()) };
        keys::write(&keys::read(&own)?.unwrap_or_default().union(keys), &own)
    }

    fn tell_of(&self, secrets: &Secrets) -> Result<()> {
        output::line(&match (secrets, self.own_key_file()) {
            (Secrets::Absent, _) => return Ok(()),
            (Secrets::Unreadable, _) => {
                "Its secrets cannot be read without their key. Once an api service runs, go on \
                                         with a new one: `orchctl keyring rotate --force`."
                    .to_owned()
            }
            (Secrets::OpenedBy { .. }, Some(own)) => format!("Its keys are now in {}.", own.display()),
            (Secrets::OpenedBy { file, .. }, None) => format!(
                "Every api service needs its keys: start each with `--key-file {}`, or copy that file to `key` in its \
                 data directory.",
                file.display()
            ),
        })
    }
}
