//! What is refused under overload, and what is still served.

use std::io::{Read, Write};
use std::net::TcpStream;

use orch_api::limits::{ALL_BODIES_BYTES, BODY_BYTES, FILTERS, HEAVY_BODIES_BYTES};
use orch_harness::until;
use orch_model::eval::{Evaluation, Trigger};
use orch_model::{EvalId, Event, Incarnation, JobKey, Subject};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::fixture::{job, start};

#[test]
fn stalled_bodies_are_evicted() {
    let (_fixture, api) = start();
    let send_all_but_the_end = |_| {
        let mut client = TcpStream::connect(api.address).unwrap();
        let head = format!("PUT /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: {BODY_BYTES}\r\n\r\n");
        client.write_all(&[head.as_bytes(), &vec![b' '; BODY_BYTES - 1]].concat()).unwrap();
        client
    };
    let stalled: Vec<_> = (0..ALL_BODIES_BYTES / BODY_BYTES).map(send_all_but_the_end).collect();

    api.register("small");
    let large = json!({"Job": job("large"), "Unknown": " ".repeat(BODY_BYTES / 2)});
    until("a large body to be accepted", || (api.put("/v1/jobs", large.clone()).status == 200).then_some(()));
    let finish = |mut client: TcpStream| {
        let mut response = [0; 12];
        client.write_all(b" ").and_then(|()| client.read_exact(&mut response)).unwrap();
        response.ends_with(b"429")
    };
    let refused = stalled.into_iter().map(finish).filter(|&is_refused| is_refused).count();
    assert!(refused >= (ALL_BODIES_BYTES - HEAVY_BODIES_BYTES.each) / BODY_BYTES, "{refused}");
}

#[test]
fn costly_filters_and_job_files_do_not_block_light_ones() {
    let (_fixture, api) = start();
    let mut wide = job("wide");
    wide["Meta"] = Value::Object((0..40).map(|number| (number.to_string(), "x".repeat(5_000).into())).collect());
    api.put("/v1/jobs", json!({"Job": wide})).json();
    // Each of these filters would run until its time limit of 20 s. There are more of them than one client may run at
    // once.
    let search = "any Meta as a { any Meta as b { any Meta as _, c { c matches `(x|y){200}[^x]` } } }";
    let request = format!("GET /v1/jobs?filter={} HTTP/1.0\r\n\r\n", utf8_percent_encode(search, NON_ALPHANUMERIC));
    let send_filter = |_| {
        TcpStream::connect(api.address).and_then(|mut client| client.write_all(request.as_bytes()).map(|()| client))
    };
    let costly: Vec<_> = (0..FILTERS.all).map(|number| send_filter(number).unwrap()).collect();

    api.register("small");
    assert_eq!(api.put("/v1/jobs/parse", json!({"JobHCL": "job \"small\" {}"})).json()["ID"], "small");
    let computing = "locals { a = [for a in range(300) : range(300)] }\njob \"computing\" { name = length(local.a) }";
    assert_eq!(api.put("/v1/jobs/parse", json!({"JobHCL": computing})).json()["Name"], "300");
    let is_unanswered = |client: &TcpStream| client.set_nonblocking(true).and_then(|()| client.peek(&mut [0])).is_err();
    assert!(costly.iter().any(is_unanswered));
    drop(costly);
    assert_eq!(api.get("/v1/jobs?filter=ID==small").json()[0]["ID"], "small");
}

#[test]
fn no_new_work_is_taken_while_too_much_awaits_a_scheduler() {
    let (fixture, api) = start();
    api.register("web");
    let other = JobKey::in_default_namespace("other");
    let incarnation = Incarnation::from_u128(1);
    let evals: Vec<_> = (0..10_000).map(EvalId::from_u128).collect();
    let open = |&eval| {
        Event::EvalCreated(Evaluation { eval, job: other.clone(), incarnation, trigger: Trigger::JobRegistered })
    };
    for some in evals.chunks(2_000) {
        fixture.append(Subject::Intent, some.iter().map(open).collect());
    }
    api.get("/v1/job/web").json();

    api.put("/v1/jobs", json!({"Job": job("late")})).assert_fails(429, "await a scheduler");
    api.delete("/v1/job/web").json();
    fixture.append(Subject::Gc, vec![Event::EvalsCollected { job: other, evals }]);
    api.get("/v1/job/web").json();
    api.register("late");
}
