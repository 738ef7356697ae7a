//! Tests of the agent on a log that misbehaves.

use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use orch_log::memory::MemoryLog;
use orch_log::{Appended, Extent, Log, Outage, Scope, Successor};
use orch_model::draft::Batch;
use orch_model::{Cursor, Entropy, Epoch, Event, Index, Subject};
use orch_rpc::Bus;

use super::*;
use crate::simulate::{self, Simulation};

/// A log that stores every append. While it is overloaded, it returns a timeout for all but a subject's first.
struct Overloaded {
    log: MemoryLog,
    is_overloaded: AtomicBool,
}

#[async_trait]
impl Log for Overloaded {
    fn epoch(&self) -> Epoch {
        self.log.epoch()
    }

    async fn append(&self, batch: &Batch) -> Result<Appended, LogError> {
        let (appended, is_first) = (self.log.append(batch).await, batch.expect() == Index::ZERO);
        if self.is_overloaded.load(Ordering::SeqCst) && !is_first {
            Err(LogError::Unanswered(Outage::Timeout))
        } else {
            appended
        }
    }

    async fn read(&self, after: Cursor, scope: Scope) -> Result<Box<dyn Reader>, LogError> {
        self.log.read(after, scope).await
    }

    async fn extent(&self) -> Result<Extent, LogError> {
        self.log.extent().await
    }

    async fn last_on(&self, subject: Subject) -> Result<Index, LogError> {
        self.log.last_on(subject).await
    }

    async fn successor(&self, subject: Subject, after: Index) -> Result<Successor, LogError> {
        self.log.successor(subject, after).await
    }

    async fn purge(&self, through: Cursor) -> Result<(), LogError> {
        self.log.purge(through).await
    }
}

#[tokio::test]
async fn a_report_whose_answer_outlasts_the_agents_timeout_is_stored_once() {
    let log = Arc::new(Overloaded { log: MemoryLog::default(), is_overloaded: true.into() });
    let (node, simulation) = (NodeId::from_u128(1), Simulation { count: 1, passive: false, cpu_mhz: 1, memory_mb: 1 });
    let mut agent = simulate::agent(simulation, node, 0, Entropy::from_seed(1));
    let (sender, mut health) = watch::channel(AgentHealth::default());
    agent.publish_health(sender);
    agent.connect(open_reader(log.clone(), Bus::local(), node, Cursor::default()));

    let outage = async {
        health.wait_for(|health| health.connected && !health.reporting).await.unwrap();
        log.is_overloaded.store(false, Ordering::SeqCst);
        health.wait_for(|health| health.reporting).await.unwrap();
    };
    tokio::select! {
        error = agent.work() => panic!("{error}"),
        ended = timeout(Duration::from_mins(1), outage) => ended.expect("the agent reports again"),
    }
    let events = log.log.entries().unwrap().into_iter().flat_map(|entry| entry.record.events);
    assert_eq!(events.filter(|event| matches!(event, Event::NodeRegistered { .. })).count(), 1);
}
