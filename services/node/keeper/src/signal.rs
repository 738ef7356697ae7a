//! Signals, by the names that job files give them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// A signal for a task. Parse one from its name: `SIGHUP`, `hup`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub(crate) u8);

const NAMES: [(&str, i32); 32] = [
    ("ABRT", libc::SIGABRT),
    ("ALRM", libc::SIGALRM),
    ("BUS", libc::SIGBUS),
    ("CHLD", libc::SIGCHLD),
    ("CONT", libc::SIGCONT),
    ("FPE", libc::SIGFPE),
    ("HUP", libc::SIGHUP),
    ("ILL", libc::SIGILL),
    ("INT", libc::SIGINT),
    ("IO", libc::SIGIO),
    ("IOT", libc::SIGABRT),
    ("KILL", libc::SIGKILL),
    ("NULL", 0),
    ("PIPE", libc::SIGPIPE),
    ("PROF", libc::SIGPROF),
    ("PWR", libc::SIGPWR),
    ("QUIT", libc::SIGQUIT),
    ("SEGV", libc::SIGSEGV),
    ("STOP", libc::SIGSTOP),
    ("SYS", libc::SIGSYS),
    ("TERM", libc::SIGTERM),
    ("TRAP", libc::SIGTRAP),
    ("TSTP", libc::SIGTSTP),
    ("TTIN", libc::SIGTTIN),
    ("TTOU", libc::SIGTTOU),
    ("URG", libc::SIGURG),
    ("USR1", libc::SIGUSR1),
    ("USR2", libc::SIGUSR2),
    ("VTALRM", libc::SIGVTALRM),
    ("WINCH", libc::SIGWINCH),
    ("XCPU", libc::SIGXCPU),
    ("XFSZ", libc::SIGXFSZ),
];

impl Signal {
    pub const INT: Self = Self(libc::SIGINT as u8);
    pub const TERM: Self = Self(libc::SIGTERM as u8);
    pub const KILL: Self = Self(libc::SIGKILL as u8);
    /// For a container, this stands for the stop signal of its image, which is SIGTERM unless the image says otherwise.
    /// SIGPWR serves as the placeholder, and is translated before it reaches the container.
    pub const CONTAINER_STOP: Self = Self(libc::SIGPWR as u8);
    pub(crate) const CONT: Self = Self(libc::SIGCONT as u8);

    pub fn number(self) -> i32 {
        self.0.into()
    }

    /// `None` for the null signal, which is not delivered.
    pub(crate) fn deliverable(self) -> Option<rustix::process::Signal> {
        rustix::process::Signal::from_named_raw(self.number())
    }
}

impl FromStr for Signal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let upper = text.to_ascii_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let known = NAMES.iter().find(|(known, _)| *known == name);
        known
            .map(|&(_, number)| Self(number as u8))
            .ok_or_else(|| Error::Invalid(format!("{text:?} is not a signal; use a name such as SIGTERM or SIGHUP")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_any_case_and_numbers_are_refused() {
        assert_eq!("SIGTERM".parse::<Signal>().unwrap(), Signal::TERM);
        assert_eq!("int".parse::<Signal>().unwrap(), Signal::INT);
        assert!("9".parse::<Signal>().is_err());
    }
}
