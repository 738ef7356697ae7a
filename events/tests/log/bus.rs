//! The bus behaves alike in one process and over NATS.

use std::time::Duration;

use futures_util::StreamExt;
use orch_events::bus::{Bus, BusError, Topic};
use orch_harness::{Nats, PATIENCE, eventually};

use crate::support::*;

async fn requests_reach_their_servers(bus: &Bus) {
    let ask = async |topic, number: u32, timeout| bus.ask::<_, u32>(topic, &number, timeout).await;
    assert_eq!(ask(Topic::Gc, 1, PATIENCE).await, Err(BusError::NoResponders));
    assert_eq!(soon(bus.ask_all::<_, u32>(Topic::Gc, &1, 2 * PATIENCE)).await, Ok(Vec::new()));

    let mut heartbeats = bus.serve_heartbeats::<u32>().await.expect("a subscription");
    let unreadable = bus.ask::<_, u32>(Topic::Heartbeat(NODE), &"text", Duration::from_millis(50)).await;
    assert_eq!(unreadable, Err(BusError::Timeout));
    let answer = async {
        let (number, responder) = heartbeats.next().await.expect("a request");
        assert_eq!(responder.topic(), Topic::Heartbeat(OTHER_NODE));
        responder.reply(&(number + 1)).await
    };
    assert_eq!(tokio::join!(ask(Topic::Heartbeat(OTHER_NODE), 1, PATIENCE), soon(answer)), (Ok(2), Ok(())));
    assert_eq!(ask(Topic::Node(NODE), 1, PATIENCE).await, Err(BusError::NoResponders));

    drop(heartbeats);
    eventually("the server to be gone", async || {
        (ask(Topic::Heartbeat(NODE), 1, Duration::from_secs(1)).await == Err(BusError::NoResponders)).then_some(())
    })
    .await;

    for replica in [1_u32, 2] {
        let requests = bus.serve::<()>(Topic::Replicas).await.expect("a subscription");
        tokio::spawn(requests.for_each(move |((), responder)| async move { drop(responder.reply(&replica).await) }));
    }
    eventually("both replies", async || {
        let replies = bus.ask_all::<_, u32>(Topic::Replicas, &(), Duration::from_millis(200)).await;
        replies.ok().filter(|replies| *replies == [1, 2] || *replies == [2, 1])
    })
    .await;

    let oversized = bus.ask::<_, u32>(Topic::Replicas, &"x".repeat(bus.max_payload()), PATIENCE).await;
    assert!(matches!(oversized, Err(BusError::TooLarge { .. })), "{oversized:?}");
}

#[tokio::test]
async fn in_one_process() {
    requests_reach_their_servers(&Bus::local()).await;
}

#[tokio::test]
async fn over_nats() {
    let mut nats = Nats::single();
    let bus = connect_to(&nats.url()).await.bus();
    requests_reach_their_servers(&bus).await;

    let ask = async || bus.ask::<_, u32>(Topic::Replicas, &(), Duration::from_secs(1)).await;
    nats.kill(0);
    eventually("the client to notice", async || (ask().await == Err(BusError::Disconnected)).then_some(())).await;
    nats.start(0);
    eventually("the servers to be back", async || ask().await.ok()).await;
}
