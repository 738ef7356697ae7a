//! Scripts: users' requests and faults, one line at a time.
//!
//! A named scenario is a script in a file, and a seed stands for the script that [`generate`] makes of it. A line
//! starts with a *verb*, such as `run` or `crash`. A new kind of request or fault needs a verb in `requests`,
//! `operations`, `launches`, `rebalances`, `faults` or `rewinds`, and a row in one of the tables in `random`.

mod faults;
mod forecasts;
mod hooks;
mod job;
mod launches;
mod line;
mod moves;
mod operations;
mod progress;
mod random;
mod rebalances;
mod requests;
mod rewinds;

use anyhow::{Context, Result};

pub use self::line::Line;
pub use self::progress::finish;
pub use self::random::generate;
pub use self::rewinds::Backup;
use crate::simulation::Simulation;

type Verb = fn(&mut Simulation, &Line) -> Result<()>;

pub fn perform(sim: &mut Simulation, line: &Line) -> Result<()> {
    let find = |verbs: &[(&str, Verb)]| verbs.iter().find(|(name, _)| *name == line.verb).map(|&(_, verb)| verb);
    sim.has_faults |= find(faults::VERBS).or(find(rewinds::VERBS)).is_some();
    let verb = [
        requests::VERBS,
        operations::VERBS,
        launches::VERBS,
        faults::VERBS,
        rewinds::VERBS,
        progress::VERBS,
        forecasts::VERBS,
        rebalances::VERBS,
    ]
    .into_iter()
    .find_map(find);
    verb.with_context(|| format!("there is no verb {}", line.verb))?(sim, line)
}
