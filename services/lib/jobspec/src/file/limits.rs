//! The limits that make it safe to read an untrusted file. `docs/jobs/job-language.md` states them for users.

use std::cell::Cell;
use std::time::Instant;

use orch_model::job::pattern::{LIGHT_SEARCH_STEPS, MAX_SEARCH_STEPS};

use super::value::Value;

/// The largest job file, variable file, or file that a function reads.
pub const MAX_FILE_BYTES: usize = 4 << 20;
/// How deeply blocks, brackets, strings and computed values may nest.
pub(super) const MAX_DEPTH: usize = 48;
/// The most names, values, operators and heredoc lines in one file. Each takes a few hundred bytes once it is parsed.
pub(super) const MAX_TOKENS: usize = 250_000;
/// The longest unquoted name or number.
pub(super) const MAX_WORD_BYTES: usize = 1024;
/// The most items in one `{ ... }` expression. Parsing one is quadratic, because hcl-edit compares each key with all
/// earlier ones.
pub(super) const MAX_OBJECT_ITEMS: usize = 2048;
/// The most errors, and the most warnings, that are reported for one file.
pub(super) const MAX_DIAGNOSTICS: usize = 20;
/// Enough stack for `MAX_DEPTH` in an unoptimised build. Pages that are not touched cost no memory.
pub(super) const STACK_BYTES: usize = 64 << 20;

/// The budget for reading one file. A unit of work is about one byte produced.
const MAX_WORK: usize = 128 << 20;
/// The lower limits on size and work for [`read_if_light`](super::read_if_light), which must finish in milliseconds.
pub(super) const LIGHT_FILE_BYTES: usize = 64 << 10;
const LIGHT_WORK: usize = 2 << 20;
/// The time that counts as one unit of work, for an operation whose cost cannot be predicted.
const NANOS_PER_WORK: u128 = 64;
/// The work of producing any one value, apart from its text.
pub(super) const VALUE_WORK: usize = 64;
/// The work of a block, whose JSON holds every field, set or not.
pub(super) const BLOCK_WORK: usize = 4096;

/// The work that is left for reading one file.
///
/// It limits both time and memory, because everything that is produced is charged to it. An operation whose output can
/// be much larger than its input must charge the budget before it runs.
#[derive(Debug)]
pub(super) struct Budget {
    left: Cell<usize>,
    /// The limit on one search with a regular expression.
    pub search_steps: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { left: Cell::new(MAX_WORK), search_steps: MAX_SEARCH_STEPS }
    }
}

impl Budget {
    /// A small budget, which takes only milliseconds to use up.
    pub fn light() -> Self {
        Self { left: Cell::new(LIGHT_WORK), search_steps: LIGHT_SEARCH_STEPS }
    }

    /// Charges the time that has passed since `since`, and resets `since` to now.
    pub fn spend_time(&self, since: &mut Instant) -> Result<(), String> {
        let nanos = std::mem::replace(since, Instant::now()).elapsed().as_nanos();
        self.spend(usize::try_from(nanos / NANOS_PER_WORK).unwrap_or(usize::MAX))
    }

    /// Uses up the budget and returns `reason` as the error, so that HCL's `try` function cannot hide the failure.
    pub fn exhaust(&self, reason: impl ToString) -> String {
        self.left.set(0);
        reason.to_string()
    }

    /// Charges `work` units. After one failure every later call fails too, so HCL's `try` function cannot hide it.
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

    /// Charges for a value that was produced, and refuses one that nests too deeply.
    pub fn spend_on_value(&self, value: &Value) -> Result<(), String> {
        self.spend(copy_work(value, 0).ok_or_else(too_deep)?)
    }
}

pub(super) fn too_many_tokens() -> String {
    format!("the file has more than {MAX_TOKENS} names, values and other parts; split the job")
}

pub(super) fn too_deep() -> String {
    format!("this nests more than {MAX_DEPTH} levels deep")
}

/// The work of copying a value that is nested `depth` levels deep, or `None` if it exceeds the depth limit.
pub(super) fn copy_work(value: &Value, depth: usize) -> Option<usize> {
    if depth > MAX_DEPTH {
        return None;
    }
    let inner = match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        Value::String(text) => text.len(),
        Value::List(items) | Value::Set(items) => {
            items.iter().map(|item| copy_work(item, depth + 1)).sum::<Option<_>>()?
        }
        Value::Map(items) => {
            // A map allocates space for several entries at once.
            let entries = items.iter().map(|(key, item)| Some(key.len() + copy_work(item, depth + 1)?));
            4 * VALUE_WORK + entries.sum::<Option<usize>>()?
        }
    };
    Some(VALUE_WORK + inner)
}
