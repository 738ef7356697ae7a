//! Nomad's routes for tokens and policies.

pub mod policies;
pub mod tokens;

use crate::access::Caller;
use crate::error::{Error, Result};

fn in_use(caller: &Caller) -> Result<()> {
    if caller.is_enforced() { Ok(()) } else { Err(Error::AclDisabled) }
}

fn check_policy_name(name: &str) -> Result<()> {
    let is_valid = (1..=128).contains(&name.len()) && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
    is_valid
        .then_some(())
        .ok_or(Error::Invalid { name: "a policy's name", expected: "1 to 128 letters, digits and dashes" })
}
