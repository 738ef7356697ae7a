//! Explains what happened to an object, and lists a job's launches, from all the history that is kept.

use axum::response::Response;
use orch_model::{Index, JobKey, Name};
use orch_nomad::history::{Explanation, ExplanationLine, ExplanationWait, Launch};
use orch_state::search::{ByText, Selection};

use crate::error::Result;
use crate::http::{Id, Read};
use crate::limits;
use crate::scan::{Scan, Visitor, scan};
use crate::wakeups::Watch;
use crate::why::status::{self, Pending};
use crate::why::{Explainer, Launches, Line, NodeNames, PrefixSearch, Search, Story, WhySubject};

/// How many launches an explanation shows, and a list unless it is asked for more.
const DEFAULT_LAUNCHES: usize = 20;

/// The search for the last launches looks at this many records first, and then at eight times as many each time.
const FIRST_WINDOW: u64 = 4_096;

pub async fn explain(read: Read, Id(id): Id<String>) -> Result<Response> {
    let parse_kind = |text: &str| WhySubject::KINDS.into_iter().find(|&kind| kind == text);
    let kind = read.params.parse("kind", "job, alloc, eval, deployment, node, variable or token", parse_kind)?;
    let subject = find_subject(&read, &id, kind).await?;

    let lookup = read.query(&Watch::Nothing, |cluster| {
        let may_see = |job: &JobKey| read.params.caller().sees(job);
        (cluster.changes().index, status::standing(cluster, &subject, read.now(), may_see))
    });
    let (_, (through, mut standing)) = lookup.await?;
    let explainer = Explainer::new(subject.clone(), read.params.namespaces());
    let Scan { visitor, first_index, holes } =
        visit(&read, subject.selection(), (Index::ZERO, through), explainer).await?;
    if let (WhySubject::Job(job), true) = (&subject, visitor.is_parent()) {
        standing.launches = last_launches(&read, job, DEFAULT_LAUNCHES).await?;
    }
    let Story { summary, mut lines, omitted } = visitor.finish(&standing);
    name_nodes(&read, &mut lines, through).await?;
    let to_wait = |Pending { who, what, until, .. }| ExplanationWait { who, what, until };
    read.respond(&Explanation {
        kind: Name::new_static(subject.kind()),
        id: subject.id(),
        namespace: subject.namespace().map(Into::into),
        job_id: subject.job().map(|job| job.id().into()),
        status: Name::new_static(standing.status),
        summary,
        first_index,
        holes,
        lines: lines.into_iter().map(explanation_line).collect(),
        omitted,
        launches: standing.launches,
        waiting: standing.waits.into_iter().map(to_wait).collect(),
    })
}

pub async fn launches(read: Read, Id(id): Id<String>) -> Result<Response> {
    let job = read.params.job_key(&id)?;
    let in_range = |text: &str| text.parse().ok().filter(|count| (1..=limits::LAUNCHES).contains(count));
    let count = read.params.parse("last", "a number from 1 to 1000", in_range)?;
    read.respond(&last_launches(&read, &job, count.unwrap_or(DEFAULT_LAUNCHES)).await?)
}

/// Looks in the state first, and in the history only as far as that leaves open which object is meant.
pub(super) async fn find_subject(read: &Read, id: &str, kind: Option<&'static str>) -> Result<WhySubject> {
    let mut search = Search::new(id, kind, read.params.namespaces());
    let lookup = read.query(&Watch::Nothing, |cluster| {
        search.search_state(cluster);
        cluster.changes().index
    });
    let all = (Index::ZERO, lookup.await?.1);
    if let Some(selection) = search.by_name() {
        search = visit(read, selection, all, search).await?.visitor;
    }
    if let Some(selection) = search.by_prefix() {
        search = visit(read, selection, all, PrefixSearch(search)).await?.visitor.0;
    }
    Ok(search.finish()?)
}

/// Puts the names of nodes into the lines. Only the names of collected nodes have to be read from the history.
async fn name_nodes(read: &Read, lines: &mut [Line], through: Index) -> Result<()> {
    let (_, mut names) = read.query(&Watch::Nothing, |cluster| NodeNames::of(lines, cluster)).await?;
    if let Some(selection) = names.missing() {
        names = visit(read, selection, (Index::ZERO, through), names).await?.visitor;
    }
    names.put_into(lines);
    Ok(())
}

/// Reads ever further back until it has found `count` launches, so that the cost does not grow with their total.
async fn last_launches(read: &Read, parent: &JobKey, count: usize) -> Result<Vec<Launch>> {
    let (_, through) = read.query(&Watch::Job(parent.clone()), |cluster| cluster.changes().index).await?;
    let mut window = FIRST_WINDOW;
    loop {
        let after = Index(through.0.saturating_sub(window));
        let selection = Selection::text(ByText::Launches, parent.id());
        let found = visit(read, selection, (after, through), Launches::new(parent.clone(), count)).await?.visitor;
        if found.seen >= count || after == Index::ZERO {
            return Ok(read.query(&Watch::Nothing, |cluster| found.finish(cluster)).await?.1);
        }
        window = window.saturating_mul(8);
    }
}

pub(super) async fn visit<V: Visitor>(
    read: &Read,
    selection: Selection,
    span: (Index, Index),
    visitor: V,
) -> Result<Scan<V>> {
    let scanning = Box::pin(scan(read.api.replica.history(), selection, span, visitor));
    read.api.past.with_search_permit(read.params.client(), scanning).await
}

fn explanation_line(Line { index, time, actor, kind, text, details, .. }: Line) -> ExplanationLine {
    ExplanationLine { index, time, actor: actor.into(), kind: Name::new_static(kind), text, details }
}
