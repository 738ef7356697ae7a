//! Variables: their routes, their access rules, and what a task may read of them.

use orch_model::query::{Answer as QueryAnswer, Query, QueryReply};
use orch_model::secret::Secret;
use orch_model::{Index, NodeId};
use orch_rpc::lookup::{Lookup, LookupError, ReadCluster};
use serde_json::{Value, json};

use crate::acl::{bootstrap, serve_with_acls};
use crate::fixture::*;

fn items(value: &str) -> Value {
    json!({"Items": {"value": value}})
}

fn conflict(reply: Reply) -> Value {
    assert_eq!(reply.status, 409, "{}", reply.text);
    serde_json::from_str(&reply.text).unwrap()
}

#[test]
fn a_variable_is_sealed_checked_and_kept_in_history() {
    let (fixture, api) = start();
    let first = api.put("/v1/var/app/db?cas=0", json!({"Items": {"password-name": "hunter2"}})).json();
    assert_eq!(api.get("/v1/var/app/db").json(), first);
    assert_eq!(conflict(api.put("/v1/var/app/db?cas=0", items("other"))), first);
    assert_eq!(conflict(api.put("/v1/var/absent?cas=5", items("other")))["ModifyIndex"], 0);

    let at = &first["ModifyIndex"];
    let second = api.put(&format!("/v1/var/app/db?cas={at}"), items("changed")).json();
    assert_eq!((&second["CreateIndex"], &second["CreateTime"]), (at, &first["CreateTime"]));
    assert_eq!(conflict(api.delete(&format!("/v1/var/app/db?cas={at}"))), second);
    assert_eq!(api.get(&format!("/v1/var/app/db?at={at}")).json(), first);
    assert_eq!(api.delete(&format!("/v1/var/app/db?cas={}", second["ModifyIndex"])).status, 204);
    assert_eq!(api.delete("/v1/var/app/db").status, 204);
    api.get("/v1/var/app/db").assert_fails(404, "variable not found");
    api.get(&format!("/v1/var/app/db?at={at}")).assert_fails(404, "variable not found");

    let records: Vec<u8> = fixture.log.entries().unwrap().iter().flat_map(|entry| entry.record.encode()).collect();
    let everywhere = format!("{}{}", api.get("/v1/orch/events").text, String::from_utf8_lossy(&records));
    assert!(everywhere.contains("app/db") && !everywhere.contains("hunter2") && !everywhere.contains("password-name"));
}

#[test]
fn of_racing_writes_that_check_one_index_one_wins() {
    let (_fixture, api) = start();
    let mut statuses = std::thread::scope(|threads| {
        let racers = [(); 8].map(|()| threads.spawn(|| api.put("/v1/var/leader?cas=0", items("me")).status));
        racers.map(|racer| racer.join().unwrap())
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 409, 409, 409, 409, 409, 409, 409]);
}

#[test]
fn variables_are_listed_paged_and_waited_for() {
    let (_fixture, api) = start();
    let appears = api.start_get(&format!("/v1/var/a/2?index={}", api.get("/v1/var/a/2").index()));
    for path in ["b", "a/1", "a/2"] {
        api.put(&format!("/v1/var/{path}"), items(path)).json();
    }
    assert!(appears().contains(r#""value":"a/2""#));
    let page = api.get("/v1/vars?prefix=a/&per_page=1");
    assert_eq!((page.header("x-nomad-nexttoken"), page.json()[0].get("Items")), (Some("default.a/2"), None));
    assert_eq!(column(&api.get("/v1/vars?namespace=*&next_token=default.a/2").json(), "Path"), json!(["a/2", "b"]));

    let disappears = api.start_get(&format!("/v1/var/b?index={}", api.get("/v1/var/b").index()));
    api.delete("/v1/var/b");
    assert!(disappears().contains("variable not found"));
}

#[test]
fn a_bad_variable_is_refused_and_appends_nothing() {
    let (fixture, api) = start();
    api.put("/v1/var/largest", items(&"x".repeat(64 * 1024 - 5))).json();
    api.put("/v1/var/consul/kv/example.org/a%20b.pem", items("")).json();
    let events = fixture.event_count();
    for (path, body, expected) in [
        ("a.b", items("v"), "letters, digits"),
        (&*"a".repeat(129), items("v"), "at most 128"),
        ("nomad/other", items("v"), "nomad/jobs"),
        ("consul/kv/a%0Ab", items("v"), "printable"),
        ("consul/kv/a", json!({"Items": {"other": "v"}}), "`value`"),
        ("a", json!({"Items": {}}), "at least one item"),
        ("a", json!({"Items": {"n": 1}}), "JSON"),
        ("a", items(&"x".repeat(64 * 1024)), "65536 bytes"),
        ("a", items(&"\0".repeat(60 * 1024)), "split it"),
        ("a?lock-acquire", items("v"), "locks"),
        ("a?cas=x", items("v"), "cas"),
        ("a?namespace=*", items("v"), "one namespace"),
        ("a?namespace=none", items("v"), "does not exist"),
    ] {
        api.put(&format!("/v1/var/{path}"), body).assert_fails(400, expected);
    }
    assert_eq!(fixture.event_count(), events);
}

#[test]
fn a_policy_decides_by_path_in_the_present_and_in_history() {
    let (fixture, _) = start();
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let at =
        ["open/a", "drop/a", "closed/a"].map(|path| root.put(&format!("/v1/var/{path}"), items("hunter2")).index())[2];
    let rules = r#"namespace "default" {
        policy = "read"
        variables {
          path "open/*" { capabilities = ["read", "destroy"] }
          path "drop/*" { capabilities = ["write", "list"] }
        }
    }"#;
    let user = root.issue_token("user", rules);
    assert_eq!(user.get("/v1/var/open/a").json()["Items"]["value"], "hunter2");
    assert_eq!(column(&user.get("/v1/vars").json(), "Path"), json!(["drop/a", "open/a"]));
    for path in
        ["drop/a".to_owned(), "closed/none".to_owned(), format!("closed/a?at={at}"), "closed/a?index=999".into()]
    {
        user.get(&format!("/v1/var/{path}")).assert_fails(403, "read on the variable's path");
    }
    user.put("/v1/var/open/a", items("v")).assert_fails(403, "write");
    user.send("DELETE", "/v1/var/drop/a?cas=1", "").assert_fails(403, "destroy");
    assert_eq!(conflict(user.put("/v1/var/drop/a?cas=0", items("v"))).get("Items"), None);
    assert_eq!(user.send("DELETE", "/v1/var/open/a", "").status, 204);

    let seen = user.get("/v1/orch/events").text;
    assert!(seen.contains("open/a") && !seen.contains("drop/a") && !seen.contains("closed/a"), "{seen}");
}

/// Sends a template query for task `t` of alloc 1.
pub async fn send_template_query(
    fixture: &Fixture,
    query: Query,
    after: Option<Index>,
) -> Result<QueryReply, LookupError> {
    let question = ReadCluster { task: "t".into(), query: query.clone(), after };
    Lookup { alloc: alloc(1), question }.send(&fixture.bus, NODE).await
}

fn with_a_task() -> (Fixture, Server) {
    let (fixture, api) = start();
    fixture.add_node();
    api.register("web");
    fixture.place([api.placement("web", 1)]);
    (fixture, api)
}

#[test]
fn a_task_reads_its_own_paths_and_consuls_keys() {
    let (fixture, api) = with_a_task();
    for path in ["nomad/jobs/web", "nomad/jobs/web/g/t", "nomad/jobs/web2", "consul/kv/db/user", "consul/kv/other"] {
        api.put(&format!("/v1/var/{path}"), items(path)).json();
    }
    let read = |query| {
        fixture.runtime.block_on(send_template_query(&fixture, query, None)).map(|reading| reading.answer.unwrap())
    };
    let own = Query::Variable { path: "nomad/jobs/web".into() };
    let Ok(QueryAnswer::Variable(Some(opened))) = read(own.clone()) else { panic!("no variable") };
    assert_eq!(opened.items["value"].expose(), "nomad/jobs/web");
    assert_eq!(read(Query::Variable { path: "nomad/jobs/web/g".into() }), Ok(QueryAnswer::Variable(None)));
    assert_eq!(read(Query::Variable { path: "nomad/jobs/web2".into() }), Err(LookupError::NotEntitled));
    let Ok(QueryAnswer::Variables(listed)) = read(Query::Variables { prefix: "nomad".into() }) else {
        panic!("no list")
    };
    assert_eq!(
        Vec::from_iter(listed.iter().map(|metadata| &metadata.key.path)),
        ["nomad/jobs/web", "nomad/jobs/web/g/t"]
    );

    let user = Secret::new("consul/kv/db/user");
    assert_eq!(read(Query::Key { key: "/db/user".into() }), Ok(QueryAnswer::Key(Some(user.clone()))));
    assert_eq!(read(Query::Tree { prefix: "db/".into() }), Ok(QueryAnswer::Tree([("db/user".into(), user)].into())));

    let from = |node, task: &str| {
        let question = ReadCluster { task: task.into(), query: own.clone(), after: None };
        fixture.runtime.block_on(Lookup { alloc: alloc(1), question }.send(&fixture.bus, node))
    };
    assert_eq!(from(NodeId::from_u128(9), "t"), Err(LookupError::NotLive));
    assert_eq!(from(NODE, "other"), Err(LookupError::NotEntitled));

    for number in 0..17 {
        api.put(&format!("/v1/var/consul/kv/large/{number}"), items(&"x".repeat(63 * 1024))).json();
    }
    assert!(matches!(read(Query::Tree { prefix: "large/".into() }), Err(LookupError::TooLarge { .. })));
}

#[test]
fn queries_wait_for_a_change_and_hold_up_no_other() {
    let (fixture, api) = with_a_task();
    let query = || Query::Key { key: "flag".into() };
    let before = fixture.runtime.block_on(send_template_query(&fixture, query(), None)).unwrap();
    assert_eq!(before.answer, Some(QueryAnswer::Key(None)));

    let wait = async || loop {
        if let Some(reply) = send_template_query(&fixture, query(), Some(before.index)).await.unwrap().answer {
            return reply;
        }
    };
    fixture.runtime.block_on(async {
        let mut waiting =
            std::pin::pin!(futures_util::future::join_all((0..=orch_api::limits::LOOKUPS).map(|_| wait())));
        tokio::select! {
            biased;
            _ = &mut waiting => panic!("nothing has changed"),
            nodes = send_template_query(&fixture, Query::Nodes, None) => {
                assert!(matches!(nodes.unwrap().answer, Some(QueryAnswer::Nodes(_))));
            }
        }
        api.put("/v1/var/consul/kv/flag", items("on")).json();
        assert!(waiting.await.into_iter().all(|reply| reply == QueryAnswer::Key(Some(Secret::new("on")))));
    });
    // An index beyond the log's end, as a node may have after a restore, is answered at once.
    assert!(
        fixture
            .runtime
            .block_on(send_template_query(&fixture, query(), Some(Index(1 << 40))))
            .unwrap()
            .answer
            .is_some()
    );
}
