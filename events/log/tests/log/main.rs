//! Holds every log to one contract, and the real ones to it through faults.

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
