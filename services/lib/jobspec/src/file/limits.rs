//! The bounds that make it safe to read a stranger's file. `docs/jobs/job-language.md` states them for users.

use std::cell::Cell;
use std::time::Instant;

use orch_model::job::pattern::{LIGHT_SEARCH_STEPS, MAX_SEARCH_STEPS};

use super::value::Value;

/// The largest job file, variable file, or file that a function reads.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// How deeply blocks, brackets, strings and computed values may nest.
pub(super) const MAX_DEPTH: usize = 48;
/// Names, values, operators and heredoc lines in one file. Each takes a few hundred bytes once it is parsed.
pub(super) const MAX_TOKENS: usize = 250_000;
/// The longest unquoted name or number.
pub(super) const MAX_WORD_BYTES: usize = 1024;
/// Items in one `{ ... }` expression. hcl-edit compares each key with all earlier ones.
pub(super) const MAX_OBJECT_ITEMS: usize = 2048;
/// Errors, and warnings, reported for one file.
pub(super) const MAX_FINDINGS: usize = 20;
/// Ample for `MAX_DEPTH` in a build without optimisation. Pages that are not touched cost nothing.
pub(super) const STACK_BYTES: usize = 64 << 20;

/// The work of one reading, in units of about one byte produced.
const MAX_WORK: usize = 128 << 20;
/// The text and the work of a reading that takes only a moment.
pub(super) const LIGHT_FILE_BYTES: usize = 64 << 10;
const LIGHT_WORK: usize = 2 << 20;
/// The time that counts as one unit, where the work cannot be told beforehand.
const NANOS_PER_WORK: u128 = 64;
/// The work of producing any one value, apart from its text.
pub(super) const VALUE_WORK: usize = 64;
/// The work of a block, whose JSON holds every field, set or not.
pub(super) const BLOCK_WORK: usize = 4096;

/// The work that is left. It bounds time and memory together, since whatever is produced is paid for. Anything that
/// can produce far more than it takes in must pay first.
#[derive(Debug)]
pub(super) struct Budget {
    left: Cell<usize>,
    /// What one search with a regular expression may take.
    pub search_steps: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { left: Cell::new(MAX_WORK), search_steps: MAX_SEARCH_STEPS }
    }
}

impl Budget {
    pub fn light() -> Self {
        Self { left: Cell::new(LIGHT_WORK), search_steps: LIGHT_SEARCH_STEPS }
    }

    /// Pays for the time that has passed, and starts it again.
    pub fn spend_time(&self, since: &mut Instant) -> Result<(), String> {
        let nanos = std::mem::replace(since, Instant::now()).elapsed().as_nanos();
        self.spend(usize::try_from(nanos / NANOS_PER_WORK).unwrap_or(usize::MAX))
    }

    /// Spends all that is left, so that `try` cannot hide the failure that this stands for.
    pub fn exhaust(&self, reason: impl ToString) -> String {
        self.left.set(0);
        reason.to_string()
    }

    /// After one failure every later call fails too, so `try` cannot hide it.
    pub fn spend(&self, work: usize) -> Result<(), String> {
        self.left.set(self.left.get().saturating_sub(work));
        if self.is_spent() {
            return Err(format!(
                "the file computes more than {} MiB of values; use smaller loops and ranges, or split the job",
                MAX_WORK >> 20
            ));
        }
        Ok(())
    }

    pub fn is_spent(&self) -> bool {
        self.left.get() == 0
    }

    /// Pays for a value that was produced, and refuses one that nests too deeply.
    pub fn spend_on(&self, value: &Value) -> Result<(), String> {
        self.spend(weight(value, 0).ok_or_else(too_deep)?)
    }
}

pub(super) fn too_many_tokens() -> String {
    format!("the file has more than {MAX_TOKENS} names, values and other parts; split the job")
}

pub(super) fn too_deep() -> String {
    format!("this nests more than {MAX_DEPTH} levels deep")
}

/// The work of copying a value that sits `depth` levels down, or `None` if it reaches below the limit.
pub(super) fn weight(value: &Value, depth: usize) -> Option<usize> {
    if depth > MAX_DEPTH {
        return None;
    }
    let inner = match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        Value::String(text) => text.len(),
        Value::List(items) | Value::Set(items) => {
            items.iter().map(|item| weight(item, depth + 1)).sum::<Option<_>>()?
        }
        Value::Map(items) => {
            // A map allocates room for several entries at once.
            let entries = items.iter().map(|(key, item)| Some(key.len() + weight(item, depth + 1)?));
            4 * VALUE_WORK + entries.sum::<Option<usize>>()?
        }
    };
    Some(VALUE_WORK + inner)
}
