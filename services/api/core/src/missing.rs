//! What a log has lost, as far as a view that had read it shows.

use orch_state::Cluster;
use orch_state::cluster::{Desire, Job};

use super::{AccessCommand, Command};

/// One thing that was acknowledged, and that the log no longer holds.
#[derive(Debug, Clone, PartialEq)]
pub struct Missing {
    pub what: String,
    /// The command to give again. Only what stops or revokes something has one, since forgetting that would undo it.
    pub repeat: Option<Command>,
}

/// `before` has the lost records, and `after` all that is left. What `after` has changed since is not missing.
pub fn missing(before: &Cluster, after: &Cluster) -> Vec<Missing> {
    let told = |what| Missing { what, repeat: None };
    let mut missing = Vec::from_iter(after.jobs(..).filter_map(|job| lost_stop(before, job)));
    for job in before.jobs(..).filter(|job| !job.is_stopped()) {
        match after.job(job.key()).filter(|left| left.incarnation() == job.incarnation()) {
            Some(left) if left.version() >= job.version() => {}
            Some(left) => missing.push(told(format!(
                "version {} of job {}, which is back at version {}",
                job.version(),
                job.key(),
                left.version()
            ))),
            None => missing.push(told(format!("the job {}", job.key()))),
        }
    }

    let seen = before.changes().index;
    for variable in before.variables(None, "") {
        let key = &variable.metadata.key;
        if after.variable(key).is_none_or(|left| left.metadata.modified.index < variable.metadata.modified.index) {
            missing.push(told(format!("the last change to the variable {key}")));
        }
    }
    for left in after.variables(None, "").filter(|left| left.metadata.modified.index <= seen) {
        if before.variable(&left.metadata.key).is_none() {
            missing.push(told(format!("the deletion of the variable {}", left.metadata.key)));
        }
    }
    for token in before.access().tokens().filter(|it| after.access().token(it.value.accessor).is_none()) {
        missing.push(told(format!("the token {}", token.value.accessor)));
    }
    for token in after.access().tokens().filter(|it| it.created <= seen) {
        let accessor = token.value.accessor;
        if before.access().token(accessor).is_none() {
            let repeat = Some(Command::Access(AccessCommand::RevokeToken(accessor)));
            missing.push(Missing { what: format!("the revocation of the token {accessor}"), repeat });
        }
    }
    missing
}

/// Only a stop that `before` still holds is certain. A job that it does not know may have been collected when it was done.
fn lost_stop(before: &Cluster, left: &Job) -> Option<Missing> {
    let stopped = before.incarnation(left.incarnation()).filter(|job| job.version() > left.version())?;
    let Desire::Stop { purge, skip_shutdown_delay } = stopped.latest.desire else { return None };
    let repeat = Some(Command::Deregister { job: left.key().clone(), purge, skip_shutdown_delay });
    Some(Missing { what: format!("the stop of job {}", left.key()), repeat })
}
