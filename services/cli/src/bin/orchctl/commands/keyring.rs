//! `orchctl keyring`: the keys that secrets are sealed (encrypted) with.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use orch_nomad::keyring::{KeyChangeReply, KeyInfo, KeyState};

use crate::client::{Client, route};
use crate::output::{self, Sections, counted, row, unix_time, yes_no};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long resealing may make no progress before a rotation stops waiting for it.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the keys, and how many live secrets each one encrypts
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Create a new key, and re-encrypt all live secrets with it
    Rotate {
        /// Continue without a key that is lost. What it encrypted stays unreadable
        #[arg(long)]
        force: bool,
    },
    /// Erase an old key. All that it encrypted becomes unreadable, also in the history
    Remove {
        /// The key's ID
        id: String,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { json: true } => client.get_reply(route!["orch", "keyring"])?.print_json(),
            Self::List { json: false } => print_list(&fetch_keys(client)?),
            Self::Rotate { force } => rotate(client, force),
            Self::Remove { id } => {
                print_warnings(&client.delete(route!["orch", "keyring", "key", id])?.parse()?);
                output::line(&format!("The key {id} is removed, and all that it sealed is unreadable."))?;
                output::line(
                    "Earlier backups now open only with their own .key files. Destroy those that you no longer need.",
                )
            }
        }
    }
}

fn fetch_keys(client: &Client) -> Result<Vec<KeyInfo>> {
    client.get(route!["orch", "keyring"])
}

fn print_warnings(reply: &KeyChangeReply) {
    for warning in &reply.warnings {
        output::notice(&format!("warning: {warning}"));
    }
}

fn print_list(keys: &[KeyInfo]) -> Result<()> {
    let rows =
        keys.iter().map(|key| row![key.id, key.state, unix_time(key.modify_time), key.secrets, yes_no(key.held)]);
    let mut sections = Sections::default();
    sections.table("", ["ID", "State", "Since", "Secrets", "Held"], rows);
    add_unreadable_secrets(&mut sections, keys);
    sections.print_or("No keys. The first secret makes one.")
}

fn add_unreadable_secrets(sections: &mut Sections, keys: &[KeyInfo]) {
    for key in keys.iter().filter(|key| !key.held) {
        let mut lines = key.unreadable.clone();
        if key.secrets > lines.len() {
            lines.push(format!("and {} more", key.secrets - lines.len()));
        }
        sections.lines(&format!("Unreadable without the key {}", key.id), lines);
    }
}

fn count_secrets(keys: &[KeyInfo], state: KeyState) -> u64 {
    keys.iter().filter(|key| key.state == state).map(|key| key.secrets as u64).sum()
}

fn rotate(client: &Client, force: bool) -> Result<()> {
    let route = route!["orch", "keyring", "rotate"].with_optional("force", force.then_some(true));
    let rotation: KeyChangeReply = client.put_empty(route)?.parse()?;
    print_warnings(&rotation);
    output::line(&format!("The active key is now {}.", rotation.key))?;

    let keys = wait_for_resealing(client)?;
    output::line(&format!("It seals {}.", counted(count_secrets(&keys, KeyState::Active), "live secret")))?;
    if keys.iter().any(|key| !key.unreadable.is_empty()) {
        let mut sections = Sections::default();
        add_unreadable_secrets(&mut sections, &keys);
        sections.print()?;
        output::line("Overwrite or delete them: set each variable again, and run each job again from its file.")?;
    }
    output::line("Take a new backup, as no earlier .key file holds this key.")
}

/// Returns the keys once no live secret is sealed with a retired one.
fn wait_for_resealing(client: &Client) -> Result<Vec<KeyInfo>> {
    let mut fewest_remaining = u64::MAX;
    let mut last_progress = Instant::now();
    loop {
        let keys = fetch_keys(client)?;
        let remaining = count_secrets(&keys, KeyState::Retired);
        if remaining == 0 {
            return Ok(keys);
        } else if remaining < fewest_remaining {
            fewest_remaining = remaining;
            last_progress = Instant::now();
        } else if last_progress.elapsed() > STALL_TIMEOUT {
            bail!(
                "earlier keys still seal {}. The api services go on trying, and their logs say what stops them; \
                 `orchctl keyring list` shows what is left",
                counted(remaining, "live secret")
            );
        }
        sleep(POLL_INTERVAL);
    }
}
