//! Lists what changed between two moments, and who changed it.

use axum::response::Response;
use orch_model::Index;
use orch_nomad::history::ClusterDiff;
use orch_replica::history::At;
use orch_state::search::Selection;

use super::why::visit;
use crate::access::Need;
use crate::diff::{Authors, compare};
use crate::error::{Error, Result};
use crate::http::Read;
use crate::lanes::Cost;
use crate::limits;
use crate::wakeups::Watch;

pub async fn between(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let client = read.params.client();
    let from = read.params.moment("from")?.ok_or(Error::Invalid { name: "from", expected: "an index or a time" })?;
    let to = read.params.moment("to")?;
    let (_, present) = read.query(&Watch::Nothing, |cluster| cluster.changes().index).await?;
    let before = read.api.past.moment(client, from).await?;
    let after = read.api.past.moment(client, to.unwrap_or(At::Index(present.max(before.index())))).await?;
    let span: (Index, Index) = (before.index(), after.index());
    if span.0 > span.1 {
        return Err(Error::Invalid { name: "to", expected: "no earlier than `from`" });
    }

    let (from_time, to_time) = (before.time, after.time);
    let namespaces = read.params.namespaces();
    let comparing = move || compare(&before.view.cluster, &after.view.cluster, &namespaces, limits::CHANGES);
    let (changes, omitted) = read.api.parsers.run(Cost::Heavy, client, comparing).await?;
    let scan = visit(&read, Selection::configuration(), span, Authors::of(changes)).await?;
    let is_restricted = !read.params.caller().rights().satisfy(Need::Management, None);
    read.respond(&ClusterDiff {
        from_index: span.0,
        from_time,
        to_index: span.1,
        to_time,
        changes: scan.visitor.finish(),
        omitted,
        is_restricted,
        holes: scan.holes,
    })
}
