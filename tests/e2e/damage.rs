//! Damage to the files of NATS servers.
