//! A client that keeps submitting, updating and stopping jobs, and records the outcome of each write.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use orch_tests::cluster::Job;
use serde_json::json;

use super::compose::Client;
use crate::rounds::SetOnDrop;

/// The group count of each job that the load submits.
pub const COPIES: usize = 2;
/// The file in which each task records its start, so that even a brief second start is noticed.
pub const STARTS: &str = "/tmp/starts";
const JOBS: usize = 5;
const PACE: Duration = Duration::from_millis(400);

/// How long the load runs undisturbed before a fault, and again after it.
const QUIET_PERIOD: Duration = Duration::from_millis(1_500);

/// A seeded SplitMix64 generator.
pub struct Rng(pub u64);

impl Rng {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }
}

/// What the client knows about the fate of a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteOutcome {
    Saved,
    NotSaved,
    Unknown,
    /// The write was sent after a backup that has since been restored.
    Undone,
}

#[derive(Debug)]
pub struct Write {
    /// The type of the event that the write appends.
    pub event: &'static str,
    /// Text that only this version of the job contains.
    pub tag: String,
    pub outcome: WriteOutcome,
}

pub struct Load {
    client: Client,
    rng: Rng,
    /// For each job, the tag of its last write, if that write was an acknowledged submit.
    submitted_tags: [Option<String>; JOBS],
    pub writes: Vec<Write>,
}

pub fn job(id: &str, tag: &str) -> Job {
    Job::service(id, &format!("echo $NOMAD_ALLOC_ID >>{STARTS}; exec sleep 36000"))
        .set_in_tasks("Env", json!({"MARK": tag}))
        .set_in_tasks("KillSignal", "SIGTERM")
}

impl Load {
    pub fn new(client: Client, seed: u64) -> Self {
        Self { client, rng: Rng(seed), submitted_tags: Default::default(), writes: Vec::new() }
    }

    /// Writes while `work` runs, and for a little before and after.
    pub fn during(&mut self, work: impl FnOnce()) {
        self.during_noting_writes(work);
    }

    /// Like [`Self::during`], and also returns the range of `writes` that may have been in flight while `work` ran.
    pub fn during_noting_writes<T>(&mut self, work: impl FnOnce() -> T) -> (T, Range<usize>) {
        let done = AtomicBool::new(false);
        let answered = AtomicUsize::new(self.writes.len());
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    self.write();
                    answered.store(self.writes.len(), Ordering::SeqCst);
                    sleep(PACE);
                }
            });
            let _done = SetOnDrop(&done);
            sleep(QUIET_PERIOD);
            let first = answered.load(Ordering::SeqCst);
            let result = work();
            let during_backup = first..answered.load(Ordering::SeqCst) + 1;
            sleep(QUIET_PERIOD);
            (result, during_backup)
        })
    }

    /// Updates the outcomes after a restore. The writes in `during_backup` were in flight while the backup was taken, so
    /// they may or may not be in it. All later writes are undone.
    pub fn note_restore(&mut self, during_backup: Range<usize>) {
        for (position, write) in self.writes.iter_mut().enumerate().skip(during_backup.start) {
            if write.outcome != WriteOutcome::NotSaved {
                write.outcome =
                    if during_backup.contains(&position) { WriteOutcome::Unknown } else { WriteOutcome::Undone };
            }
        }
        self.submitted_tags = Default::default();
    }

    fn write(&mut self) {
        let number = self.rng.below(JOBS);
        let api = self.rng.below(2);
        let stops = self.rng.below(3) == 0;
        let id = format!("load{number}");
        let (event, tag, response) = match self.submitted_tags[number].take().filter(|_| stops) {
            Some(tag) => {
                let path = format!("job/{id}?purge={}", self.rng.below(2) == 0);
                ("JobDeregistered", tag, self.client.call(api, "DELETE", &path, ""))
            }
            None => {
                let tag = format!("<write {}>", self.writes.len());
                let body = json!({"Job": *job(&id, &tag).count(COPIES)}).to_string();
                ("JobRegistered", tag, self.client.call(api, "PUT", "jobs", &body))
            }
        };
        let outcome = match response {
            Some((200, _)) => WriteOutcome::Saved,
            Some((503, body)) if body.contains("was not saved") || body.contains("nothing was saved") => {
                WriteOutcome::NotSaved
            }
            Some((503, _)) | None => WriteOutcome::Unknown,
            Some((status, body)) => panic!("{event} of {id} got a {status}: {body}"),
        };
        self.submitted_tags[number] = (outcome == WriteOutcome::Saved && event == "JobRegistered").then(|| tag.clone());
        self.writes.push(Write { event, tag, outcome });
    }
}
