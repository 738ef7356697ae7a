//! Replays a range of the history one page at a time, with what each record changed.

use axum::response::Response;
use orch_model::Index;
use orch_replica::history::{At, HistoryError};
use orch_replica::replay::Focus;

use crate::error::{Error, Result};
use crate::http::Read;

pub async fn page(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let params = &read.params;
    let past = &read.api.past;
    let history = read.api.replica.history();
    let from = params.number("from")?.map(Index);
    let to = params.number("to")?.map(Index);
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(Error::Invalid { name: "to", expected: "no less than `from`" });
    }
    let focus = Focus { namespace: params.namespaces().only, job: params.text("job").map(str::to_owned) };

    let first = history.first().await?;
    let last = history.last().await?;
    let from = from.filter(|&from| from != Index::ZERO).unwrap_or(first);
    let to = to.map_or(last, |to| to.min(last));
    if to.next() < first {
        return Err(HistoryError::Gap { first }.into());
    }
    let start = past.moment(params.client(), At::Index(from.previous())).await?;
    let (page, end) = past
        .with_search_permit(params.client(), async { Ok(history.replay(past.copy(start).await, to, &focus).await?) })
        .await?;
    // The state at the end of this page is cached, because the next page starts from it.
    past.cache(end);
    read.respond(&page)
}
