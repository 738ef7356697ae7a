//! How the epochs of one log are related.
//!
//! An epoch's last 64 bits name the log, and stay through every restore and recovery. The 12 bits before those count
//! the epochs, from wherever the first one's random bits put them. So a process can tell from two epochs alone whether
//! it has found its own log in a later life, or another cluster's.

use crate::{Entropy, Epoch};

const COUNT_SHIFT: u32 = 64;
const COUNTS: u128 = 1 << 12;

impl Epoch {
    /// An epoch that [follows](Self::follows) this one.
    #[must_use]
    pub fn successor(self, entropy: &mut Entropy) -> Self {
        let random = Self::random(entropy).as_u128() & !((COUNTS << COUNT_SHIFT) - 1);
        Self::from_u128(random | ((self.count() + 1) % COUNTS) << COUNT_SHIFT | u128::from(self.log()))
    }

    /// Whether both are lives of one log.
    pub fn is_related(self, other: Self) -> bool {
        self.log() == other.log()
    }

    /// Whether this is a later life of the same log.
    pub fn follows(self, earlier: Self) -> bool {
        self.is_related(earlier) && (1..COUNTS / 2).contains(&((self.count() + COUNTS - earlier.count()) % COUNTS))
    }

    /// Whether a process that has used `remembered` may go on with this one.
    pub fn continues(self, remembered: Self) -> bool {
        self == remembered || self.follows(remembered)
    }

    fn log(self) -> u64 {
        self.as_u128() as u64
    }

    fn count(self) -> u128 {
        (self.as_u128() >> COUNT_SHIFT) % COUNTS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_later_lives_of_the_same_log_follow_an_epoch() {
        let entropy = &mut Entropy::from_seed(1);
        // The second is about to run out of counts.
        for first in [Epoch::random(entropy), Epoch::from_u128(u128::MAX)] {
            let (second, twin) = (first.successor(entropy), first.successor(entropy));
            assert!(second.follows(first) && second.successor(entropy).follows(first));
            assert!(!first.follows(first) && !first.follows(second));
            assert!(twin != second && twin.is_related(second) && !twin.continues(second));
            assert!(!Epoch::random(entropy).is_related(first));
        }
    }
}
