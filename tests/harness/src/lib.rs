//! Starts real servers for tests, and waits for conditions.
