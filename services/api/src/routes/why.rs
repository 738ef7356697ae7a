//! The story of a job, an alloc, an eval or a node, read out of all the history that is kept.

use axum::response::Response;
use orch_model::archive::Base;
use orch_model::recovery::Hole;
use orch_model::{Entry, Index};
use orch_replica::History;
use orch_replica::history::HistoryError;
use serde::Serialize;

use crate::error::Result;
use crate::http::{Id, Read};
use crate::wakeups::Watch;
use crate::why::standing::{self, Pending};
use crate::why::{Line, Search, Teller};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Story<'a> {
    kind: &'static str,
    #[serde(rename = "ID")]
    id: String,
    namespace: Option<&'a str>,
    #[serde(rename = "JobID")]
    job_id: Option<&'a str>,
    status: &'static str,
    /// Before this, only what live state still rested on is known.
    first_index: Index,
    /// The spans that could not be read.
    holes: Vec<Hole>,
    lines: Vec<Line>,
    omitted: u64,
    waiting: Vec<Pending>,
}

pub async fn tell(read: Read, Id(wanted): Id<String>) -> Result<Response> {
    let known = |text: &str| Search::KINDS.into_iter().find(|&kind| kind == text);
    let kind = read.params.read("kind", "job, alloc, eval or node", known)?;
    let (history, past) = (read.api.replica.history(), &read.api.past);

    let mut search = Search::new(&wanted, kind, read.params.namespaces());
    let looking = read.look(&Watch::Nothing, |cluster| {
        search.look_at(cluster);
        cluster.changes().index
    });
    let (_, through) = looking.await?;
    if !search.is_settled() {
        (search, ..) = past.search(read.params.client(), scan(history, through, search, Search::read)).await?;
    }
    let hero = search.finish()?;

    let looking = read.look(&Watch::Nothing, |cluster| {
        let waiting = standing::waits(cluster, &hero, |job| read.params.caller().sees(job));
        (cluster.changes().index, standing::status(cluster, &hero), waiting)
    });
    let (_, (through, status, waiting)) = looking.await?;
    let teller = Teller::new(hero.clone(), read.params.namespaces());
    let (teller, first_index, holes) =
        past.search(read.params.client(), scan(history, through, teller, Teller::read)).await?;
    let (lines, omitted) = teller.finish();
    let (namespace, job_id) = hero.job().map(|job| (job.namespace(), job.id())).unzip();
    let (kind, id) = (hero.kind(), hero.id());
    read.answer(&Story { kind, id, namespace, job_id, status, first_index, holes, lines, omitted, waiting })
}

/// Shows `reader` the oldest base and every record since, and says where those records start and which are lost.
async fn scan<R: Send + 'static>(
    history: &History,
    through: Index,
    mut reader: R,
    read: fn(&mut R, &Entry),
) -> Result<(R, Index, Vec<Hole>)> {
    let show = |mut reader: R, entries: Vec<Entry>| {
        history.archive().work(move || {
            entries.iter().for_each(|entry| read(&mut reader, entry));
            reader
        })
    };
    let (catalog, mut holes) = (history.archive_status().await?.catalog, Vec::new());
    for part in catalog.start.iter().flat_map(|base| &base.parts) {
        match history.archive().read_pack(part).await {
            Err(error) if error.is_loss() => holes = Vec::from_iter(catalog.start.as_ref().map(Base::as_hole)),
            pack => reader = show(reader, pack.map_err(HistoryError::from)?.entries).await,
        }
    }
    let mut entries = history.read(catalog.origin().index, through);
    while let Some(delivery) = entries.next_across(&mut holes).await? {
        reader = show(reader, delivery.entries).await;
    }
    Ok((reader, catalog.first(), holes))
}
