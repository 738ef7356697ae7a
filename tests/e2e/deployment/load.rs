//! A client that keeps submitting, updating and stopping jobs, and notes what it was told.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use orch_tests::cluster::Job;
use serde_json::json;

use super::compose::Client;
use crate::rounds::SetOnDrop;

pub const COPIES: usize = 2;
/// Each task notes its start there, so that a second one shows even if it was brief.
pub const STARTS: &str = "/tmp/starts";
const JOBS: usize = 5;
const PACE: Duration = Duration::from_millis(400);

/// How long the load runs before a fault, and after it.
const CALM: Duration = Duration::from_millis(1_500);

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Told {
    Saved,
    NotSaved,
    Unknown,
    /// It was sent after a backup that has since been restored.
    Undone,
}

#[derive(Debug)]
pub struct Write {
    /// The type of the event that it makes.
    pub event: &'static str,
    /// What only this revision of its job holds.
    pub mark: String,
    pub told: Told,
}

pub struct Load {
    client: Client,
    dice: Dice,
    /// For each job, the mark of its last write if that was an acknowledged submit.
    standing: [Option<String>; JOBS],
    pub writes: Vec<Write>,
}

pub fn job(id: &str, mark: &str) -> Job {
    Job::service(id, &format!("echo $NOMAD_ALLOC_ID >>{STARTS}; exec sleep 36000"))
        .set_in_tasks("Env", json!({"MARK": mark}))
        .set_in_tasks("KillSignal", "SIGTERM")
}

impl Load {
    pub fn new(client: Client, seed: u64) -> Self {
        Self { client, dice: Dice(seed), standing: Default::default(), writes: Vec::new() }
    }

    /// Writes while `work` runs, and for a little before and after.
    pub fn during(&mut self, work: impl FnOnce()) {
        self.during_noting_writes(work);
    }

    /// Also gives the positions in `writes` of those that may have been under way while `work` ran.
    pub fn during_noting_writes<T>(&mut self, work: impl FnOnce() -> T) -> (T, Range<usize>) {
        let (done, answered) = (AtomicBool::new(false), AtomicUsize::new(self.writes.len()));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    self.write();
                    answered.store(self.writes.len(), Ordering::SeqCst);
                    sleep(PACE);
                }
            });
            let _done = SetOnDrop(&done);
            sleep(CALM);
            let (first, result) = (answered.load(Ordering::SeqCst), work());
            let overlapping = first..answered.load(Ordering::SeqCst) + 1;
            sleep(CALM);
            (result, overlapping)
        })
    }

    /// Takes note of the restore of a backup, which was taken while the writes at `overlapping` were under way.
    pub fn undo(&mut self, overlapping: Range<usize>) {
        for (position, write) in self.writes.iter_mut().enumerate().skip(overlapping.start) {
            if write.told != Told::NotSaved {
                write.told = if overlapping.contains(&position) { Told::Unknown } else { Told::Undone };
            }
        }
        self.standing = Default::default();
    }

    fn write(&mut self) {
        let (number, api, stops) = (self.dice.below(JOBS), self.dice.below(2), self.dice.below(3) == 0);
        let id = format!("load{number}");
        let (event, mark, answer) = match self.standing[number].take().filter(|_| stops) {
            Some(mark) => {
                let path = format!("job/{id}?purge={}", self.dice.below(2) == 0);
                ("JobDeregistered", mark, self.client.call(api, "DELETE", &path, ""))
            }
            None => {
                let mark = format!("<write {}>", self.writes.len());
                let body = json!({"Job": *job(&id, &mark).count(COPIES)}).to_string();
                ("JobRegistered", mark, self.client.call(api, "PUT", "jobs", &body))
            }
        };
        let told = match answer {
            Some((200, _)) => Told::Saved,
            Some((503, why)) if why.contains("was not saved") || why.contains("nothing was saved") => Told::NotSaved,
            Some((503, _)) | None => Told::Unknown,
            Some((status, why)) => panic!("{event} of {id} got a {status}: {why}"),
        };
        self.standing[number] = (told == Told::Saved && event == "JobRegistered").then(|| mark.clone());
        self.writes.push(Write { event, mark, told });
    }
}
