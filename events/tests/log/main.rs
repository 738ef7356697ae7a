//! Holds every log to one contract, and the real ones to it through faults.

mod accounts;
mod archive;
mod bus;
mod contract;
mod embedded;
mod faults;
mod opening;
mod support;
mod unknown;
