//! `orchctl why`.

use anyhow::{Result, bail};
use chrono::{DateTime, Utc};
use orch_model::recovery::Hole;
use serde::Deserialize;

use crate::client::{Client, Route};
use crate::output::{self, Page};
use crate::shapes;

#[derive(clap::Args)]
pub struct Why {
    /// A job's ID, a node's name, or the start of any ID
    id: String,
    /// What the ID names, when it could be several things
    #[arg(long, value_parser = ["job", "alloc", "eval", "node"])]
    kind: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Story {
    kind: String,
    #[serde(rename = "ID")]
    id: String,
    status: String,
    first_index: u64,
    holes: Vec<Hole>,
    lines: Vec<Line>,
    omitted: u64,
    waiting: Vec<Pending>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Line {
    index: u64,
    time: DateTime<Utc>,
    actor: String,
    text: String,
    details: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Pending {
    who: String,
    what: String,
    until: Option<DateTime<Utc>>,
}

impl Why {
    pub fn run(self, client: &Client) -> Result<()> {
        if self.id.is_empty() {
            bail!("the ID is empty");
        }
        let client = client.in_namespace(client.namespace().unwrap_or("*"));
        let reply = client.get_json(Route::new(["orch", "why", &self.id]).with_some("kind", self.kind))?;
        if self.json { output::json(&reply) } else { page(shapes::read(reply)?).print() }
    }
}

fn page(Story { kind, id, status, first_index, holes, lines, omitted, waiting }: Story) -> Page {
    let mut page = Page::default();
    page.lines("", [format!("The {kind} {id} is {status}.")]);
    let rows = lines.into_iter().flat_map(|Line { index, time, actor, text, details }| {
        let below = |detail| [String::new(), String::new(), String::new(), format!("  {detail}")];
        [[index.to_string(), output::time(time), actor, text]].into_iter().chain(details.into_iter().map(below))
    });
    page.table("", ["Index", "Time", "Who", "What"], rows);
    let waits = waiting.into_iter().map(|Pending { who, what, until }| {
        format!(
            "{who}: for {what}{}",
            until.map(|until| format!(", until {}", output::time(until))).unwrap_or_default()
        )
    });
    page.lines("Waiting", waits);
    let cut = format!("Left out: {}. `orchctl events tail` shows everything.", output::counted(omitted, "line"));
    let gap = format!("History is kept from index {first_index}. From before that, only what still mattered is shown.");
    let holes = holes.iter().map(|hole| format!("The history has {hole}. What happened there is not shown."));
    page.lines("", (omitted > 0).then_some(cut).into_iter().chain((first_index > 1).then_some(gap)).chain(holes));
    page
}
