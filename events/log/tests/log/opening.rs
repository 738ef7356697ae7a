//! Reaching NATS and opening the stream: in any order, and with a clear error where that cannot work.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use orch_harness::Nats;
use orch_log::jetstream::{Open, Options, STREAM, ServerChecks, connect};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn services_that_start_before_nats_agree_on_one_log() {
    for replicas in [1, 3] {
        let mut nats = Nats::stopped(replicas);
        let mut services = JoinSet::new();
        for how in [Open::Wait { epoch: None }, Open::Create, Open::Create] {
            let url = nats.url();
            services.spawn(async move { open(&connect_to(&url).await, how).await.unwrap().epoch() });
        }
        for server in 0..replicas {
            nats.start(server);
        }
        let epochs = services.join_all().await;
        assert_eq!(epochs, [epochs[0]; 3]);
    }
}

#[tokio::test]
async fn too_old_a_server_is_told_the_version_needed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("nats://operator:hunter2@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        let info = json!({ "version": "2.12.0", "jetstream": true, "headers": true, "max_payload": 1 << 20 });
        write!(socket, "INFO {info}\r\n").unwrap();
        let lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
        lines.filter(|line| line == "PING").try_for_each(|_| socket.write_all(b"PONG\r\n"))
    });
    let error = with_timeout(connect(Options::new(&url, "test"))).await.unwrap_err().to_string();
    assert!(error.contains("is version 2.12.0, and orch needs nats-server 2.12.1 or later"), "{error}");
    assert!(!error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_bad_address_is_refused() {
    for urls in ["", "http://127.0.0.1:1", "nats://127.0.0.1:port"] {
        let error = with_timeout(connect(Options::new(urls, "test"))).await.unwrap_err().to_string();
        assert!(error.contains("nats://HOST:PORT"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_stream_that_cannot_hold_the_log_is_refused_and_left_alone() {
    let nats = Nats::single();
    let connection = connect_to(&nats.url()).await;
    let call = async |verb: &str, body: Value| {
        let reply = connection.client().request(format!("$JS.API.STREAM.{verb}.{STREAM}"), body.to_string().into());
        serde_json::from_slice::<Value>(&reply.await.unwrap().payload).unwrap()["config"].take()
    };
    let refusal = async || open(&connection, Open::Create).await.err().unwrap().to_string();

    let of_three =
        connect_with_checks(&nats.url(), ServerChecks { replicas: Some(3), ..ServerChecks::default() }).await;
    assert!(open(&of_three, Open::Create).await.err().unwrap().to_string().contains("with 3 replicas"));
    call("CREATE", json!({ "name": STREAM, "subjects": ["theirs.>"] })).await;
    assert!(refusal().await.contains("that orch did not create"));
    connection.client().request(format!("$JS.API.STREAM.DELETE.{STREAM}"), "".into()).await.unwrap();

    open(&connection, Open::Create).await.unwrap();
    let mut config = call("INFO", json!({})).await;
    assert_eq!(config["metadata"]["orch.format"], "1");
    config["max_age"] = json!(3_600_000_000_000_u64);
    let mut config = call("UPDATE", config).await;
    assert!(refusal().await.contains("must have no max_age;"));
    assert_eq!(call("INFO", json!({})).await, config);

    config["metadata"]["orch.format"] = json!("2");
    call("UPDATE", config).await;
    assert!(refusal().await.contains("upgrade orch"));
}
