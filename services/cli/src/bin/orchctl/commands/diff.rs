//! `orchctl diff`.

use anyhow::{Result, ensure};
use orch_model::{Index, JobKey, Timestamp};
use orch_nomad::diff::{DiffKind, FieldDiff};
use orch_nomad::history::{Change, ClusterDiff};

use super::job::diff;
use crate::client::{ClusterFlags, route};
use crate::output::{self, Format, Sections, counted};
use crate::time_arg::parse_index_or_time;

#[derive(clap::Args)]
pub struct Diff {
    /// The earlier moment: a log index, or a time such as "1h ago"
    #[arg(long, value_name = "MOMENT", value_parser = parse_index_or_time)]
    from: String,
    /// The later moment [default: now]
    #[arg(long, value_name = "MOMENT", value_parser = parse_index_or_time)]
    to: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl Diff {
    pub fn run(self, cluster: &ClusterFlags) -> Result<()> {
        ensure!(cluster.at.is_none(), "name the moments with --from and --to, and leave out --at");
        let route = route!["orch", "diff"].with("from", self.from).with_optional("to", self.to);
        let reply = cluster.client()?.in_any_namespace().get_reply(route)?;
        if self.format.json {
            return reply.print_json();
        }
        let ClusterDiff { from_index, from_time, to_index, to_time, changes, omitted, is_restricted, holes } =
            reply.parse()?;
        let mut sections = Sections::default();
        let (from, to) = (moment(from_index, from_time), moment(to_index, to_time));
        sections.lines("", [format!("{} from {from} to {to}.", counted((changes.len() + omitted) as u64, "change"))]);
        sections.lines("", changes.iter().flat_map(|change| lines(change, self.format.verbose)));
        sections.lines(
            "",
            (omitted > 0).then(|| format!("{omitted} are left out; narrow it down, or name a --namespace.")),
        );
        sections.lines("", holes.iter().map(|hole| format!("The history has {hole}. Who wrote there is not shown.")));
        sections.lines("", is_restricted.then(|| "This covers only what your token may see.".to_owned()));
        sections.print()
    }
}

fn moment(index: Index, time: Option<Timestamp>) -> String {
    format!("index {index}{}", time.map(|time| format!(" ({})", output::time(time))).unwrap_or_default())
}

/// An object that was added or removed shows its fields only with `verbose`.
fn lines(change: &Change, verbose: bool) -> Vec<String> {
    let Change { kind, namespace, name, by, fields, job, .. } = change;
    let namespace = namespace.iter().filter(|&namespace| namespace != JobKey::DEFAULT_NAMESPACE);
    let namespace: String = namespace.map(|namespace| format!(" in namespace {namespace}")).collect();
    let by = if by.is_empty() { String::new() } else { format!(", by {}", by.join(", ")) };
    let mut lines = vec![format!("{} {kind} {name}{namespace}{by}", diff::mark(change.change))];
    if verbose || change.change == DiffKind::Edited {
        lines.extend(fields.iter().flat_map(field_lines));
        // The first line of a job's diff only repeats the job's name.
        let of_job = job.iter().flat_map(|job| diff::lines(job, verbose).into_iter().skip(1));
        lines.extend(of_job.filter(|line| verbose || line.trim_start().starts_with(['+', '-', '~'])));
    }
    lines
}

/// A text of several lines, such as a policy's rules, is compared line by line.
fn field_lines(field: &FieldDiff) -> Vec<String> {
    let FieldDiff { kind, name, old, new, .. } = field;
    let mark = diff::mark(*kind);
    if !old.trim().contains('\n') && !new.trim().contains('\n') {
        return vec![format!("  {mark} {name}: {}", diff::values(field))];
    }
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let same_start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let same_end =
        old[same_start..].iter().rev().zip(new[same_start..].iter().rev()).take_while(|(old, new)| old == new).count();
    let marked = |mark: char, lines: &[&str]| {
        Vec::from_iter(lines.iter().map(|line| format!("    {mark} {}", line.replace('\t', "  "))))
    };
    [
        vec![format!("  {mark} {name}:")],
        marked(' ', &new[..same_start]),
        marked('-', &old[same_start..old.len() - same_end]),
        marked('+', &new[same_start..new.len() - same_end]),
        marked(' ', &new[new.len() - same_end..]),
    ]
    .concat()
}
