//! Artifact downloads, from servers that the tests start on loopback.

use std::fs;

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, example, text};
use serde_json::{Value, json};

use crate::file_server::{Server, create_site, self_signed, with_certificate};
use crate::templates::wait_for_event;

/// Returns a batch job that downloads `artifacts`, and is neither restarted nor rescheduled.
pub fn artifact_job(id: &str, script: &str, artifacts: Value) -> Job {
    Job::batch(id, script).no_restarts().no_reschedules().set_in_tasks("Artifacts", artifacts)
}

#[test]
fn downloads_are_checked_and_unpacked_once() {
    let mut cluster = Cluster::with_nodes(1);
    let script = "mkdir top; echo '{{ env `NOMAD_JOB_ID` }}' > top/a; tar czf a.tgz top; \
        echo plain > b; sha256sum a.tgz b > sums";
    let directory = create_site(&cluster, script);
    let api = cluster.api();
    let plain = Server::start(&directory, None);
    let secure = Server::start(&directory, Some(self_signed()));
    let artifacts = json!([
        {
            "GetterSource": format!("{}/moved/a.tgz", plain.url),
            "GetterOptions": {"checksum": format!("file:{}/sums", plain.url)},
            "GetterHeaders": {"X-Job": "job ${NOMAD_JOB_ID}"},
        },
        {
            "GetterSource": format!("{}/b?checksum=md5:5839145a19c13f3ffb0a3b9527e0a912", secure.url),
            "GetterInsecure": true, "GetterMode": "file", "RelativeDest": "${NOMAD_ALLOC_DIR}/data/renamed",
        },
    ]);
    let job = Job::service("web", &format!("cat local/top/a ../alloc/data/renamed >> $MARKERS/seen; {FOREVER}"));
    let job = job.set_in_tasks("Templates", json!([{"SourcePath": "local/top/a", "DestPath": "local/top/a"}]));
    api.run(&job.set_in_tasks("Artifacts", artifacts));
    assert_eq!(cluster.wait_for_marker("seen", 2), ["web", "plain"]);

    let alloc = api.wait_for_allocs("web", "running", 1)[0]["ID"].take();
    cluster.service("n1").kill().delete_state().start();
    let restart = || api.try_call("PUT", &format!("client/allocation/{}/restart", text(&alloc)), "{}").ok();
    until("the new agent to take a restart", || restart().filter(|reply| reply.status == 200));
    assert_eq!(cluster.wait_for_marker("seen", 4)[2..], ["web", "plain"]);
    assert_eq!((plain.count("GET /a.tgz "), plain.count("x-job: job web"), secure.count("GET /b ")), (1, 3, 1));
}

#[test]
fn headers_and_credentials_go_only_to_the_sources_own_server() {
    let cluster = Cluster::with_nodes(1);
    let directory = create_site(&cluster, "echo a > a");
    let api = cluster.api();
    let own = Server::start(&directory, None);
    let other = Server::start(&directory, None);
    let source = format!("{}/moved/away/{}/a", own.url.replace("//", "//me:p%40ss@"), other.url.replace("http://", ""));
    let artifact = json!({"GetterSource": source, "GetterHeaders": {"X-Token": "t"}});
    api.run(&artifact_job("far", "cat local/a > $MARKERS/seen", json!([artifact])));
    assert_eq!(cluster.wait_for_marker("seen", 1), ["a"]);
    // The Base64 text decodes to `me:p@ss`.
    assert_eq!([own.count("x-token: t"), own.count("authorization: Basic bWU6cEBzcw==")], [2, 2]);
    assert_eq!([other.count("GET /a "), other.count("x-token"), other.count("authorization")], [1, 0, 0]);
    let reads = api.orchctl(&["audit", "--kind", "CredentialRead"]).ok();
    assert!(reads.contains("node:n1") && reads.contains("job far") && !reads.contains("p@ss"), "{reads}");
}

#[test]
fn a_failure_says_why_and_follows_the_restart_policy() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let cluster = cluster.with(Role::Node, "n1", &["--artifact-max-mb", "1"]).ready();
    let directory = create_site(&cluster, "echo a > a; head -c 2000000 /dev/zero > large");
    let api = cluster.api();
    let plain = Server::start(&directory, None);
    let secure = Server::start(&directory, Some(self_signed()));
    for (id, source, reason) in [
        ("sum", format!("{}/a?checksum=md5:{}", plain.url, "0".repeat(32)), "its checksum is"),
        ("large", format!("{}/large", plain.url), "--artifact-max-mb"),
        ("untrusted", format!("{}/a", secure.url), "certificate"),
        ("clone", format!("git::{}/none.git", plain.url.replace("//", "//me:hunter2@")), "git failed"),
    ] {
        api.run(&artifact_job(id, "echo >> $MARKERS/ran", json!([{"GetterSource": source}])));
        wait_for_event(&api, id, reason);
        assert!(!api.wait_for_allocs(id, "failed", 1)[0]["TaskStates"].to_string().contains("hunter2"));
    }
    assert!(cluster.marker("ran").is_empty());

    let late = artifact_job("late", "true", json!([{"GetterSource": format!("{}/late", plain.url)}]));
    api.run(&late.quick_restarts());
    wait_for_event(&api, "late", "the server answered 404");
    fs::write(directory.join("late"), "").unwrap();
    api.wait_for_allocs("late", "complete", 1);
}

#[test]
fn root_certificates_that_could_not_be_read_are_read_again() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let roots = cluster.dir().join("roots.pem");
    let (tls, certificate) = with_certificate();
    let node = cluster.add(Role::Node, "n1", &[]);
    node.env.extend([("SSL_CERT_FILE".into(), roots.display().to_string()), ("SSL_CERT_DIR".into(), String::new())]);
    node.start();
    let cluster = cluster.ready();
    let api = cluster.api();
    let server = Server::start(&create_site(&cluster, "echo a > a"), Some(tls));
    let artifacts = json!([{"GetterSource": format!("{}/a", server.url)}]);
    api.run(&artifact_job("early", "true", artifacts.clone()));
    wait_for_event(&api, "early", "certificate");
    fs::write(roots, certificate).unwrap();
    api.run(&artifact_job("late", "true", artifacts));
    api.wait_for_allocs("late", "complete", 1);
}

#[test]
fn one_job_cannot_take_every_download_slot() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let server = Server::start(&create_site(&cluster, "echo a > a"), None);
    let from = |path| json!([{"GetterSource": format!("{}/{path}", server.url)}]);
    api.run(&artifact_job("hanging", "true", from("silent/a")).count(20));
    until("its fetches", || (server.count("/silent/") >= 8).then_some(()));
    api.run(&artifact_job("other", "true", from("a")));
    api.wait_for_allocs("other", "complete", 1);
    assert_eq!(server.count("/silent/"), 8);
}

#[test]
fn a_repository_is_checked_out_at_its_ref() {
    let cluster = Cluster::with_nodes(1);
    let script =
        "git init -q work; cd work; git config user.name test; git config user.email test@example.com; mkdir docs
        for n in 1 2; do echo $n > docs/n; git add .; git commit -qm $n; git tag v$n; done
        git clone -q --bare . ../repo.git; git -C ../repo.git update-server-info";
    let api = cluster.api();
    let server = Server::start(&create_site(&cluster, script), None);
    let artifacts = json!([
        {"GetterSource": format!("git::{}/repo.git", server.url), "RelativeDest": "local/head"},
        {"GetterSource": format!("git::{}/repo.git//docs", server.url), "GetterOptions": {"ref": "v1"}},
    ]);
    api.run(&artifact_job("clone", "cat local/head/docs/n local/n > $MARKERS/seen", artifacts));
    assert_eq!(cluster.wait_for_marker("seen", 2), ["2", "1"]);
}

#[test]
fn a_stop_cancels_a_download_and_no_git_process_outlives_its_alloc_or_agent() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let server = Server::start(cluster.dir(), None);
    let git_processes = || {
        let lines =
            fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
        lines.filter(|line| String::from_utf8_lossy(line).contains(&format!("{}/silent", server.url))).count()
    };
    for (id, prefix) in [("http", ""), ("git", "git::"), ("orphan", "git::")] {
        api.run(&artifact_job(id, "true", json!([{"GetterSource": format!("{prefix}{}/silent/{id}", server.url)}])));
        until("the request", || (server.count(&format!("/silent/{id}")) > 0).then_some(()));
        assert_eq!(git_processes() > 0, id != "http");
        if id == "orphan" {
            cluster.service("n1").kill();
        } else {
            api.stop(id);
            api.wait_for_allocs(id, "complete", 1);
        }
        until("git to be gone", || (git_processes() == 0).then_some(()));
    }
}

#[test]
fn the_example_runs_what_it_fetches() {
    let cluster = Cluster::with_nodes(1);
    let directory = create_site(&cluster, "printf '#!/bin/sh\\necho fetched' > hello; tar czf hello.tar.gz hello");
    let api = cluster.api();
    let server = Server::start(&directory, None);
    let url = format!("url={}/hello.tar.gz", server.url);
    api.orchctl(&["job", "run", "--detach", "--var", &url, &example("artifact.nomad.hcl")]).ok();
    let alloc = api.wait_for_allocs("artifact", "complete", 1)[0]["ID"].take();
    assert_eq!(api.orchctl(&["alloc", "logs", text(&alloc)]).ok(), "fetched\n");
}
