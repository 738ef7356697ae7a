//! `orchctl why`.

use anyhow::{Result, ensure};
use orch_model::Index;
use orch_nomad::history::{Explanation, ExplanationWait};

use crate::client::{Client, route};
use crate::output::{self, Sections, counted, row};
use crate::views;

#[derive(clap::Args)]
pub struct Why {
    /// A job's ID, a node's or a token's name, a variable's path, or a prefix of any ID
    id: String,
    /// The kind of object, if the ID is ambiguous
    #[arg(long, value_parser = ["job", "alloc", "eval", "deployment", "node", "variable", "token"])]
    kind: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Why {
    pub fn run(self, client: &Client) -> Result<()> {
        ensure!(!self.id.is_empty(), "the ID is empty");
        let reply =
            client.in_any_namespace().get_reply(route!["orch", "why", self.id].with_optional("kind", self.kind))?;
        if self.json { reply.print_json() } else { print_explanation(&reply.parse()?) }
    }
}

fn print_explanation(explanation: &Explanation) -> Result<()> {
    let mut sections = Sections::default();
    let Explanation { kind, id, status, summary, .. } = explanation;
    sections.lines("", [if summary.is_empty() { format!("The {kind} {id} is {status}.") } else { summary.clone() }]);
    let mut rows = Vec::new();
    for line in &explanation.lines {
        rows.push(row![line.index, output::time(line.time), line.actor, line.text]);
        rows.extend(line.details.iter().map(|detail| row!["", "", "", format!("  {detail}")]));
    }
    sections.table("", ["Index", "Time", "Who", "What"], rows);
    views::add_launches(&mut sections, &explanation.launches);
    sections.lines("Waiting", explanation.waiting.iter().map(wait_line));
    sections.lines("", caveats(explanation));
    sections.print()
}

fn wait_line(wait: &ExplanationWait) -> String {
    let until = wait.until.map(|until| format!(", until {}", output::time(until))).unwrap_or_default();
    format!("{}: for {}{until}", wait.who, wait.what)
}

/// Says in which ways the explanation is incomplete.
fn caveats(Explanation { omitted, first_index, holes, .. }: &Explanation) -> Vec<String> {
    let mut lines = Vec::new();
    if *omitted > 0 {
        lines.push(format!("Left out: {}. `orchctl events tail` shows everything.", counted(*omitted, "line")));
    }
    if *first_index > Index(1) {
        lines.push(format!(
            "History is kept from index {first_index}. From before that, only what still mattered is shown."
        ));
    }
    lines.extend(holes.iter().map(|hole| format!("The history has {hole}. What happened there is not shown.")));
    lines
}
