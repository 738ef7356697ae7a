//! The keyring on a real cluster: rotation under load, and recovery after a key is lost.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, text};
use serde_json::{Value, json};

use crate::templates::{WORD, set_word, template};

pub fn set_variable(api: &Api, path: &str, value: &str) -> Value {
    api.put(&format!("var/{path}"), &json!({"Items": {"value": value}}))
}

pub fn variable(api: &Api, path: &str) -> String {
    text(&api.get(&format!("var/{path}"))["Items"]["value"]).to_owned()
}

pub fn active_key(api: &Api) -> String {
    text(&api.orchctl(&["keyring", "list", "--json"]).json()[0]["KeyID"]).to_owned()
}

/// Returns the keys in a key file, each in hexadecimal.
fn keys_in(file: &Path) -> Vec<String> {
    fs::read_to_string(file).unwrap_or_default().lines().skip(1).map(String::from).collect()
}

fn all_bytes_in(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| all_bytes_in(&entry.path())).collect(),
        // Only the first MiB is read. The rest of a larger file is space that a store has preallocated.
        Err(_) if path.is_file() => fs::File::open(path).map_or(Vec::new(), |file| read_all(file.take(1 << 20))),
        Err(_) => Vec::new(),
    }
}

fn read_all(mut from: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = from.read_to_end(&mut bytes);
    bytes
}

fn contains_key(haystack: &[u8], hexadecimal: &str) -> bool {
    let byte = |at| u8::from_str_radix(&hexadecimal[at..at + 2], 16).expect("a key is hexadecimal");
    let raw: Vec<u8> = (0..hexadecimal.len()).step_by(2).map(byte).collect();
    [hexadecimal.as_bytes(), &raw].iter().any(|key| haystack.windows(key.len()).any(|window| window == *key))
}

/// Records the traffic on every subject, as any node could on a NATS server that requires no credential.
struct TrafficRecorder(TcpStream, JoinHandle<Vec<u8>>);

impl TrafficRecorder {
    fn on(url: &str) -> Self {
        let mut socket = TcpStream::connect(url.rsplit(['/', '@']).next().expect("an address")).expect("NATS is up");
        socket.write_all(b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB > 1\r\n").expect("NATS is up");
        let reading = socket.try_clone().expect("a spare descriptor");
        Self(socket, thread::spawn(|| read_all(reading)))
    }

    fn finish(self) -> Vec<u8> {
        self.0.shutdown(Shutdown::Both).expect("it was still connected");
        self.1.join().expect("reading does not panic")
    }
}

#[test]
fn a_rotation_under_load_fails_no_request_restarts_no_task_and_shows_no_key() {
    let mut cluster = Cluster::on_nats(1);
    let first_key = cluster.dir().join("first.key");
    let flag = format!("--key-file={}", first_key.display());
    let recorder = TrafficRecorder::on(&cluster.nats().url());
    cluster = cluster.with(Role::Server, "server", &[&flag]).with(Role::Api, "second", &[&flag]);
    cluster = cluster.with(Role::Api, "offline", &[&flag]).with(Role::Node, "n1", &[]).ready();
    let [api, second, offline] = ["server", "second", "offline"].map(|name| cluster.service(name).api());
    set_word(&api, "sesame");
    let overwritten = set_variable(&api, "history", "earlier")["ModifyIndex"].to_string();
    set_variable(&api, "history", "later");
    let job = Job::service("web", FOREVER).set_in_tasks("Templates", json!([template(WORD, "local/word", json!({}))]));
    api.run(&job);
    let tasks = cluster.wait_for_tasks("web", 1);
    let old = active_key(&api);
    let offline_dir = cluster.service("offline").data_dir().to_owned();
    until("the api services to know each other", || offline_dir.join("peer-key").exists().then_some(()));
    cluster.service("offline").kill();

    let is_done = AtomicBool::new(false);
    let written = thread::scope(|threads| {
        let load = threads.spawn(|| {
            let write = |number: &usize| {
                let path = format!("var/load/{number}");
                second.call("PUT", &path, &json!({"Items": {"value": number.to_string()}}).to_string()).json();
                api.call("GET", &path, "").json();
            };
            (0..2_000).inspect(write).take_while(|_| !is_done.load(Ordering::Relaxed)).count()
        });
        let rotated = api.orchctl(&["keyring", "rotate"]);
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(rotated.stderr, "");
        assert!(rotated.ok().contains("Take a new backup"));
        load.join().unwrap()
    });
    let past = || second.orchctl(&["var", "get", "history", "--at", &overwritten]);
    assert!(past().ok().contains("earlier"));
    let removed = second.orchctl(&["keyring", "remove", &old]);
    assert!(removed.code == Some(0) && removed.stderr.contains("first.key still holds a removed key"), "{removed:?}");
    assert!(past().stderr.contains("was removed from the keyring"));

    cluster.service("offline").start();
    assert_eq!(variable(&offline, "history"), "later");
    for service in cluster.services().filter(|service| service.role().serves_http()) {
        service.kill();
    }
    cluster.service("offline").delete_state().start();
    for number in 0..written {
        assert_eq!(variable(&offline, &format!("load/{number}")), number.to_string());
    }
    assert_eq!((&offline.get("job/web")["Version"], cluster.tasks("web")), (&json!(0), tasks));

    let new_keys = keys_in(&offline_dir.join("key"));
    assert!(new_keys.len() == 1 && new_keys != keys_in(&first_key));
    let mut seen = recorder.finish();
    assert!(String::from_utf8_lossy(&seen).contains("orch-bus.keys"));
    seen.extend([cluster.nats().store_dir(0), cluster.dir().join("n1")].iter().flat_map(|dir| all_bytes_in(dir)));
    seen.extend(cluster.services().flat_map(|service| service.log().into_bytes()));
    let keys = [new_keys, keys_in(&first_key), keys_in(&offline_dir.join("peer-key"))].concat();
    assert!(!keys.iter().any(|key| contains_key(&seen, key)));
}

#[test]
fn a_lost_key_shows_in_health_and_a_forced_rotation_goes_on_without_it() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).ready();
    let api = cluster.api();
    let file = cluster.service("server").data_dir().join("key");
    set_variable(&api, "found", "again");
    set_variable(&api, "replaced", "old");
    let lost = active_key(&api);
    let copy = fs::read(&file).unwrap();
    cluster.service("server").kill();
    fs::remove_file(&file).unwrap();
    cluster.service("server").start();

    let missing_key = format!("lacks the log's key {lost}");
    let health = || api.try_call("GET", "agent/health", "").ok();
    until("health to name the key", || {
        health().filter(|reply| reply.status == 503 && reply.body.contains(&missing_key))
    });
    for command in [&["status"][..], &["keyring", "rotate"], &["var", "put", "new", "a=b"]] {
        let output = api.orchctl(command);
        let printed = format!("{}{}", output.stdout, output.stderr);
        assert!(
            output.code == Some(1) && printed.contains(&missing_key) && printed.contains("rotate --force"),
            "{output:?}"
        );
    }
    let backup = cluster.dir().join("keyless.backup");
    let backed_up = api.orchctl(&["log", "backup", backup.to_str().unwrap()]);
    assert!(backed_up.code == Some(1) && backed_up.stderr.contains(&lost) && backup.exists(), "{backed_up:?}");

    assert!(api.orchctl(&["keyring", "rotate", "--force"]).ok().contains("replaced"));
    assert_eq!(api.call("GET", "agent/health", "").status, 200);
    assert_eq!(api.call("GET", "var/found", "").status, 410);
    api.orchctl(&["var", "put", "--force", "replaced", "value=new"]).ok();
    assert_eq!(variable(&api, "replaced"), "new");
    assert!(api.orchctl(&["keyring", "remove", &lost]).stderr.contains("still needed by 1 of the live secrets"));

    // A lost key that is found again is loaded without a restart, even if the file that it is in overwrites the file
    // with the newer key.
    fs::write(&file, copy).unwrap();
    api.wait_for("var/found", |found| found["Items"]["value"] == "again");
    api.wait_for("orch/keyring", |keys| keys[1]["Secrets"] == 0);
    api.orchctl(&["keyring", "remove", &lost]).ok();
    cluster.service("server").restart();
    assert_eq!([variable(&api, "found"), variable(&api, "replaced")], ["again", "new"]);
}

#[test]
fn status_names_another_api_service_that_lacks_the_key() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Api, "keyless", &[]).ready();
    let api = cluster.api();
    set_variable(&api, "secret", "sesame");
    let missing_key = format!("keyless: this api service lacks the log's key {}", active_key(&api));
    until("status to fail", || {
        Some(api.orchctl(&["status"])).filter(|output| output.code == Some(1) && output.stderr.contains(&missing_key))
    });
}
