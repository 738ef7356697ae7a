//! Appends that get no reply, with each outcome that they can have.

use orch_log::memory::MemoryCore;
use orch_log::{Appended, Commit, CommitError, Fence, LogError, Outage, Scope, Step};
use orch_model::draft::Batch;
use orch_model::record::Role;
use orch_model::{Cursor, Entropy, Epoch, Index, Subject, Timestamp};

use crate::support::plan;

const EPOCH: Epoch = Epoch::from_u128(1);
const TIMEOUT: LogError = LogError::Unanswered(Outage::Timeout);
const DISCONNECTED: LogError = LogError::Unavailable(Outage::Disconnected);

fn encoded_plan(tag: u64, expect: Index) -> Batch {
    plan(tag, 2).encode(EPOCH, expect, Timestamp::default(), &mut Entropy::from_seed(tag)).expect("a small draft")
}

/// Returns a log that holds the opening record of the plan subject, a fence that has begun a commit, and that commit's
/// batch.
fn in_flight() -> (MemoryCore, Fence, Batch) {
    let mut log = MemoryCore::new(EPOCH);
    let mut fence = Fence::new(Subject::Plan);
    let opening = fence.opening_record(Role::Scheduler.named("test"));
    log.append(&opening.encode(EPOCH, Index::ZERO, Timestamp::default(), &mut Entropy::from_seed(0)).expect("small"));
    fence.set_last_index(log.last_on(Subject::Plan));
    let batch = encoded_plan(1, fence.begin(Index::ZERO).expect("a prepared fence"));
    (log, fence, batch)
}

/// Tells the fence that its attempt timed out, sends the batch again, and returns the step that results.
fn resend(log: &mut MemoryCore, fence: &mut Fence, batch: &Batch) -> Step {
    assert_eq!(fence.on_append_result(batch, Err(TIMEOUT)), Step::Resend(TIMEOUT));
    match fence.on_append_result(batch, Ok(log.append(batch))) {
        Step::FindSuccessor => fence.on_successor(batch, log.successor(batch.subject(), batch.expect())),
        step => step,
    }
}

const LANDED: Step = Step::Done(Ok(Commit::Landed { first: Index(2), last: Index(4) }));

#[test]
fn a_lost_append_lands_when_it_is_sent_again() {
    let (mut log, mut fence, batch) = in_flight();
    assert_eq!(resend(&mut log, &mut fence, &batch), LANDED);
    assert_eq!(log.append(&batch), Appended::Conflict { last: Index(2) });
}

#[test]
fn an_append_that_landed_is_found_even_behind_a_later_record() {
    let (mut log, mut fence, batch) = in_flight();
    log.append(&batch);
    log.append(&encoded_plan(2, Index(2)));
    assert_eq!(resend(&mut log, &mut fence, &batch), LANDED);
    assert_eq!(fence.last_index(), Some(Index(2)));
}

#[test]
fn an_append_that_lost_a_race_is_refused() {
    let (mut log, mut fence, batch) = in_flight();
    log.append(&encoded_plan(2, batch.expect()));
    assert_eq!(resend(&mut log, &mut fence, &batch), Step::Done(Ok(Commit::Refused)));
    assert_eq!((fence.last_index(), fence.begin(Index::ZERO)), (None, None));
}

#[test]
fn the_outcome_of_a_purged_append_stays_unknown() {
    let (mut log, mut fence, batch) = in_flight();
    log.append(&batch);
    log.purge(log.read(Cursor::default(), Scope::All).unwrap().unwrap().cursor).unwrap();
    assert!(matches!(resend(&mut log, &mut fence, &batch), Step::Done(Err(CommitError::MaybeSaved(_)))));
}

#[test]
fn a_deposed_servers_refusal_settles_nothing() {
    let (log, mut fence, batch) = in_flight();
    fence.on_append_result(&batch, Err(TIMEOUT));
    assert_eq!(fence.on_append_result(&batch, Ok(Appended::Conflict { last: Index(2) })), Step::FindSuccessor);
    assert!(matches!(fence.on_successor(&batch, log.successor(Subject::Plan, batch.expect())), Step::Resend(_)));
}

#[test]
fn one_unanswered_attempt_leaves_the_whole_commit_in_doubt() {
    let (_, mut fence, batch) = in_flight();
    fence.on_append_result(&batch, Err(DISCONNECTED));
    assert_eq!(fence.give_up(DISCONNECTED), CommitError::NotSaved(DISCONNECTED));
    fence.on_append_result(&batch, Err(TIMEOUT));
    fence.on_append_result(&batch, Err(DISCONNECTED));
    assert_eq!(fence.give_up(DISCONNECTED), CommitError::MaybeSaved(DISCONNECTED));
}
