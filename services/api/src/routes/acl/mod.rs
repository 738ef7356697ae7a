//! The routes for ACL tokens and policies.

pub mod policies;
pub mod tokens;

use crate::access::Caller;
use crate::error::{Error, Result};

fn require_acl_enabled(caller: &Caller) -> Result<()> {
    if caller.is_enforced() { Ok(()) } else { Err(Error::AclDisabled) }
}

fn check_policy_name(name: &str) -> Result<()> {
    if (1..=128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Ok(());
    }
    Err(Error::Invalid { name: "a policy's name", expected: "1 to 128 letters, digits and dashes" })
}
