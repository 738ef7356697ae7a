//! Decides when the acts for the audit trail are appended, and under which key they are counted.
//!
//! The [`Backlog`] holds what is not in the log yet, and is all that has to survive a crash. The [`Tally`] keeps it,
//! and adds the window and the budgets that stop a client from filling the log.

mod backlog;
mod tally;
#[cfg(test)]
mod tests;

pub use self::backlog::{Attempt, Backlog, Change, Key, Who};
pub use self::tally::{Tally, Ticket, WINDOW};
