//! Runs one workload on both orch and Nomad, to compare them.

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

/// Runs the workload on one system after the other, so that each has the machine to itself.
pub fn compare(with_nomad: bool, workload: impl Fn(System) -> Vec<Figure>) -> Vec<Figure> {
    let orch = workload(System::Orch);
    if !with_nomad {
        return orch;
    }
    orch.into_iter().zip(workload(System::Nomad)).map(|(orch, nomad)| orch.with_nomad(&nomad)).collect()
}
