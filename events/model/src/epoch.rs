//! How the epochs of one log are related.
//!
//! An epoch is a UUID. Its low 64 bits identify the log, and stay the same through every restore and recovery. The next
//! 12 bits are a generation counter, which starts at a random value and wraps around. So two epochs alone tell a
//! process whether it has found a later generation of its own log, or another cluster's log.

use crate::{Entropy, Epoch};

const GENERATION_SHIFT: u32 = 64;
const GENERATIONS: u128 = 1 << 12;

impl Epoch {
    /// An epoch that [follows](Self::follows) this one.
    #[must_use]
    pub fn successor(self, entropy: &mut Entropy) -> Self {
        let random = Self::random(entropy).as_u128() & !((GENERATIONS << GENERATION_SHIFT) - 1);
        Self::from_u128(
            random | ((self.generation() + 1) % GENERATIONS) << GENERATION_SHIFT | u128::from(self.log_id()),
        )
    }

    /// Whether both epochs belong to the same log.
    pub fn is_related(self, other: Self) -> bool {
        self.log_id() == other.log_id()
    }

    /// Whether this is a later generation of the same log. Because the counter wraps, "later" means less than half of
    /// its range ahead.
    pub fn follows(self, earlier: Self) -> bool {
        self.is_related(earlier)
            && (1..GENERATIONS / 2).contains(&((self.generation() + GENERATIONS - earlier.generation()) % GENERATIONS))
    }

    /// Whether a process whose state is from the epoch `remembered` may use a log with this epoch: it is the same
    /// epoch, or a later generation of the same log.
    pub fn continues(self, remembered: Self) -> bool {
        self == remembered || self.follows(remembered)
    }

    fn log_id(self) -> u64 {
        self.as_u128() as u64
    }

    fn generation(self) -> u128 {
        (self.as_u128() >> GENERATION_SHIFT) % GENERATIONS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_later_generations_of_the_same_log_follow_an_epoch() {
        let entropy = &mut Entropy::from_seed(1);
        // The generation counter of the second epoch is about to wrap around.
        for first in [Epoch::random(entropy), Epoch::from_u128(u128::MAX)] {
            let (second, other_successor) = (first.successor(entropy), first.successor(entropy));
            assert!(second.follows(first) && second.successor(entropy).follows(first));
            assert!(!first.follows(first) && !first.follows(second));
            assert!(
                other_successor != second && other_successor.is_related(second) && !other_successor.continues(second)
            );
            assert!(!Epoch::random(entropy).is_related(first));
        }
    }
}
