//! End-to-end tests, the simulator and the benchmark.
