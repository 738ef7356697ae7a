//! All that a replica knows to be wrong with its log and its archive.

use std::time::Duration;

use orch_log::fault::{Fault, FaultKind, Severity};
use orch_model::Index;
use tokio::time::{Instant, timeout};

use super::Replica;

/// A health check waits no longer than this for the archive, and then goes by the last look at it.
const LOOK_TIME: Duration = Duration::from_secs(1);

/// The last look at the archive, which the callers that arrive during one share.
#[derive(Debug, Default)]
pub(super) struct Look {
    began: Option<Instant>,
    faults: Vec<Fault>,
}

impl Replica {
    pub async fn faults(&self) -> Vec<Fault> {
        if let Some(halt) = self.halt() {
            return vec![halt.fault()];
        }
        let (of_log, of_archive, short) = tokio::join!(self.log().faults(), self.archive_faults(), self.short_log());
        let mut faults = self.history().last_archive_status().unaccepted(of_log);
        // A short log explains refused writes better than a damaged copy does.
        faults.retain(|fault| short.is_none() || fault.kind != FaultKind::WritesRefused);
        faults.extend(short.into_iter().chain(of_archive).chain(self.rewound_for_nodes()));
        faults
    }

    async fn short_log(&self) -> Option<Fault> {
        let read = self.read().index();
        short_log(read, timeout(LOOK_TIME, self.log().extent()).await.ok()?.ok()?.last)
    }

    async fn archive_faults(&self) -> Vec<Fault> {
        let asked = Instant::now();
        let mut look = self.0.look.lock().await;
        if look.began.is_none_or(|began| began < asked) {
            look.began = Some(Instant::now());
            match timeout(LOOK_TIME, self.history().damages()).await {
                Ok(Ok(damages)) => look.faults = damages.faults(),
                Ok(Err(error)) if error.is_about_the_archive() => {
                    look.faults = vec![Fault::new(FaultKind::ArchiveDamaged, error.to_string())];
                }
                Ok(Err(_)) | Err(_) => {}
            }
        }
        look.faults.clone()
    }

    /// Whether nodes have read records that this epoch of the log has lost.
    pub fn is_rewound_for_nodes(&self) -> bool {
        let (cluster, epoch) = (&self.read().cluster, self.log().epoch());
        cluster.nodes(..).any(|node| node.registration.indicates_rewind(epoch))
            || cluster.strays().any(|(_, stray)| stray.forgotten_in == Some(epoch))
    }

    /// Only nodes can tell of a rewind that took the control services' data directories with it.
    fn rewound_for_nodes(&self) -> Option<Fault> {
        let message = "the log has been rewound: nodes have read records that it no longer has. Tasks that it has \
                       forgotten run on, and `orchctl orphans` lists them; `orchctl log recover` goes on from here";
        self.is_rewound_for_nodes()
            .then(|| Fault { severity: Severity::Damage, ..Fault::new(FaultKind::LogRewound, message) })
    }
}

/// The fault of a log that ends at `last` after it was `read` further. A NATS cluster gets some time to show that its
/// answer was only stale, before the replica halts.
pub fn short_log(read: Index, last: Index) -> Option<Fault> {
    let message = format!(
        "the log ends at index {last}, and had been read up to {read}. If that lasts, it has been rewound, and this \
         service halts"
    );
    (last < read).then(|| Fault { severity: Severity::Damage, ..Fault::new(FaultKind::LogRewound, message) })
}
