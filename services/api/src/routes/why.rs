//! Explains what happened to a job, an alloc, an eval or a node, from all the history that is kept.

use axum::response::Response;
use orch_model::archive::Base;
use orch_model::recovery::Hole;
use orch_model::{Entry, Index, Name};
use orch_nomad::history::{Explanation, ExplanationLine, ExplanationWait};
use orch_replica::History;
use orch_replica::history::HistoryError;

use crate::error::Result;
use crate::http::{Id, Read};
use crate::wakeups::Watch;
use crate::why::status::{self, Pending};
use crate::why::{Explainer, Line, Search};

pub async fn explain(read: Read, Id(id): Id<String>) -> Result<Response> {
    let parse_kind = |text: &str| Search::KINDS.into_iter().find(|&kind| kind == text);
    let kind = read.params.parse("kind", "job, alloc, eval or node", parse_kind)?;
    let history = read.api.replica.history();
    let past = &read.api.past;

    // The ID is looked up in the state first, and in the history only if that does not settle which object it names.
    let mut search = Search::new(&id, kind, read.params.namespaces());
    let lookup = read.query(&Watch::Nothing, |cluster| {
        search.search_state(cluster);
        cluster.changes().index
    });
    let (_, through) = lookup.await?;
    if !search.is_settled() {
        search = past
            .with_search_permit(read.params.client(), scan_history(history, through, search, Search::visit))
            .await?
            .visitor;
    }
    let subject = search.finish()?;

    let lookup = read.query(&Watch::Nothing, |cluster| {
        let waits = status::waits(cluster, &subject, |job| read.params.caller().sees(job));
        (cluster.changes().index, status::status(cluster, &subject), waits)
    });
    let (_, (through, status, waits)) = lookup.await?;
    let explainer = Explainer::new(subject.clone(), read.params.namespaces());
    let scan = past
        .with_search_permit(read.params.client(), scan_history(history, through, explainer, Explainer::visit))
        .await?;
    let (lines, omitted) = scan.visitor.finish();
    read.respond(&Explanation {
        kind: Name::new_static(subject.kind()),
        id: subject.id(),
        namespace: subject.job().map(|job| job.namespace().into()),
        job_id: subject.job().map(|job| job.id().into()),
        status: Name::new_static(status),
        first_index: scan.first_index,
        holes: scan.holes,
        lines: lines.into_iter().map(explanation_line).collect(),
        omitted,
        waiting: waits.into_iter().map(|Pending { who, what, until }| ExplanationWait { who, what, until }).collect(),
    })
}

fn explanation_line(Line { index, time, actor, kind, text, details, .. }: Line) -> ExplanationLine {
    ExplanationLine { index, time, actor: actor.into(), kind: Name::new_static(kind), text, details }
}

struct HistoryScan<V> {
    visitor: V,
    /// The index of the oldest record that is kept. Earlier events are known only from the oldest base.
    first_index: Index,
    holes: Vec<Hole>,
}

/// Passes the oldest base, and then every record up to `through`, to `visit`.
async fn scan_history<V: Send + 'static>(
    history: &History,
    through: Index,
    mut visitor: V,
    visit: fn(&mut V, &Entry),
) -> Result<HistoryScan<V>> {
    // Visiting is CPU work, so the visitor moves to a worker thread for each batch and is handed back.
    let visit_batch = |mut visitor: V, entries: Vec<Entry>| {
        history.archive().work(move || {
            for entry in &entries {
                visit(&mut visitor, entry);
            }
            visitor
        })
    };
    let catalog = history.archive_status().await?.catalog;
    let mut holes = Vec::new();
    for part in catalog.start.iter().flat_map(|base| &base.parts) {
        match history.archive().read_decoded(part).await {
            Err(error) if error.is_loss() => holes = Vec::from_iter(catalog.start.as_ref().map(Base::as_hole)),
            pack => visitor = visit_batch(visitor, pack.map_err(HistoryError::from)?.entries).await,
        }
    }
    let mut entries = history.read(catalog.origin().index, through);
    while let Some(delivery) = entries.next_skipping_holes(&mut holes).await? {
        visitor = visit_batch(visitor, delivery.entries).await;
    }
    Ok(HistoryScan { visitor, first_index: catalog.first(), holes })
}
