//! End-to-end tests. They run the real programs on a real nats-server, and check the process table as well as the API.
//!
//! Run them with `cargo test -p orch --test e2e`. The fixture is [`orch_tests::cluster`].

#![cfg(test)]

mod access;
mod artifacts;
mod audit;
mod backup;
mod collecting;
mod console;
mod damage;
mod deployment;
mod discovery;
mod drivers;
mod durability;
mod fields;
mod file_server;
mod files;
mod full_disk;
mod grpc;
mod health;
mod history;
mod holes;
mod input;
mod isolation;
mod kept;
mod keyring;
mod live;
mod monitoring;
mod neighbours;
mod newer;
mod nomad;
mod operating;
mod orphans;
mod planning;
mod power;
mod recovery;
mod rewinds;
mod rollouts;
mod rounds;
mod schedules;
mod scopes;
mod secrets;
mod smoke;
mod stories;
mod tasks;
mod templates;
mod tour;
mod upgrade;
mod whatif;
mod zombies;
