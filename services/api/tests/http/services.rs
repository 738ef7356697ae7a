//! The service catalog, read through Nomad's routes and through a node's requests.

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use orch_model::alloc::{Outcome, Placement, StopCause, StopOrder};
use orch_model::deployment::{Deployment, DeploymentStatus, GroupProgress};
use orch_model::id::RegistrationId;
use orch_model::job::{Listing, Provider};
use orch_model::query::{Answer as QueryAnswer, Query};
use orch_model::service::{CheckReport, CheckStatus, ServiceReport};
use orch_model::{DeploymentId, EvalId, Event, Index, JobKey, Subject, Timestamp};
use serde_json::{Value, json};

use crate::fixture::*;
use crate::variables::send_template_query;

fn web() -> JobKey {
    JobKey::in_default_namespace("web")
}

/// Returns a report of the service `web` at `127.0.0.NUMBER`, with the tag `copy-NUMBER` and one check.
pub fn report(number: u32, status: CheckStatus) -> ServiceReport {
    let tags = vec!["http".into(), format!("copy-{number}")];
    let listing = Listing { tags, canary_tags: vec!["canary".into()], ..Listing::default() };
    let check =
        CheckReport { name: "alive".into(), status, since: Timestamp::default(), output: "".into(), advisory: false };
    let address = format!("127.0.0.{number}").into();
    let provider = [Provider::Consul, Provider::Nomad][number as usize % 2];
    ServiceReport {
        name: "web".into(),
        provider,
        task: None,
        address,
        port: Some(20_000),
        listing,
        checks: vec![check],
    }
}

/// Appends the node's report that alloc `number` has these services.
pub fn report_services(fixture: &Fixture, number: u32, services: impl Into<Arc<[ServiceReport]>>) -> Index {
    let event = Event::AllocServicesChanged { alloc: alloc(number), job: web(), services: services.into() };
    fixture.append(Subject::Report(NODE), vec![event])
}

/// Adds a node, the job `web`, and one alloc for each status, numbered from 1.
pub fn populate(fixture: &Fixture, api: &Server, statuses: &[CheckStatus]) {
    fixture.add_node();
    api.register("web");
    for (number, &status) in (1..).zip(statuses) {
        fixture.place([api.placement("web", number)]);
        report_services(fixture, number, [report(number, status)]);
    }
}

fn order_to_stop(fixture: &Fixture, number: u32) -> Index {
    let order = StopOrder { eval: EvalId::from_u128(1), cause: StopCause::Requested, skip_shutdown_delay: false };
    fixture.append(Subject::Assign(NODE), vec![Event::AllocStopOrdered { alloc: alloc(number), job: web(), order }])
}

fn addresses(api: &Server, query: &str) -> Value {
    column(&api.get(&format!("/v1/service/web?{query}")).json(), "Address")
}

#[test]
fn instances_of_both_providers_are_listed_whatever_their_checks_say() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[CheckStatus::Passing, CheckStatus::Critical]);
    let tags = ["copy-1", "copy-2", "http"];
    let listed = json!([{"Namespace": "default", "Services": [{"ServiceName": "web", "Tags": tags}]}]);
    assert_eq!(api.get("/v1/services").json(), listed);
    let instances = api.get("/v1/service/web").json();
    assert_eq!(column(&instances, "Address"), json!(["127.0.0.1", "127.0.0.2"]));
    assert_eq!(instances[0]["ID"], format!("_nomad-task-{}-group-g-web-http", alloc(1)));
    assert_eq!(api.get("/v1/job/web/services").json(), instances);
    assert_eq!(api.get(&format!("/v1/allocation/{}/services", alloc(2))).json(), json!([instances[1]]));
    for path in ["/v1/service/other", "/v1/service/WEB", "/v1/service/web?namespace=other"] {
        assert_eq!(api.get(path).json(), json!([]));
    }
    api.get("/v1/job/other/services").assert_fails(404, "job not found");
}

#[test]
fn an_instance_leaves_with_its_stop_order_its_end_or_its_node() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[CheckStatus::Passing; 3]);
    let whole = api.get("/v1/service/web").index();
    let changed = api.start_get(&format!("/v1/service/web?index={whole}"));
    order_to_stop(&fixture, 1);
    assert!(!changed().contains("127.0.0.1"));
    // A report that was already in flight does not bring the instance back.
    report_services(&fixture, 1, [report(1, CheckStatus::Warning)]);
    let ended = Event::AllocEnded { alloc: alloc(2), job: web(), outcome: Outcome::Failed, tasks: [].into() };
    fixture.append(Subject::Report(NODE), vec![ended]);
    assert_eq!(addresses(&api, ""), json!(["127.0.0.3"]));

    let changed = api.start_get(&format!("/v1/services?index={}", api.get("/v1/services").index()));
    let as_of = fixture.append(Subject::Plan, vec![Event::NodeMarkedDown { node: NODE }]);
    assert!(changed().ends_with("[]"));
    let synced = Event::NodeSynced { node: NODE, registration: RegistrationId::from_u128(1), pages: 0, as_of };
    fixture.append(Subject::Assign(NODE), vec![synced]);
    assert_eq!(addresses(&api, ""), json!(["127.0.0.3"]));
    assert_eq!(addresses(&api, &format!("at={whole}")), json!(["127.0.0.1", "127.0.0.2", "127.0.0.3"]));
}

#[test]
fn a_key_keeps_its_choice_while_other_instances_leave() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[CheckStatus::Passing; 4]);
    let choices: Vec<_> = (0..16).map(|key| addresses(&api, &format!("choose=1%7C{key}"))).collect();
    assert!(
        choices.iter().all(|choice| choice.as_array().unwrap().len() == 1)
            && choices.iter().any(|choice| *choice != choices[0])
    );
    order_to_stop(&fixture, 1);
    for (key, before) in choices.iter().enumerate().filter(|(_, choice)| choice[0] != "127.0.0.1") {
        assert_eq!(addresses(&api, &format!("choose=1%7C{key}")), *before);
    }
    api.get("/v1/service/web?choose=1").assert_fails(400, "a number and a key");
}

#[test]
fn a_canary_has_its_own_tags_until_it_is_promoted() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[]);
    let placement = Placement { canary: true, ..api.placement("web", 1) };
    let deployment = |promoted| {
        let groups = [("g".into(), GroupProgress { canaries: 1, promoted, ..GroupProgress::default() })].into();
        let deployment = DeploymentId::from_u128(1);
        let status = DeploymentStatus::Running;
        let Placement { incarnation, version, .. } = placement;
        Arc::new(Deployment { deployment, job: web(), incarnation, version, status, groups })
    };
    fixture.append(Subject::Plan, vec![Event::DeploymentStarted(deployment(false))]);
    fixture.place([placement.clone()]);
    report_services(&fixture, 1, [report(1, CheckStatus::Pending)]);
    let read = |after| {
        let reading = fixture
            .runtime
            .block_on(send_template_query(&fixture, Query::Service { name: "Web".into() }, after))
            .unwrap();
        let Some(QueryAnswer::Service(mut instances)) = reading.answer else { panic!("no answer") };
        (reading.index, instances.remove(0))
    };
    let (index, instance) = read(None);
    assert_eq!((instance.tags, instance.status), (vec!["canary".to_owned()], CheckStatus::Critical));
    fixture.append(Subject::Plan, vec![Event::DeploymentProgressed(deployment(true))]);
    assert_eq!(read(Some(index)).1.tags, ["http", "copy-1"]);
}

#[test]
fn the_event_stream_reports_each_registration_and_deregistration() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[CheckStatus::Pending; 2]);
    report_services(&fixture, 1, [report(1, CheckStatus::Passing)]);
    order_to_stop(&fixture, 2);
    report_services(&fixture, 2, []);
    fixture.append(Subject::Plan, vec![Event::NodeMarkedDown { node: NODE }]);

    let stream = api.open("GET", "/v1/event/stream?index=1&topic=Service:web", &[], b"").into_body().into_reader();
    let frames = BufReader::new(stream).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let events = frames.filter_map(|frame| frame["Events"].as_array().cloned()).flatten();
    let summaries: Vec<_> =
        events.take(4).map(|event| json!([event["Type"], event["Payload"]["Service"]["Address"]])).collect();
    let registered = "ServiceRegistration";
    let deregistered = "ServiceDeregistration";
    assert_eq!(
        json!(summaries),
        json!([
            [registered, "127.0.0.1"],
            [registered, "127.0.0.2"],
            [deregistered, "127.0.0.2"],
            [deregistered, "127.0.0.1"]
        ])
    );
}
