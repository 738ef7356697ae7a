//! `orchctl search`.

use anyhow::Result;
use orch_nomad::search::{FuzzyMatch, SearchReply, SearchRequest};

use crate::client::{Client, route};
use crate::output::{self, Sections, row};

#[derive(clap::Args)]
pub struct Search {
    /// A prefix of an ID, or with --fuzzy a part of a name
    text: String,
    /// Look for the text anywhere in names, including those of groups, tasks, services, images and commands
    #[arg(long)]
    fuzzy: bool,
    /// The kind of object to search, such as jobs, allocs, evals, deployment, nodes or vars
    #[arg(long, default_value = "all")]
    kind: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Search {
    pub fn run(self, client: &Client) -> Result<()> {
        let route = if self.fuzzy { route!["search", "fuzzy"] } else { route!["search"] };
        let request = SearchRequest { text: Some(self.text), context: Some(self.kind), namespace: None };
        let reply = client.post_query(route, &request)?;
        if self.json {
            return reply.print_json();
        }
        let mut sections = Sections::default();
        if self.fuzzy {
            let to_row = |kind: &str, found: &FuzzyMatch| row![kind, found.id, found.scope.join(" > ")];
            sections.table("", ["Kind", "Match", "In"], rows(&reply.parse()?, to_row));
        } else {
            sections.table("", ["Kind", "Match"], rows(&reply.parse()?, |kind, id: &String| row![kind, id]));
        }
        sections.print_or("Nothing matches.")
    }
}

/// Also prints a notice for each kind whose matches the server truncated.
fn rows<M, R>(reply: &SearchReply<M>, to_row: impl Fn(&str, &M) -> R) -> Vec<R> {
    let mut rows = Vec::new();
    for (kind, matches) in &reply.matches {
        rows.extend(matches.iter().flatten().map(|found| to_row(kind, found)));
        if reply.truncations.get(kind) == Some(&true) {
            output::notice(&format!("There are more {kind} than are shown."));
        }
    }
    rows
}
