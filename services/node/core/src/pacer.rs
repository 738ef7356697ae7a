//! Decides when the node may append its next report.
//!
//! Reports share one queue with plans and with users' writes, and a single NATS server fsyncs each record separately.
//! Thousands of busy nodes would keep that queue so long that nobody could stop the job that keeps them busy. So a node
//! whose report had to wait behind many others pauses before the next. All that changes meanwhile goes into one record.

use std::time::Duration;

use orch_model::{Entropy, Index};

use crate::time::jittered;

/// The backoff after a failed append doubles from `FIRST_BACKOFF` up to `LONGEST_BACKOFF`.
const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

/// An append that takes no longer than this causes no pause.
const TOLERATED_LATENCY: Duration = Duration::from_millis(500);
/// The pause is this many times the latency in excess of [`TOLERATED_LATENCY`]. Nodes then spend most of their time
/// paused, so only a few of them are in the log's queue at once.
const PAUSE_FACTOR: u32 = 30;
/// The pause is at most this long for each record that others appended while the report waited. So a wait that is due
/// to an outage, during which nothing is appended, causes no pause.
const PAUSE_PER_RECORD: Duration = Duration::from_millis(5);
/// This is half of the time that gc gives a node to acknowledge an order, so a pause never makes the node look
/// unresponsive.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// All times here are on the monotonic clock.
#[derive(Debug, Clone, Default)]
pub(crate) struct ReportPacer {
    now: Duration,
    /// When the last report was sent.
    sent: Duration,
    /// The latest log index that the node knows of.
    seen: Index,
    /// What `seen` was when the last report was sent.
    seen_when_sent: Index,
    backoff: Duration,
    /// The longest that a pause may be. It doubles with each slow report and halves with each quick one. So only
    /// lasting contention causes a long pause, and a brief stall causes a pause no longer than itself.
    ceiling: Duration,
    paused_until: Option<Duration>,
}

impl ReportPacer {
    pub fn paused_until(&self) -> Option<Duration> {
        self.paused_until
    }

    pub fn tick(&mut self, now: Duration) {
        self.now = now;
        self.paused_until.take_if(|due| *due <= now);
    }

    pub fn saw(&mut self, index: Index) {
        self.seen = self.seen.max(index);
    }

    /// Notes that a report has gone out. Call [`Self::tick`] first.
    pub fn sent(&mut self) {
        (self.sent, self.seen_when_sent) = (self.now, self.seen);
    }

    pub fn appended(&mut self, index: Index, now: Duration, entropy: &mut Entropy) {
        let wait = now.saturating_sub(self.sent).saturating_sub(TOLERATED_LATENCY);
        // A node that knew no index when it sent the report cannot tell how many records were appended in between.
        let known = Some(self.seen_when_sent).filter(|&known| known != Index::ZERO);
        let records_in_between = known.map_or(0, |known| index.0.saturating_sub(known.next().0));
        let contention = PAUSE_PER_RECORD.saturating_mul(records_in_between.try_into().unwrap_or(u32::MAX));
        let wanted = wait.saturating_mul(PAUSE_FACTOR).min(contention);
        self.ceiling =
            if wanted.is_zero() { self.ceiling / 2 } else { (self.ceiling * 2).max(wait).min(LONGEST_PAUSE) };
        self.pause(wanted.min(self.ceiling), now, entropy);
        self.backoff = Duration::ZERO;
        self.saw(index);
    }

    pub fn failed(&mut self, now: Duration, entropy: &mut Entropy) {
        self.backoff = (self.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        self.pause(self.backoff, now, entropy);
    }

    fn pause(&mut self, at_most: Duration, now: Duration, entropy: &mut Entropy) {
        self.paused_until = (!at_most.is_zero()).then(|| now.saturating_add(jittered(at_most, entropy)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FSYNC_TIME: Duration = Duration::from_micros(2_500);

    fn pause_after(wait: Duration, other_records: u64) -> Duration {
        let mut pacer = ReportPacer::default();
        pacer.saw(Index(100));
        pacer.sent();
        pacer.appended(Index(101 + other_records), wait, &mut Entropy::from_seed(1));
        pacer.paused_until().map_or(Duration::ZERO, |until| until - wait)
    }

    #[test]
    fn neither_a_busy_but_fast_log_nor_an_outage_causes_a_pause() {
        assert_eq!(pause_after(TOLERATED_LATENCY, 1_000_000), Duration::ZERO);
        assert_eq!(pause_after(Duration::from_secs(9), 0), Duration::ZERO);
        assert!(pause_after(Duration::from_secs(9), 10) <= Duration::from_millis(50));
    }

    #[test]
    fn one_stall_of_a_busy_log_causes_a_pause_no_longer_than_itself() {
        for wait in [TOLERATED_LATENCY * 2, Duration::from_secs(9), Duration::from_secs(900)] {
            let pause = pause_after(wait, 1_000_000);
            assert!(!pause.is_zero() && pause <= wait.min(LONGEST_PAUSE), "{pause:?} after {wait:?}");
        }
    }

    /// The simulated log fsyncs every waiting record, one at a time, and only then replies to all of them.
    #[test]
    fn nodes_that_always_have_a_report_keep_a_slow_log_busy_and_its_queue_short() {
        let (mut nodes, mut entropy) = (vec![ReportPacer::default(); 5_000], Entropy::from_seed(1));
        nodes.iter_mut().for_each(|node| node.saw(Index(1)));
        let (mut now, mut last, mut longest_queue) = (Duration::ZERO, Index(1), Duration::ZERO);
        let (warm_up, end) = (Duration::from_secs(60), Duration::from_secs(240));
        while now < end {
            let mut queue: Vec<&mut ReportPacer> =
                nodes.iter_mut().filter(|node| node.paused_until.unwrap_or(node.now) <= now).collect();
            queue.sort_by_key(|node| node.paused_until);
            let batch_time = FSYNC_TIME * queue.len() as u32;
            now += batch_time.max(TOLERATED_LATENCY / 10);
            for node in queue {
                node.tick(node.paused_until.unwrap_or(node.now));
                node.sent();
                last = last.next();
                node.appended(last, now, &mut entropy);
                node.tick(now);
            }
            if now > warm_up {
                longest_queue = longest_queue.max(batch_time);
            }
        }
        assert!(longest_queue < Duration::from_secs(2), "{longest_queue:?}");
        assert!(FSYNC_TIME * last.0 as u32 > end * 3 / 4, "only {last} records were stored");
    }
}
