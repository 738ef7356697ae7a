//! The system's user database, through the C library, so that directory services count too.

use std::ffi::{CStr, CString, c_char};
use std::io;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::Failure;

const ENTRY_BYTES: usize = 64 * 1024;
/// Linux's own limit.
const MAX_GROUPS: usize = 65536;

/// The user that a task runs as.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: String,
}

impl User {
    /// Finds a user by number, or else by name.
    pub fn lookup(user: &str) -> Result<Self, Failure> {
        let unknown = || Failure::new(format_args!("this node has no user {user:?}"));
        let name = CString::new(user).map_err(|_| unknown())?;
        let mut entry = MaybeUninit::<libc::passwd>::uninit();
        let mut strings = Vec::<c_char>::with_capacity(ENTRY_BYTES);
        let mut found = null_mut();
        // SAFETY: every pointer is valid for writing, and `strings` has the stated capacity.
        let code = unsafe {
            match user.parse() {
                Ok(uid) => libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), ENTRY_BYTES, &mut found),
                Err(_) => {
                    libc::getpwnam_r(name.as_ptr(), entry.as_mut_ptr(), strings.as_mut_ptr(), ENTRY_BYTES, &mut found)
                }
            }
        };
        if code != 0 {
            return Err(Failure::io(format_args!("look up user {user:?}"), &io::Error::from_raw_os_error(code)));
        }
        // SAFETY: `found` is null, or points to `entry`, now filled in.
        let entry = unsafe { found.as_ref() }.ok_or_else(unknown)?;
        // SAFETY: the entry's strings are terminated, and lie in `strings`, which outlives them.
        let (name, home) = unsafe { (CStr::from_ptr(entry.pw_name), CStr::from_ptr(entry.pw_dir)) };
        let groups = groups(name, entry.pw_gid);
        Ok(Self { uid: entry.pw_uid, gid: entry.pw_gid, groups, home: home.to_string_lossy().into_owned() })
    }
}

fn groups(name: &CStr, primary: u32) -> Vec<u32> {
    let mut groups = vec![0; MAX_GROUPS];
    let mut count = MAX_GROUPS as i32;
    // SAFETY: `groups` has space for `count` ids.
    let listed = unsafe { libc::getgrouplist(name.as_ptr(), primary, groups.as_mut_ptr(), &mut count) };
    usize::try_from(listed).and(usize::try_from(count)).map_or(vec![primary], |count| groups[..count].to_vec())
}
