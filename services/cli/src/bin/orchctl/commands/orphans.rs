//! `orchctl orphans`.

use anyhow::{Result, ensure};
use orch_nomad::orphan::{EndedStray, Finding};

use crate::client::{Client, route};
use crate::output::{self, Format, Sections, row};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Command {
    #[command(subcommand)]
    action: Option<Action>,
    /// List only the findings that are not resolved
    #[arg(long)]
    open: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// End a stray that orch does not end by itself, so that its group can be placed again
    End {
        /// A prefix of the stray's alloc ID, or of a finding's ID to end all of that finding's strays
        id: String,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        if let Some(Action::End { id }) = &self.action {
            return end_strays(client, id);
        }
        let reply = client.get_reply(route!["orch", "orphans"].with("open", self.open))?;
        if self.format.json {
            return reply.print_json();
        }
        let mut findings: Vec<Finding> = reply.parse()?;
        // Open findings come last, so that they are still on the screen when the command ends.
        findings.sort_by_key(|finding| (finding.resolved_at.is_none(), finding.create_index));
        let mut sections = Sections::default();
        for finding in &findings {
            add_finding(&mut sections, finding, &self.format);
        }
        sections.print_or(if self.open { "No open findings." } else { "No orphans." })
    }
}

fn end_strays(client: &Client, id: &str) -> Result<()> {
    ensure!(!id.is_empty(), "the ID is empty");
    let strays: Vec<EndedStray> = client.put_empty(route!["orch", "orphans", id, "end"])?.parse()?;
    for stray in strays {
        let result = if stray.gone { "has ended" } else { "was told to end, and is killed after its kill_timeout" };
        output::line(&format!("The stray {} {result}.", stray.alloc_id.short()))?;
    }
    Ok(())
}

fn add_finding(sections: &mut Sections, finding: &Finding, format: &Format) {
    let status = match finding.resolved_at {
        Some(at) => format!("resolved at {}: {}", output::time(at), finding.resolution),
        None => "open".to_owned(),
    };
    sections.fields(
        "",
        &[
            ("Finding", &format.id(finding.id)),
            ("Node", &format!("{} {}", format.id(finding.node_id), finding.node_name)),
            ("Detected", &output::time(finding.detected_at)),
            ("Status", &status),
        ],
    );
    let rows = finding.orphans.iter().map(|orphan| {
        let kind = output::api_word(orphan.kind);
        row![kind, format.id(orphan.alloc_id), orphan.job_id, output::time(orphan.since), orphan.evidence]
    });
    sections.table("", ["Kind", "Alloc", "Job", "Since", "Evidence"], rows);
}
