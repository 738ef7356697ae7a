//! Runs two whole gc services on one real NATS server.

use std::sync::Arc;
use std::time::Duration;

use orch_gc_core::Config;
use orch_gc_core::testing::{NODE, World, spec, workload};
use orch_harness::{Nats, eventually};
use orch_log::jetstream::{self, Open, Options};
use orch_log::{Commit, Log, Writer};
use orch_model::draft::Draft;
use orch_model::draft::Proposal;
use orch_model::job::JobKind;
use orch_model::{Entry, Event, Index, Record};
use orch_replica::Replica;
use orch_rpc::Topic;
use orch_rpc::gc::GcRequest;
use tokio_util::sync::CancellationToken;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Appends what has happened in `world` since the last call.
async fn publish(world: &mut World, log: &Arc<dyn Log>) {
    for Entry { subject, record: Record { actor, mut events, .. }, .. } in world.log.drain(..) {
        for event in &mut events {
            if let Event::InventoryChanged { differences, .. } = event {
                for workload in differences.unexplained.iter_mut() {
                    workload.epoch = Some(log.epoch());
                }
            }
        }
        let mut writer = Writer::new(log.clone(), subject, actor.clone());
        let draft = Draft::from(Proposal { subject, actor, sender: None, cause: None, events });
        writer.prepare().await.unwrap();
        assert_ne!(writer.commit(Index::ZERO, draft, TIMEOUT).await.unwrap(), Commit::Refused);
    }
}

#[tokio::test]
async fn two_services_report_once_and_collect_on_request() {
    let nats = Nats::single();
    let connection = jetstream::connect(Options::new(&nats.url(), "test")).await.unwrap();
    let log: Arc<dyn Log> = Arc::new(connection.open_log(Open::Create).await.unwrap());
    let bus = connection.bus();
    let shutdown = CancellationToken::new();

    let mut world = World::new();
    let mut job = world.submit("report", spec(JobKind::Batch, 1));
    let alloc = world.start(&job, 0);
    world.completed_eval(&job);
    world.stop(&mut job, false);
    world.lose(alloc);
    world.report_inventory(NODE, vec![workload(alloc)], Vec::new());
    publish(&mut world, &log).await;

    let (replica, follower) = Replica::new(log.clone(), None).unwrap();
    tokio::spawn(follower.run(shutdown.clone()));
    let services =
        [(); 2].map(|()| tokio::spawn(crate::run(Config::default(), replica.clone(), bus.clone(), shutdown.clone())));
    let open = || replica.read().cluster.open_findings().count();
    eventually("the stray's finding", async || (open() > 0).then_some(())).await;
    world.report_inventory(NODE, Vec::new(), Vec::new());
    publish(&mut world, &log).await;
    eventually("its resolution", async || (open() == 0).then_some(())).await;
    assert_eq!(replica.read().cluster.findings().count(), 1);

    let request = GcRequest::Collect { through: replica.read().index() };
    let reply = bus.request(Topic::Gc, request, TIMEOUT).await.unwrap();
    replica.reach(reply.unwrap()).await;
    assert_eq!(replica.read().cluster.families().count(), 0);

    shutdown.cancel();
    for service in services {
        service.await.unwrap().unwrap();
    }
}
