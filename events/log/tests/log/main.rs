//! Tests every back end against the `Log` contract, and the durable back ends under faults and damage.

mod accounts;
mod archive;
mod bus;
mod contract;
mod damage;
mod embedded;
mod faults;
mod opening;
mod servers;
mod support;
mod unknown;
