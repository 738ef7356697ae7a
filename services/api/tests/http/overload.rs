//! What is refused when too much waits, and what still goes through.

use std::io::{Read, Write};
use std::net::TcpStream;

use orch_events::eval::{Evaluation, Trigger};
use orch_events::{EvalId, Event, Incarnation, JobKey, Subject};
use orch_harness::until;
use serde_json::json;

use crate::site::{job, start};

#[test]
fn bodies_beyond_their_room_are_refused_until_there_is_room_again() {
    let (_site, api) = start();
    api.register("web");
    let announce_a_large_body = |_| {
        let mut client = TcpStream::connect(api.address).unwrap();
        let head =
            "PUT /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4194304\r\nExpect: 100-continue\r\n\r\n";
        client.write_all(head.as_bytes()).unwrap();
        // It is told to continue once it has its room.
        client.read_exact(&mut [0; 12]).unwrap();
        client
    };
    let slow: Vec<_> = (0..32).map(announce_a_large_body).collect();

    let submit = || api.put("/v1/jobs", json!({"Job": job("late")}));
    submit().fails(429, "bytes of requests");
    assert_eq!(submit().header("retry-after"), Some("1"));
    api.delete("/v1/job/web").json();
    drop(slow);
    until("room for a body", || (submit().status == 200).then_some(()));
}

#[test]
fn no_new_work_is_taken_while_too_much_awaits_a_scheduler() {
    let (site, api) = start();
    api.register("web");
    let (other, incarnation) = (JobKey::in_default_namespace("other"), Incarnation::from_u128(1));
    let evals: Vec<_> = (0..10_000).map(EvalId::from_u128).collect();
    let open = |&eval| {
        Event::EvalCreated(Evaluation { eval, job: other.clone(), incarnation, trigger: Trigger::JobRegistered })
    };
    for some in evals.chunks(2_000) {
        site.append(Subject::Intent, some.iter().map(open).collect());
    }
    api.get("/v1/job/web").json();

    api.put("/v1/jobs", json!({"Job": job("late")})).fails(429, "await a scheduler");
    api.delete("/v1/job/web").json();
    site.append(Subject::Gc, vec![Event::EvalsCollected { job: other, evals }]);
    api.get("/v1/job/web").json();
    api.register("late");
}
