//! What a node's credential allows and forbids, on servers that have the configuration from `orchd secrets`.

use std::sync::Arc;

use async_nats::{Client, ConnectOptions, Event, HeaderMap};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use orch_harness::{Nats, eventually};
use orch_log::jetstream::{Connection, Credential, Open, Options, accounts, connect};
use orch_log::{Commit, Divergence, Log, LogError, Scope, Successor};
use orch_model::draft::Draft;
use orch_model::id::RecordId;
use orch_model::{Cursor, Index, Subject};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::support::*;

struct Cluster {
    control: Connection,
    log: Arc<dyn Log>,
    credential: Credential,
    nats: Nats,
}

impl Cluster {
    async fn new(replicas: usize) -> Self {
        let [control, credential, other] = [None, Some(NODE), Some(OTHER_NODE)].map(Credential::generate);
        let mut nats = Nats::stopped(replicas);
        nats.configure(&accounts(&control, &[credential.clone(), other], &[]));
        for server in 0..replicas {
            nats.start(server);
        }
        let control = connect_with(&nats, &control).await;
        let log = open(&control, Open::Create).await.expect("a new stream");
        Self { control, log, credential, nats }
    }

    async fn node_log(&self) -> Arc<dyn Log> {
        open(&connect_with(&self.nats, &self.credential).await, Open::Wait { epoch: None }).await.expect("the log")
    }

    /// Connects a plain NATS client with the node's credential. Also returns the errors that the server sends to that
    /// client.
    async fn intruder(&self) -> (Client, mpsc::UnboundedReceiver<String>) {
        let seed = self.credential.to_file().expose().split_whitespace().nth(3).expect("a seed").to_owned();
        let (error_sender, server_errors) = mpsc::unbounded_channel();
        let options = ConnectOptions::with_nkey(seed).custom_inbox_prefix(format!("_INBOX_{NODE}"));
        let options = options.event_callback(move |event| {
            if let Event::ServerError(error) = event {
                drop(error_sender.send(error.to_string().to_lowercase()));
            }
            std::future::ready(())
        });
        (options.connect(self.nats.url_of(0)).await.expect("a connection"), server_errors)
    }
}

async fn connect_with(nats: &Nats, credential: &Credential) -> Connection {
    let options = Options { credential: Some(credential.clone()), ..Options::new(&nats.url(), "test") };
    with_timeout(connect(options)).await.expect("a connection")
}

/// Checks that a node's credential is enough to write its reports and to read its orders.
async fn node_works(cluster: &Cluster) {
    let own = cluster.node_log().await;
    let orders = Subject::Assign(NODE);
    let reports = Subject::Report(NODE);
    let first = put(&own, small_draft(reports, 1)).await;
    let second = put(&own, small_draft(reports, 2)).await;
    let found =
        async || Some(own.successor(reports, first).await.ok()?).filter(|subject| *subject != Successor::NotYet);
    assert!(matches!(eventually("the report", found).await, Successor::At(cursor) if cursor.index == second));
    assert_eq!(retry_outages(async || own.successor(reports, second).await).await, Ok(Successor::NotYet));

    // This is more than a server sends before it waits for a flow-control reply.
    let large = |tag| Draft(vec![padded(Subject::Plan, tag, 0), padded(orders, tag, 400_000)]);
    let mut last = Index::ZERO;
    for tag in 0..12 {
        last = put(&cluster.log, large(tag)).await;
    }
    let read = read_to(&mut reader(&own, Cursor::default(), Scope::Only(orders)).await, last).await;
    assert_eq!(tags(&read.entries), Vec::from_iter(0..12));

    let next = put(&cluster.log, plan(12, 1)).await;
    assert_eq!(tags(&read_to(&mut reader(&own, read.cursor, Scope::Only(orders)).await, next).await.entries), [12]);
    let rewound = Cursor { record: Some(RecordId::from_u128(9)), ..read.cursor };
    let (_, error) = read_to_error(&mut reader(&own, rewound, Scope::Only(orders)).await).await;
    assert_eq!(error, LogError::from(Divergence::Record { index: last }));
}

#[tokio::test]
async fn a_node_reads_its_orders_and_writes_its_reports() {
    node_works(&Cluster::new(1).await).await;
}

#[tokio::test]
async fn a_node_reads_and_writes_on_three_servers() {
    node_works(&Cluster::new(3).await).await;
}

#[tokio::test]
async fn a_node_reaches_nothing_of_anyone_elses() {
    let cluster = Cluster::new(1).await;
    put(&cluster.log, small_draft(Subject::Intent, 1)).await;
    let last = put(&cluster.log, plan(2, 2)).await;
    let (intruder, mut server_errors) = cluster.intruder().await;

    let mut subjects = ["orch.intent", "orch.plan", "orch.gc", "orch-bus.gc"].map(String::from).to_vec();
    let theirs = ["orch.assign.", "orch.report.", "orch-bus.node.", "orch-bus.heartbeat.", "orch-bus.lookup."];
    subjects.extend(theirs.map(|start| format!("{start}{OTHER_NODE}")));
    subjects.extend([format!("_INBOX_{OTHER_NODE}.x"), format!("orch.assign.{NODE}")]);
    for subject in subjects.iter().map(String::as_str).chain([">", "orch.>", "_INBOX.>"]) {
        let _subscription = intruder.subscribe(subject.to_owned()).await.expect("it is sent");
        let server_error = with_timeout(server_errors.recv()).await.expect("a complaint");
        assert!(server_error.contains("violation for subscription"), "{subject}: {server_error}");
    }
    let routes = [
        "STREAM.MSG.GET.ORCH".to_owned(),
        "STREAM.PURGE.ORCH".to_owned(),
        "DIRECT.GET.ORCH".to_owned(),
        "DIRECT.GET.ORCH.orch.intent".to_owned(),
        format!("CONSUMER.CREATE.ORCH.{NODE}"),
        format!("CONSUMER.CREATE.ORCH.{NODE}.orch.assign.{OTHER_NODE}"),
        format!("CONSUMER.DELETE.ORCH.{OTHER_NODE}"),
    ];
    subjects.extend(routes.iter().flat_map(|route| [format!("$JS.API.{route}"), format!("orch-js.{route}")]));
    for subject in subjects {
        intruder.publish(subject.clone(), encoded(cluster.log.epoch(), 3)).await.expect("it is sent");
        let server_error = with_timeout(server_errors.recv()).await.expect("a complaint");
        assert!(server_error.contains("violation for publish"), "{subject}: {server_error}");
    }

    // A request's body cannot redirect one of the node's own routes to another subject.
    for body in [json!({"seq": 2}), json!({"last_by_subj": "orch.intent"}), json!({"multi_last": ["orch.>"]})] {
        let reply =
            intruder.request(format!("orch-js.DIRECT.GET.ORCH.orch.report.{NODE}"), body.to_string().into()).await;
        assert_eq!(reply.expect("an answer").payload, Bytes::new(), "{body}");
    }
    let inbox = intruder.new_inbox();
    for overrides in [
        json!({"filter_subject": "orch.intent"}),
        json!({"filter_subject": ""}),
        json!({"filter_subjects": ["orch.intent"]}),
        json!({"durable_name": OTHER_NODE}),
        json!({"deliver_subject": "orch.intent"}),
    ] {
        assert!(create_consumer(&intruder, &inbox, &overrides).await["error"].is_object(), "{overrides}");
    }
    let named = create_consumer(&intruder, &inbox, &json!({"name": OTHER_NODE})).await;
    assert!(named["error"].is_object() || named["name"] == json!(NODE), "{named}");
    assert_eq!(retry_outages(async || cluster.log.extent().await).await.map(|extent| extent.last), Ok(last));
}

async fn create_consumer(intruder: &Client, deliver_to: &str, overrides: &Value) -> Value {
    let orders = Subject::Assign(NODE);
    intruder.request(format!("orch-js.CONSUMER.DELETE.ORCH.{NODE}"), Bytes::new()).await.expect("an answer");
    let mut config = json!({"filter_subject": orders, "deliver_subject": deliver_to, "ack_policy": "none"});
    for (field, value) in overrides.as_object().into_iter().flatten() {
        config[field] = value.clone();
    }
    let body = json!({"stream_name": "ORCH", "config": config}).to_string();
    let reply = intruder.request(format!("orch-js.CONSUMER.CREATE.ORCH.{NODE}.{orders}"), body.into()).await;
    serde_json::from_slice(&reply.expect("an answer").payload).expect("JSON")
}

#[tokio::test]
async fn nothing_is_planted_through_a_reply_subject_or_a_consumer() {
    let cluster = Cluster::new(1).await;
    let control = cluster.control.client();
    let (intruder, _) = cluster.intruder().await;
    let bucket = json!({"name": "OBJ_BUCKET", "subjects": ["$O.BUCKET.>"], "storage": "memory"}).to_string();
    control.request("$JS.API.STREAM.CREATE.OBJ_BUCKET", bucket.into()).await.expect("an answer");
    let mut intents = writer(&cluster.log, Subject::Intent);
    let before = put(&cluster.log, plan(1, 2)).await.max(prepare(&mut intents).await);
    let mut gc = cluster.control.bus().serve::<Value>(orch_rpc::Topic::Gc).await.expect("a subscription");

    // This record would take effect if it were on `orch.intent`. The node stores it on its own subject, and requests it
    // back with a forged reply subject.
    let forged = encoded(cluster.log.epoch(), 666);
    let reports = Subject::Report(NODE).to_string();
    let routes = [format!("orch-js.DIRECT.GET.ORCH.{reports}"), "orch-js.STREAM.INFO.ORCH".to_owned()];
    let theirs = [Subject::Assign(NODE), Subject::Assign(OTHER_NODE), Subject::Report(OTHER_NODE)];
    let others = ["orch.intent", "orch.plan", "orch.gc", "orch-bus.gc", "$O.BUCKET.M.x", "$JS.API.STREAM.PURGE.ORCH"];
    for target in theirs.map(|subject| subject.to_string()).into_iter().chain(others.map(String::from)) {
        intruder.publish_with_reply(reports.clone(), target.clone(), forged.clone()).await.expect("it is sent");
        // The reply to this request comes after the replies to everything that was sent before.
        intruder.request(reports.clone(), forged.clone()).await.expect("an ack");
        for route in &routes {
            intruder.publish_with_reply(route.clone(), target.clone(), Bytes::new()).await.expect("it is sent");
            intruder.request(route.clone(), Bytes::new()).await.expect("an answer");
        }
        create_consumer(&intruder, &target, &json!({"flow_control": true, "idle_heartbeat": 100_000_000})).await;
    }
    let rollup = HeaderMap::from_iter([("Nats-Rollup".parse().expect("a name"), "all".parse().expect("a value"))]);
    intruder.request_with_headers(reports.clone(), rollup, Bytes::new()).await.expect("an answer");
    intruder.request(reports, Bytes::from_static(b"ORCH\x02 from the future")).await.expect("an ack");

    let Commit::Landed { last, .. } = commit(&mut intents, small_draft(Subject::Intent, 2)).await else {
        panic!("refused")
    };
    let all = read_to(&mut reader(&cluster.log, Cursor::default(), Scope::All).await, last).await.entries;
    let mut since = all.iter().filter(|entry| entry.index > before && entry.index < last);
    assert!(since.all(|entry| entry.subject == Subject::Report(NODE) && entry.events().next().is_none()));
    for subject in theirs.into_iter().chain([Subject::Plan, Subject::Gc]) {
        assert!(
            retry_outages(async || cluster.log.last_on(subject).await).await.expect("an index") <= before,
            "{subject}"
        );
    }
    let bucket = control.request("$JS.API.STREAM.INFO.OBJ_BUCKET", Bytes::new()).await.expect("an answer");
    assert_eq!(serde_json::from_slice::<Value>(&bucket.payload).expect("JSON")["state"]["last_seq"], 0);
    assert!(gc.next().now_or_never().is_none());
}
