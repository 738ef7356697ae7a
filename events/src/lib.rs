//! orch's vocabulary of events, and the log that holds them.
