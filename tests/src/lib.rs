//! Clusters of real processes, for the end-to-end tests and the benchmark.

pub mod cluster;
pub mod neighbours;
pub mod usage;
