//! Scripts: what users ask for and what goes wrong, one line at a time.
//!
//! A named scenario is a script that somebody wrote, and a seed is one that [`generate`] draws. So a new request or
//! fault is a verb in `requests`, `operations`, `launches`, `faults` or `setbacks`, and a row in `random`.

mod course;
mod faults;
mod hooks;
mod job;
mod launches;
mod line;
mod moves;
mod operations;
mod random;
mod requests;
mod setbacks;

use anyhow::{Context, Result};

pub use self::course::finish;
pub use self::line::Line;
pub use self::random::generate;
pub use self::setbacks::Backup;
use crate::simulation::Simulation;

type Verb = fn(&mut Simulation, &Line) -> Result<()>;

pub fn perform(sim: &mut Simulation, line: &Line) -> Result<()> {
    let find = |verbs: &[(&str, Verb)]| verbs.iter().find(|(name, _)| *name == line.verb).map(|&(_, verb)| verb);
    sim.has_faults |= find(faults::VERBS).or(find(setbacks::VERBS)).is_some();
    let verb = [requests::VERBS, operations::VERBS, launches::VERBS, faults::VERBS, setbacks::VERBS, course::VERBS]
        .into_iter()
        .find_map(find);
    verb.with_context(|| format!("there is no verb {}", line.verb))?(sim, line)
}
