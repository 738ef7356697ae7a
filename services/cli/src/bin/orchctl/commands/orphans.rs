//! `orchctl orphans`.

use anyhow::Result;

use crate::client::{Client, Route};
use crate::output::{self, Format, Page};
use crate::shapes::{self, Finding};

#[derive(clap::Args)]
pub struct Command {
    /// Only the findings that are not resolved
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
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
