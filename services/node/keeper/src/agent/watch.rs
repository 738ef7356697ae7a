//! Learning of starts, exits and dead keepers as they happen, through one inotify descriptor for all attempts.
//!
//! A keeper writes to its record when the task starts and ends, and the kernel closes the record when the keeper dies.

use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::reaper::ReaperHandle;
use crate::error::Context;
use crate::{Failure, name};

/// The inotify watch on the records. Dropping it ends its thread.
pub struct Watch {
    inotify: Arc<OwnedFd>,
    watch: i32,
}

impl Watch {
    pub fn start(records: &Path, reaper: ReaperHandle) -> Result<Self, Failure> {
        let inotify = inotify::init(CreateFlags::CLOEXEC);
        let inotify = Arc::new(inotify.or_could_not("use inotify (see fs.inotify.max_user_instances)")?);
        let watch = inotify::add_watch(&*inotify, records, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE)
            .or_could_not("watch the task records (see fs.inotify.max_user_watches)")?;
        let events = Arc::clone(&inotify);
        let thread =
            std::thread::Builder::new().name("keeper-watch".into()).spawn(move || forward_events(&events, &reaper));
        thread.or_could_not("start a thread")?;
        Ok(Self { inotify, watch })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = inotify::remove_watch(&*self.inotify, self.watch);
    }
}

fn forward_events(inotify: &OwnedFd, reaper: &ReaperHandle) {
    let mut buffer = [MaybeUninit::uninit(); 8192];
    let mut events = inotify::Reader::new(inotify, &mut buffer);
    loop {
        match events.next() {
            Ok(event) if event.events().contains(ReadFlags::IGNORED) => return,
            Ok(event) => {
                if let Some(id) = event.file_name().and_then(|file| name::parse_file(file.to_str().ok()?)) {
                    reaper.send(move |reaper| reaper.record_changed(&id));
                }
            }
            Err(Errno::INTR) => {}
            Err(_) => return,
        }
    }
}
