//! The bus behaves alike in one process and over NATS.

use std::time::Duration;

use futures_util::StreamExt;
use orch_harness::{Nats, TIMEOUT, eventually};
use orch_model::live::{Heartbeat, HeartbeatReply};
use orch_rpc::{Bus, BusError, Payload, Request, Topic};

use crate::support::*;

/// A request that carries any value, and whose reply is a number.
struct TestRequest<T>(T);

impl<T: Payload> Request for TestRequest<T> {
    type Message = T;
    type Reply = u32;

    fn into_message(self) -> T {
        self.0
    }
}

async fn requests_reach_their_servers(bus: &Bus) {
    let ask = async |topic, number: u32, timeout| bus.request(topic, TestRequest(number), timeout).await;
    assert_eq!(ask(Topic::Gc, 1, TIMEOUT).await, Err(BusError::NoResponders));
    assert_eq!(with_timeout(bus.request_all(Topic::Gc, TestRequest(1), 2 * TIMEOUT)).await, Ok(Vec::new()));

    let mut heartbeats = bus.serve_heartbeats().await.expect("a subscription");
    let unreadable =
        bus.request(Topic::Heartbeat(NODE), TestRequest("text".to_owned()), Duration::from_millis(50)).await;
    assert_eq!(unreadable, Err(BusError::Timeout));
    let reply =
        HeartbeatReply { epoch: orch_model::Epoch::from_u128(1), interval: TIMEOUT, known_as: None, time: None };
    let answer = async {
        let (heartbeat, caller) = heartbeats.next().await.expect("a request");
        assert_eq!(caller.topic(), Topic::Heartbeat(OTHER_NODE));
        caller.responder(&heartbeat).reply(&reply).await
    };
    let asked = bus.request(Topic::Heartbeat(OTHER_NODE), Heartbeat { node: OTHER_NODE }, TIMEOUT);
    assert_eq!(tokio::join!(asked, with_timeout(answer)), (Ok(reply), Ok(())));
    assert_eq!(ask(Topic::Node(NODE), 1, TIMEOUT).await, Err(BusError::NoResponders));

    drop(heartbeats);
    eventually("the server to be gone", async || {
        (ask(Topic::Heartbeat(NODE), 1, Duration::from_secs(1)).await == Err(BusError::NoResponders)).then_some(())
    })
    .await;

    for replica in [1_u32, 2] {
        let requests = bus.serve::<()>(Topic::Replicas).await.expect("a subscription");
        tokio::spawn(requests.for_each(move |((), caller)| async move {
            drop(caller.responder(&TestRequest(())).reply(&replica).await)
        }));
    }
    eventually("both replies", async || {
        let replies = bus.request_all(Topic::Replicas, TestRequest(()), Duration::from_millis(200)).await;
        replies.ok().filter(|replies| *replies == [1, 2] || *replies == [2, 1])
    })
    .await;

    let oversized = bus.request(Topic::Replicas, TestRequest("x".repeat(bus.max_payload())), TIMEOUT).await;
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

    let ask = async || bus.request(Topic::Replicas, TestRequest(()), Duration::from_secs(1)).await;
    nats.kill(0);
    eventually("the client to notice", async || (ask().await == Err(BusError::Disconnected)).then_some(())).await;
    nats.start(0);
    eventually("the servers to be back", async || ask().await.ok()).await;
}
