//! Raises the log's format level: at once in a new log, and otherwise once every control process can read the higher
//! level.

use std::sync::Arc;
use std::time::Duration;

use orch_log::{Commit, Log, LogError, Scope, Writer};
use orch_model::draft::Proposal;
use orch_model::{Actor, Cursor, Event, FormatLevel, Index, Subject};
use orch_rpc::{Bus, Topic};
use tokio::time::sleep;

use super::{Report, Request};
use crate::Replica;

/// How long one poll waits for replies.
const POLL_TIME: Duration = Duration::from_secs(1);

/// This many polls in a row must agree, because an older process that is reconnecting or restarting misses a few.
const POLLS: u32 = 5;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes a log start at the newest level if no control service has used it yet. Nodes may have registered in it.
pub async fn raise_if_new(log: &Arc<dyn Log>, actor: Actor) -> Result<(), LogError> {
    if log.extent().await?.first > Index(1) || log.last_on(Subject::Plan).await? > Index::ZERO {
        return Ok(());
    }
    let mut writer = Writer::new(Arc::clone(log), Subject::Intent, actor.clone());
    let head = writer.prepare().await?;
    let last =
        log.read(Cursor { index: head.previous(), record: None }, Scope::Only(Subject::Intent)).await?.next().await?;
    // The log is new if the last intent is the record without events that a writer appends to an empty subject. If the
    // append is refused, another service was quicker, which is fine.
    if last.entries.last().is_some_and(|entry| entry.index == head && entry.record.events.is_empty()) {
        append(&mut writer, head, FormatLevel::NEWEST, actor).await?;
    }
    Ok(())
}

/// Polls the control processes, and raises the level when all can read it. Returns once the log is at the newest level
/// that this build reads. `process` is this process's id in the polls.
pub(super) async fn raise_when_all_can(replica: &Replica, bus: &Bus, process: &str, actor: Actor) {
    let mut agreement = Agreement::default();
    while replica.read().cluster.level() < FormatLevel::NEWEST {
        let (replies, ()) =
            tokio::join!(bus.request_all(Topic::Replicas, Request::Report, POLL_TIME), sleep(POLL_TIME));
        if let Some(level) = agreement.record_poll(&replies.unwrap_or_default(), process)
            && let Err(error) = raise(replica, level, actor.clone()).await
        {
            tracing::debug!(%error, "the log's format level cannot be raised yet");
        }
    }
}

async fn raise(replica: &Replica, level: FormatLevel, actor: Actor) -> Result<(), LogError> {
    if replica.read().cluster.level() >= level {
        return Ok(());
    }
    replica.catch_up().await?;
    let mut writer = replica.writer(Subject::Intent, actor.clone());
    replica.reach(writer.prepare().await?).await;
    let head = {
        let view = replica.read();
        (view.cluster.level() < level).then(|| view.head(Subject::Intent))
    };
    if let Some(head) = head
        && let Commit::Landed { .. } = append(&mut writer, head, level, actor).await?
    {
        tracing::info!("every control service reads format level {level}, so the log was raised to it");
    }
    Ok(())
}

async fn append(writer: &mut Writer, head: Index, level: FormatLevel, actor: Actor) -> Result<Commit, LogError> {
    let events = vec![Event::FormatRaised { level }];
    let proposal = Proposal { subject: Subject::Intent, actor, sender: None, cause: None, events };
    writer.commit(head, proposal.into(), COMMIT_TIMEOUT).await.map_err(|error| error.cause().clone())
}

/// The level that every process could read in the last polls, and how many polls in a row gave that level.
#[derive(Debug, Default)]
struct Agreement {
    level: FormatLevel,
    polls: u32,
}

impl Agreement {
    /// Takes one poll's replies, and returns the level that is safe to write. A poll to which this process itself did
    /// not reply shows nothing, because the bus was not working.
    fn record_poll(&mut self, replies: &[Report], own_process: &str) -> Option<FormatLevel> {
        let has_own_reply = replies.iter().any(|reply| reply.process == own_process);
        *self = match replies.iter().map(|reply| reply.format_level).min().filter(|_| has_own_reply) {
            Some(level) if level == self.level => Self { level, polls: self.polls.saturating_add(1) },
            Some(level) => Self { level, polls: 1 },
            None => Self::default(),
        };
        (self.polls >= POLLS).then_some(self.level)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A reply from the first release, which has no format level.
    fn old(process: &str) -> Report {
        let reply = json!({"Process": process, "Name": "host", "Services": [], "Projections": [], "Chore": null});
        serde_json::from_value(reply).unwrap()
    }

    fn new(process: &str) -> Report {
        Report { format_level: FormatLevel::TWO, ..old(process) }
    }

    #[test]
    fn an_older_process_holds_the_level_down_until_it_has_missed_several_polls() {
        let mut agreement = Agreement::default();
        let mut poll =
            |replies: &[Report], times| (0..times).map(|_| agreement.record_poll(replies, "own")).max().unwrap();
        assert_eq!(poll(&[new("own"), old("other")], 2 * POLLS), Some(FormatLevel::ONE));
        assert_eq!(poll(&[new("own")], POLLS - 1), None);
        assert_eq!(poll(&[new("other")], 2 * POLLS), None);
        assert_eq!(poll(&[new("own"), new("other")], POLLS - 1), None);
        assert_eq!(poll(&[new("own")], 1), Some(FormatLevel::TWO));
    }
}
