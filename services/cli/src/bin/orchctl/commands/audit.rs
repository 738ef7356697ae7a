//! `orchctl audit`.

use anyhow::Result;
use orch_model::recovery::Hole;
use orch_nomad::audit::{AuditEntry, AuditPage, WaitingEntries};

use crate::client::{Client, route};
use crate::output::{self, Format, Sections, row};
use crate::time_arg;

/// The most entries that the api gives in one page.
const PAGE_ENTRIES: usize = 1_000;

#[derive(clap::Args)]
pub struct Command {
    /// Only this actor's entries. Give a name, ROLE:NAME, a role, or at least 8 digits of a token's accessor
    #[arg(long)]
    actor: Option<String>,
    /// Only entries from this time on, such as "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse_time)]
    since: Option<String>,
    /// Only entries up to this time
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse_time)]
    until: Option<String>,
    /// Only entries of these kinds, such as VariableRead,RequestDenied
    #[arg(long)]
    kind: Option<String>,
    /// Only the last N entries
    #[arg(long, value_name = "N")]
    last: Option<std::num::NonZeroUsize>,
    /// Show the arguments of commands that ran in tasks. This needs a management token, and is itself recorded
    #[arg(long)]
    arguments: bool,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        let entries = self.fetch(client)?;
        if self.format.json {
            return output::json(&serde_json::to_value(entries)?);
        }
        let rows = entries.iter().map(|entry| {
            let index = entry.index.map_or("waiting".to_owned(), |index| index.to_string());
            let accessor = entry.accessor_id.map_or("-".to_owned(), |accessor| self.format.id(accessor));
            let address = entry.address.map_or("-".to_owned(), |address| address.to_string());
            row![index, output::time(entry.time), entry.actor, accessor, address, entry.kind, describe(entry)]
        });
        let mut sections = Sections::default();
        sections.table("", ["Index", "Time", "Actor", "Accessor", "Address", "Kind", "Act"], rows);
        sections.print_or("No entries.")
    }

    /// Returns the entries, oldest first, and says on standard error what they lack.
    fn fetch(&self, client: &Client) -> Result<Vec<AuditEntry>> {
        let wanted = self.last.map_or(usize::MAX, usize::from);
        let route = (route!["orch", "audit"].with("arguments", self.arguments))
            .with_optional("actor", self.actor.as_ref())
            .with_optional("since", self.since.as_ref())
            .with_optional("until", self.until.as_ref())
            .with_optional("kind", self.kind.as_ref());
        let mut entries = Vec::new();
        let mut holes: Vec<Hole> = Vec::new();
        let mut token = None;
        while entries.len() < wanted {
            let per_page = PAGE_ENTRIES.min(wanted - entries.len());
            let page: AuditPage =
                client.get(route.clone().with("per_page", per_page).with_optional("next_token", token))?;
            if let Some(waiting) = page.waiting {
                let WaitingEntries { count, reason, .. } = &waiting;
                output::notice(&format!(
                    "Entries that wait on this api service's disk: {count}. The log does not take them: {reason}."
                ));
                entries.extend(waiting.entries);
            }
            entries.extend(page.entries);
            page.holes.into_iter().for_each(|hole| hole.add_to(&mut holes));
            token = page.next_token;
            if token.is_none() {
                if page.first_index.0 > 1 {
                    output::notice(&format!("History is kept from index {}.", page.first_index));
                }
                break;
            }
        }
        for hole in holes {
            output::notice(&format!("The history has {hole}, so entries may be missing."));
        }
        entries.truncate(wanted);
        entries.reverse();
        Ok(entries)
    }
}

fn describe(entry: &AuditEntry) -> String {
    let mut text = entry.summary.clone();
    if let Some(arguments) = &entry.arguments {
        text += &format!(", with the arguments {arguments:?}");
    }
    if let Some(error) = &entry.arguments_error {
        text += &format!(", with arguments that cannot be shown: {error}");
    }
    if entry.count > 1 {
        text += &format!(" ({} times, until {})", entry.count, output::time(entry.last_time));
    }
    text
}
