//! Collects the faults that a replica knows of in its log and its archive.

use std::time::Duration;

use orch_log::fault::{Fault, FaultKind, Severity};
use orch_model::Index;
use tokio::time::{Instant, timeout};

use super::Replica;

/// A health check waits no longer than this for the archive, and then uses the result of the last check.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// The last check of the archive. Callers that arrive during one check share the next.
#[derive(Debug, Default)]
pub(super) struct ArchiveCheck {
    began: Option<Instant>,
    faults: Vec<Fault>,
}

impl Replica {
    pub async fn faults(&self) -> Vec<Fault> {
        if let Some(halt) = self.halt() {
            return vec![halt.fault()];
        }
        let (of_log, of_archive, log_too_short) =
            tokio::join!(self.log().faults(), self.archive_faults(), self.short_log_fault());
        let mut faults = self.history().last_archive_status().without_accepted_holes(of_log);
        // The fault for refused writes blames a damaged copy. If the log has lost its end, that is the real cause, so
        // only that is reported.
        faults.retain(|fault| log_too_short.is_none() || fault.kind != FaultKind::WritesRefused);
        faults.extend(log_too_short.into_iter().chain(of_archive).chain(self.rewound_for_nodes()));
        faults
    }

    async fn short_log_fault(&self) -> Option<Fault> {
        let read = self.read().index();
        short_log_fault(read, timeout(CHECK_TIMEOUT, self.log().extent()).await.ok()?.ok()?.last)
    }

    async fn archive_faults(&self) -> Vec<Fault> {
        let requested_at = Instant::now();
        let mut archive_check = self.0.archive_check.lock().await;
        if archive_check.began.is_none_or(|began| began < requested_at) {
            archive_check.began = Some(Instant::now());
            match timeout(CHECK_TIMEOUT, self.history().damages()).await {
                Ok(Ok(damages)) => archive_check.faults = damages.faults(),
                Ok(Err(error)) if error.is_archive_damage() => {
                    archive_check.faults = vec![Fault::new(FaultKind::ArchiveDamaged, error.to_string())];
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }
        archive_check.faults.clone()
    }

    /// Whether nodes have read records that this epoch of the log has lost.
    pub fn is_rewound_for_nodes(&self) -> bool {
        let cluster = &self.read().cluster;
        let epoch = self.log().epoch();
        cluster.nodes(..).any(|node| node.registration.indicates_rewind(epoch))
            || cluster.strays().any(|(_, stray)| stray.forgotten_in == Some(epoch))
    }

    /// The fault for a rewind that nodes have reported. If the control services' data directories were rewound along
    /// with the log, only nodes can reveal it.
    fn rewound_for_nodes(&self) -> Option<Fault> {
        let message = "the log has been rewound: nodes have read records that it no longer has. Tasks that it has \
                       forgotten run on, and `orchctl orphans` lists them; `orchctl log recover` goes on from here";
        self.is_rewound_for_nodes()
            .then(|| Fault { severity: Severity::Damage, ..Fault::new(FaultKind::LogRewound, message) })
    }
}

/// The fault of a log that ends at `last`, although it had been read up to `read`. This is not a failure yet, because
/// the reply of a NATS cluster may only be stale. If it lasts, the replica halts.
pub fn short_log_fault(read: Index, last: Index) -> Option<Fault> {
    let message = format!(
        "the log ends at index {last}, and had been read up to {read}. If that lasts, it has been rewound, and this \
         service halts"
    );
    (last < read).then(|| Fault { severity: Severity::Damage, ..Fault::new(FaultKind::LogRewound, message) })
}
