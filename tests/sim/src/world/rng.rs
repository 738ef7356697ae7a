//! The simulator's randomness, all of which comes from the run's seed.

use std::sync::Arc;
use std::time::Duration;

use orch_model::Entropy;
use parking_lot::Mutex;

/// A random number generator. Clones share one sequence.
#[derive(Clone)]
pub struct Rng(Arc<Mutex<Entropy>>);

impl Rng {
    pub fn new(entropy: Entropy) -> Self {
        Self(Arc::new(Mutex::new(entropy)))
    }

    pub fn entropy(&self) -> Entropy {
        self.0.lock().fork()
    }

    pub fn below(&self, bound: usize) -> usize {
        self.0.lock().below(bound as u64) as usize
    }

    pub fn one_in(&self, cases: usize) -> bool {
        self.below(cases) == 0
    }

    /// A random duration from one millisecond up to `most` milliseconds.
    pub fn millis(&self, most: usize) -> Duration {
        Duration::from_millis(1 + self.below(most) as u64)
    }

    /// A random item, or `None` if there is none.
    pub fn pick<T>(&self, among: impl IntoIterator<Item = T>) -> Option<T> {
        let mut among: Vec<T> = among.into_iter().collect();
        (!among.is_empty()).then(|| among.swap_remove(self.below(among.len())))
    }

    /// A random item of a slice that is not empty.
    pub fn of<T: Copy>(&self, among: &[T]) -> T {
        among[self.below(among.len())]
    }
}
