//! The small process that owns one task, its output and its exit code.
