//! `orchctl orphans`.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::client::{Client, Route};
use crate::output::{self, Format, Page};
use crate::shapes::{self, Finding};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only the findings that are not resolved
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// End a stray that orch will not end unasked, so that its group can be placed again
    End {
        /// The start of the stray's alloc ID, or that of a finding, for all its strays
        id: String,
    },
}

#[derive(Deserialize)]
struct Ended {
    #[serde(rename = "AllocID")]
    alloc: String,
    #[serde(rename = "Gone")]
    is_gone: bool,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        if let Some(Action::End { id }) = &self.action {
            return end(client, id);
        }
        let findings = client.get_json(Route::new(["orch", "orphans"]).with("open", self.open))?;
        if self.format.json {
            return output::json(&findings);
        }
        let mut findings: Vec<Finding> = shapes::read(findings)?;
        // What needs attention ends up next to the prompt.
        findings.sort_by_key(|finding| (finding.resolved_at.is_none(), finding.create_index));
        let mut page = Page::default();
        findings.into_iter().for_each(|finding| show(&mut page, finding, &self.format));
        page.print_or(if self.open { "No open findings." } else { "No orphans." })
    }
}

fn end(client: &Client, id: &str) -> Result<()> {
    ensure!(!id.is_empty(), "the ID is empty");
    for Ended { alloc, is_gone } in client.put::<Vec<_>>(Route::new(["orch", "orphans", id, "end"]), &json!({}))? {
        let fate = if is_gone { "has ended" } else { "was told to end, and is killed after its kill_timeout" };
        output::line(&format!("The stray {} {fate}.", output::short(&alloc)))?;
    }
    Ok(())
}

fn show(page: &mut Page, finding: Finding, format: &Format) {
    let status = match finding.resolved_at {
        Some(at) => format!("resolved at {}: {}", output::time(at), finding.resolution),
        None => "open".to_owned(),
    };
    page.fields(
        "",
        [
            ("Finding", format.id(&finding.id)),
            ("Node", format!("{} {}", format.id(&finding.node), finding.node_name)),
            ("Detected", output::time(finding.detected_at)),
            ("Status", status),
        ],
    );
    let rows = finding
        .orphans
        .into_iter()
        .map(|it| [it.kind, format.id(&it.alloc), it.job, output::time(it.since), it.evidence]);
    page.table("", ["Kind", "Alloc", "Job", "Since", "Evidence"], rows);
}
