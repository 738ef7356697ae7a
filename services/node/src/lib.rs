//! The agent that runs a node's allocs.
