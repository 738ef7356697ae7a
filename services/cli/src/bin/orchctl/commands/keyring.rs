//! `orchctl keyring`: the keys that secrets are sealed with.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::json;

use crate::client::{Client, Route};
use crate::output::{self, Page, counted};
use crate::shapes;

const POLL: Duration = Duration::from_millis(250);
/// How long the secrets under earlier keys may stay as many, before the command stops waiting.
const STALL: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the keys, and how many live secrets each one seals
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make a new key, and seal all live secrets anew with it
    Rotate {
        /// Go on without a key that is lost. What it sealed stays unreadable
        #[arg(long)]
        force: bool,
    },
    /// Erase an old key, which makes all that it sealed unreadable, in history too
    Remove {
        /// The key's ID
        id: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Key {
    #[serde(rename = "KeyID")]
    id: String,
    state: String,
    modify_time: i64,
    held: bool,
    secrets: u64,
    unreadable: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Change {
    #[serde(rename = "KeyID")]
    key: String,
    warnings: Vec<String>,
}

impl Change {
    fn warn(&self) {
        self.warnings.iter().for_each(|warning| output::notice(&format!("warning: {warning}")));
    }
}

fn keys() -> Route {
    Route::new(["orch", "keyring"])
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List { json: true } => output::json(&client.get_json(keys())?),
            Self::List { json: false } => list(&shapes::read::<Vec<Key>>(client.get_json(keys())?)?),
            Self::Rotate { force } => rotate(client, force),
            Self::Remove { id } => {
                let removal: Change = client.delete(Route::new(["orch", "keyring", "key", &id]))?;
                removal.warn();
                output::line(&format!("The key {id} is removed, and all that it sealed is unreadable."))?;
                output::line(
                    "Earlier backups now open only with their own .key files. Destroy those that you no longer need.",
                )
            }
        }
    }
}

fn list(keys: &[Key]) -> Result<()> {
    let row = |key: &Key| {
        let (since, held) = (output::time_of(key.modify_time), if key.held { "yes" } else { "no" });
        [key.id.clone(), key.state.clone(), since, key.secrets.to_string(), held.to_owned()]
    };
    let mut page = Page::default();
    page.table("", ["ID", "State", "Since", "Secrets", "Held"], keys.iter().map(row));
    add_unreadable(&mut page, keys);
    page.print_or("No keys. The first secret makes one.")
}

fn add_unreadable(page: &mut Page, keys: &[Key]) {
    for key in keys.iter().filter(|key| !key.held) {
        let more = key.secrets.saturating_sub(key.unreadable.len() as u64);
        let lines = key.unreadable.iter().cloned().chain((more > 0).then(|| format!("and {more} more")));
        page.lines(&format!("Unreadable without the key {}", key.id), lines);
    }
}

fn rotate(client: &Client, force: bool) -> Result<()> {
    let route = Route::new(["orch", "keyring", "rotate"]).with_some("force", force.then_some(true));
    let rotation: Change = client.put(route, &json!({}))?;
    rotation.warn();
    output::line(&format!("The active key is now {}.", rotation.key))?;

    let keys = wait_for_resealing(client)?;
    let sealed = keys.iter().filter(|key| key.state == "active").map(|key| key.secrets).sum();
    output::line(&format!("It seals {}.", counted(sealed, "live secret")))?;
    if keys.iter().any(|key| !key.unreadable.is_empty()) {
        let mut page = Page::default();
        add_unreadable(&mut page, &keys);
        page.print()?;
        output::line("Overwrite or delete them: set each variable again, and run each job again from its file.")?;
    }
    output::line("Take a new backup, as no earlier .key file holds this key.")
}

fn wait_for_resealing(client: &Client) -> Result<Vec<Key>> {
    let (mut fewest, mut since) = (u64::MAX, Instant::now());
    loop {
        let keys: Vec<Key> = client.get(keys())?;
        let left: u64 = keys.iter().filter(|key| key.state == "retired").map(|key| key.secrets).sum();
        if left == 0 {
            return Ok(keys);
        } else if left < fewest {
            (fewest, since) = (left, Instant::now());
        } else if since.elapsed() > STALL {
            bail!(
                "earlier keys still seal {}. The api services go on trying, and their logs say what stops them; \
                 `orchctl keyring list` shows what is left",
                counted(left, "live secret")
            );
        }
        sleep(POLL);
    }
}
