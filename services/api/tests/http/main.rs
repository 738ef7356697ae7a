//! Tests of the routes, over real HTTP on loopback. The tests write the scheduler's and the nodes' records themselves.
#![expect(clippy::unwrap_used, reason = "a helper that fails has failed its test")]

mod acl;
mod audit;
mod consul;
mod diff;
mod dns;
mod faults;
mod fixture;
mod history;
mod input;
mod keyring;
mod overload;
mod reads;
mod scopes;
mod secrets;
mod services;
mod streams;
mod tags;
mod variables;
mod writes;
