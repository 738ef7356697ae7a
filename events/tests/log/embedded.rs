//! What only the embedded log does: own a folder.

use std::sync::Arc;

use orch_events::Subject;
use orch_events::log::Log;
use orch_events::log::embedded::EmbeddedLog;

use crate::support::*;

#[tokio::test]
async fn a_folder_has_one_owner_and_keeps_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let log: Arc<dyn Log> = Arc::new(EmbeddedLog::open(dir.path()).unwrap());
    put(&log, note(Subject::Intent, 1)).await;
    log.purge(read_all(&log).await.cursor).await.unwrap();
    let last = put(&log, plan(2, 1)).await;
    let before = (log.epoch(), log.extent().await, log.last_on(Subject::Plan).await, read_all(&log).await);

    let error = EmbeddedLog::open(dir.path()).err().unwrap().to_string();
    assert!(error.contains("in use by another orchd"), "{error}");
    drop(log);

    let log: Arc<dyn Log> =
        orch_harness::until("the folder to be free", || EmbeddedLog::open(dir.path()).ok().map(Arc::new));
    assert_eq!((log.epoch(), log.extent().await, log.last_on(Subject::Plan).await, read_all(&log).await), before);
    assert_eq!(put(&log, plan(3, 0)).await, last.next());
}
