//! End-to-end tests, the simulator and the benchmark.

pub mod cluster;
