//! Running one workload on orch, and on Nomad beside it.

use std::env;

use crate::table::Figure;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum System {
    Orch,
    Nomad,
}

pub fn is_nomad_installed() -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|directory| directory.join("nomad").is_file())
}

/// One after the other, so that each has the machine to itself.
pub fn compare(with_nomad: bool, workload: impl Fn(System) -> Vec<Figure>) -> Vec<Figure> {
    let own = workload(System::Orch);
    if !with_nomad {
        return own;
    }
    own.into_iter().zip(workload(System::Nomad)).map(|(own, nomads)| own.beside(&nomads)).collect()
}
