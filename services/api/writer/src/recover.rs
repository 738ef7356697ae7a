//! `orchctl log recover`: accepts that the log has lost records, so that the cluster can go on.
//!
//! Every record of a recovery is appended under the old epoch, and the epoch changes last. So a recovery that stops
//! half way leaves the cluster halted, and can be run again.

use orch_api_core::audit::Who;
use orch_api_core::{LostWrite, Request};
use orch_log::{Commit, CommitError, Divergence, LogError};
use orch_model::draft::{Draft, Proposal};
use orch_model::recovery::{Hole, Recovery};
use orch_model::{Actor, Cursor, Epoch, Index, Subject};
use orch_replica::Replica;
use orch_replica::history::{HistoryError, Moment, Salvage};
use orch_state::View;
use serde::Serialize;

use crate::limits;

/// What a recovery found and did.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Recovered {
    /// Whether the log needed a recovery. If not, the other fields are empty.
    pub needed: bool,
    /// The log's new epoch, or `None` if it keeps the old one.
    pub epoch: Option<Epoch>,
    /// How far this service had read before the log was rewound.
    pub rewound_from: Option<Index>,
    pub holes: Vec<Hole>,
    /// The lost changes that an operator has to make again.
    pub missing: Vec<String>,
    /// The lost changes that the recovery has made again.
    pub repeated: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RecoverError {
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Commit(#[from] CommitError),
}

/// Lets the log continue from `salvage`, which holds the state that the surviving records fold to, and the damage that
/// was found.
///
/// The replica's view still includes the lost records, so comparing it with the salvage shows which changes were lost.
/// If the lost records affected the state (the salvage is *tainted*), a replica that has not halted must therefore have
/// caught up before this call.
pub async fn recover(
    replica: &Replica,
    salvage: Salvage,
    region: &str,
    Who { actor, sender }: Who,
) -> Result<Recovered, RecoverError> {
    let history = replica.history();
    let has_lost_state = replica.halt().is_some() || salvage.is_tainted();
    let view_before_loss = has_lost_state.then(|| replica.read().clone());
    // This is the archive's cut, if the archive holds records that the log has lost.
    let archive_ahead = history.ahead().await?;
    let needs_new_epoch =
        has_lost_state || archive_ahead.is_some() || replica.halt().is_some() || replica.is_rewound_for_nodes();
    if !needs_new_epoch && salvage.damages.is_settled() {
        return Ok(Recovered::default());
    }

    let epoch = needs_new_epoch.then(|| replica.log().epoch().successor(&mut replica.env().entropy()));
    let rewound_from = rewound_from(replica, archive_ahead);
    let holes = salvage.damages.holes.iter().filter(|hole| !hole.accepted).copied().collect();
    let mut recovered = Recovered { needed: true, epoch, rewound_from, holes, ..Recovered::default() };
    let events = vec![salvage.accept(Recovery { epoch, rewound_from, ..Recovery::default() })];

    if let Some(cut) = archive_ahead {
        // Fill the log with empty records up to the cut, so that no new record reuses an archived record's index.
        history.pad_log(replica.env(), cut, &actor).await?;
    }
    let mut view = salvage.view;
    let lost_changes = view_before_loss.map(|before| orch_api_core::lost_writes(&before.cluster, &view.cluster));
    for LostWrite { what, repeat } in lost_changes.unwrap_or_default() {
        match repeat {
            Some(command) => {
                view = repeat_request(replica, view, region, Request { actor: actor.clone(), sender, command }).await?;
                recovered.repeated.push(what);
            }
            None => recovered.missing.push(what),
        }
    }
    let proposal = Proposal { subject: Subject::Gc, actor: actor.clone(), sender, cause: None, events };
    while append_at_end(replica, &actor, proposal.clone().into()).await? == Commit::Refused {}
    if let Some(cut) = archive_ahead {
        history.purge_padded_log(cut).await?;
    }
    if let Some(epoch) = epoch {
        replica.log().advance_epoch(epoch).await.map_err(HistoryError::from)?;
    }
    Ok(recovered)
}

/// Returns the highest index that the replica had read, if it halted because the log was rewound. Returns `None` if the
/// archive reaches that index, because none of those records is then lost.
fn rewound_from(replica: &Replica, archive_ahead: Option<Cursor>) -> Option<Index> {
    let LogError::Diverged { reason } = replica.halt()?.cause else { return None };
    let is_rewound =
        matches!(reason, Divergence::Rewound { .. } | Divergence::Record { .. } | Divergence::Archived { .. });
    let furthest = replica.furthest().index;
    (is_rewound && archive_ahead.is_none_or(|cut| furthest > cut.index)).then_some(furthest)
}

/// Brings the salvaged `view` up to date, decides `request` against it and commits the result. Returns that view.
async fn repeat_request(
    replica: &Replica,
    mut view: View,
    region: &str,
    request: Request,
) -> Result<View, RecoverError> {
    let history = replica.history();
    let mut entropy = replica.env().entropy();
    loop {
        view = history.advance(Moment { view, time: None }, history.last().await?).await?.view;
        let Some(draft) = orch_api_core::decide(&view.cluster, region, [&request], &mut entropy).draft else {
            return Ok(view);
        };
        if append_at_end(replica, &request.actor, draft).await? != Commit::Refused {
            return Ok(view);
        }
    }
}

/// Appends the draft, fenced on its subject's current last record. The usual fence, the last record that a view has
/// seen on the subject, cannot be used, because that record may be lost.
async fn append_at_end(replica: &Replica, actor: &Actor, draft: Draft) -> Result<Commit, CommitError> {
    let subject = draft.0.first().map_or(Subject::Gc, |first| first.subject);
    let mut writer = replica.writer(subject, actor.clone());
    writer.prepare().await.map_err(CommitError::NotSaved)?;
    writer.commit(Index::ZERO, draft, limits::COMMIT_TIME).await
}
