//! When the node may append its next report.
//!
//! Reports share one queue with plans and with users' writes, and a single NATS server syncs each of them by itself.
//! Thousands of busy nodes would keep that queue so long that nobody could stop the job that keeps them busy. So a node
//! whose report had to wait behind many others rests before the next. What it owes meanwhile goes into one record.

use std::time::Duration;

use orch_model::{Entropy, Index};

use super::jittered;

/// The pause after a failed append doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// An append that takes no longer than this calls for no rest.
const TOLERATED: Duration = Duration::from_millis(500);
/// The rest is this many times the wait beyond that. So of the nodes with something to say, few are in the queue.
const REST_PER_WAIT: u32 = 30;
/// It is also no longer than a slow disk takes over the records that came before. That tells a crowd from an outage,
/// in which nobody's records are stored.
const REST_PER_RECORD: Duration = Duration::from_millis(5);
/// Half of what gc gives a node to acknowledge an order.
const LONGEST_REST: Duration = Duration::from_secs(30);

/// All of its times are on the steady clock.
#[derive(Debug, Clone, Default)]
pub(super) struct Pace {
    now: Duration,
    sent: Duration,
    /// The latest index that the node knows of, and what that was when it sent its last report.
    seen: Index,
    seen_when_sent: Index,
    pause: Duration,
    /// The most that a rest may be. It doubles with each slow report and halves with each quick one, so that a long
    /// rest takes a lasting crowd, and a passing stall costs no more than it took.
    ceiling: Duration,
    resting_until: Option<Duration>,
}

impl Pace {
    pub fn resting_until(&self) -> Option<Duration> {
        self.resting_until
    }

    pub fn tick(&mut self, now: Duration) {
        self.now = now;
        self.resting_until.take_if(|due| *due <= now);
    }

    pub fn saw(&mut self, index: Index) {
        self.seen = self.seen.max(index);
    }

    /// A report has gone out, just after the last tick.
    pub fn sent(&mut self) {
        (self.sent, self.seen_when_sent) = (self.now, self.seen);
    }

    pub fn landed(&mut self, index: Index, now: Duration, entropy: &mut Entropy) {
        let wait = now.saturating_sub(self.sent).saturating_sub(TOLERATED);
        // A node that knew of no record cannot tell how many are new.
        let known = Some(self.seen_when_sent).filter(|&known| known != Index::ZERO);
        let before = known.map_or(0, |known| index.0.saturating_sub(known.next().0));
        let crowd = REST_PER_RECORD.saturating_mul(before.try_into().unwrap_or(u32::MAX));
        let called_for = wait.saturating_mul(REST_PER_WAIT).min(crowd);
        self.ceiling =
            if called_for.is_zero() { self.ceiling / 2 } else { (self.ceiling * 2).max(wait).min(LONGEST_REST) };
        self.rest(called_for.min(self.ceiling), now, entropy);
        self.pause = Duration::ZERO;
        self.saw(index);
    }

    pub fn failed(&mut self, now: Duration, entropy: &mut Entropy) {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.rest(self.pause, now, entropy);
    }

    fn rest(&mut self, at_most: Duration, now: Duration, entropy: &mut Entropy) {
        self.resting_until = (!at_most.is_zero()).then(|| now.saturating_add(jittered(at_most, entropy)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYNC: Duration = Duration::from_micros(2_500);

    fn rest_after(wait: Duration, others: u64) -> Duration {
        let mut pace = Pace::default();
        pace.saw(Index(100));
        pace.sent();
        pace.landed(Index(101 + others), wait, &mut Entropy::from_seed(1));
        pace.resting_until().map_or(Duration::ZERO, |until| until - wait)
    }

    #[test]
    fn neither_a_quick_crowd_nor_an_outage_calls_for_a_rest() {
        assert_eq!(rest_after(TOLERATED, 1_000_000), Duration::ZERO);
        assert_eq!(rest_after(Duration::from_secs(9), 0), Duration::ZERO);
        assert!(rest_after(Duration::from_secs(9), 10) <= Duration::from_millis(50));
    }

    #[test]
    fn one_stall_in_a_crowd_costs_no_more_than_it_took() {
        for wait in [TOLERATED * 2, Duration::from_secs(9), Duration::from_secs(900)] {
            let rest = rest_after(wait, 1_000_000);
            assert!(!rest.is_zero() && rest <= wait.min(LONGEST_REST), "{rest:?} after {wait:?}");
        }
    }

    /// The log stores all that is waiting, one record at a time, and only then answers.
    #[test]
    fn nodes_that_always_have_news_keep_a_slow_log_at_work_and_its_queue_short() {
        let (mut nodes, mut entropy) = (vec![Pace::default(); 5_000], Entropy::from_seed(1));
        nodes.iter_mut().for_each(|node| node.saw(Index(1)));
        let (mut now, mut last, mut longest_queue) = (Duration::ZERO, Index(1), Duration::ZERO);
        let (settled, end) = (Duration::from_secs(60), Duration::from_secs(240));
        while now < end {
            let mut queue: Vec<&mut Pace> =
                nodes.iter_mut().filter(|it| it.resting_until.unwrap_or(it.now) <= now).collect();
            queue.sort_by_key(|node| node.resting_until);
            let silence = SYNC * queue.len() as u32;
            now += silence.max(TOLERATED / 10);
            for node in queue {
                node.tick(node.resting_until.unwrap_or(node.now));
                node.sent();
                last = last.next();
                node.landed(last, now, &mut entropy);
                node.tick(now);
            }
            if now > settled {
                longest_queue = longest_queue.max(silence);
            }
        }
        assert!(longest_queue < Duration::from_secs(2), "{longest_queue:?}");
        assert!(SYNC * last.0 as u32 > end * 3 / 4, "only {last} records were stored");
    }
}
