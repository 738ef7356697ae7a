//! Lists the acknowledged writes that a damaged log has lost, by comparing it with a view that had folded them.

use orch_state::Cluster;
use orch_state::cluster::{Desire, Job};

use crate::{AccessCommand, Command};

/// One write that was acknowledged, and that the log no longer holds.
#[derive(Debug, Clone, PartialEq)]
pub struct LostWrite {
    /// A description for the operator.
    pub what: String,
    /// The command that repeats the write. Only job stops and token revocations are repeated automatically, because
    /// losing them would silently restart a job or make a token valid again.
    pub repeat: Option<Command>,
}

impl LostWrite {
    fn unrepeated(what: String) -> Self {
        Self { what, repeat: None }
    }
}

/// Compares `before`, which includes the lost records, with `after`, which is folded from the records that are left. A
/// write does not count as lost if a later write in `after` has superseded it.
pub fn lost_writes(before: &Cluster, after: &Cluster) -> Vec<LostWrite> {
    let mut lost: Vec<LostWrite> = after.jobs(..).filter_map(|job| lost_stop(before, job)).collect();
    lost.extend(before.jobs(..).filter(|job| !job.is_stopped()).filter_map(|job| lost_version(job, after)));

    let last_seen = before.changes().index;
    for variable in before.variables(None, "") {
        let key = &variable.metadata.key;
        let modified = variable.metadata.modified.index;
        if after.variable(key).is_none_or(|remaining| remaining.metadata.modified.index < modified) {
            lost.push(LostWrite::unrepeated(format!("the last change to the variable {key}")));
        }
    }
    for variable in after.variables(None, "") {
        let key = &variable.metadata.key;
        if variable.metadata.modified.index <= last_seen && before.variable(key).is_none() {
            lost.push(LostWrite::unrepeated(format!("the deletion of the variable {key}")));
        }
    }
    for token in before.access().tokens() {
        let accessor = token.value.accessor;
        if after.access().token(accessor).is_none() {
            lost.push(LostWrite::unrepeated(format!("the token {accessor}")));
        }
    }
    for token in after.access().tokens() {
        let accessor = token.value.accessor;
        if token.created <= last_seen && before.access().token(accessor).is_none() {
            let repeat = Some(Command::Access(AccessCommand::RevokeToken(accessor)));
            lost.push(LostWrite { what: format!("the revocation of the token {accessor}"), repeat });
        }
    }
    lost
}

/// Returns the lost stop of a job, if its latest version in `before` is a stop that `remaining` lacks. A job that is
/// missing from `before` is not reported, because it may have finished and been collected without any stop.
fn lost_stop(before: &Cluster, remaining: &Job) -> Option<LostWrite> {
    let newer = before.incarnation(remaining.incarnation()).filter(|job| job.version() > remaining.version())?;
    let Desire::Stop { purge, skip_shutdown_delay } = newer.latest.desire else { return None };
    let repeat = Some(Command::Deregister { job: remaining.key().clone(), purge, skip_shutdown_delay });
    Some(LostWrite { what: format!("the stop of job {}", remaining.key()), repeat })
}

fn lost_version(job: &Job, after: &Cluster) -> Option<LostWrite> {
    let key = job.key();
    let what = match after.job(key).filter(|remaining| remaining.incarnation() == job.incarnation()) {
        Some(remaining) if remaining.version() >= job.version() => return None,
        Some(remaining) => {
            format!("version {} of job {key}, which is back at version {}", job.version(), remaining.version())
        }
        None => format!("the job {key}"),
    };
    Some(LostWrite::unrepeated(what))
}
