//! The service catalog and variables, tested with the real programs that people use them with.

use std::collections::BTreeSet;
use std::fs::File;
use std::process::Command;

use orch_harness::{Process, TIMEOUT, dig, free_port, traefik, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, orchd, text};
use serde_json::{Value, json};

const SECOND: u64 = 1_000_000_000;

struct Fixture {
    cluster: Cluster,
    api: Api,
    consul: u16,
    dns: u16,
}

fn start() -> Fixture {
    let consul = free_port();
    let dns = free_port();
    let flags = [format!("--consul-http=127.0.0.1:{consul}"), format!("--dns=127.0.0.1:{dns}")];
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &flags.each_ref().map(String::as_str));
    let cluster = cluster.with(Role::Node, "n1", &[]).ready();
    Fixture { api: cluster.api(), cluster, consul, dns }
}

/// Returns a job of two allocs, each of which serves its version and alloc index over HTTP.
fn web(version: &str, provider: &str) -> Job {
    let script = format!(
        "echo {version}-$NOMAD_ALLOC_INDEX > local/index.html; exec busybox httpd -f -p $NOMAD_ADDR_main -h local"
    );
    let check = json!({"Type": "http", "Path": "/", "Interval": SECOND / 5, "Timeout": 30 * SECOND});
    let tags = ["traefik.enable=true", "traefik.http.routers.web.rule=PathPrefix(`/`)"];
    let services = json!([{"Name": "web", "Provider": provider, "PortLabel": "main", "Tags": tags, "Checks": [check]}]);
    Job::service("web", &script).count(2).rolling(1).dynamic_port().set_in_groups("Services", services)
}

struct Traefik {
    port: u16,
    agent: ureq::Agent,
    _process: Process,
}

impl Traefik {
    /// Starts Traefik with an hourly poll, so that it follows a change only if blocking queries work.
    fn start(fixture: &Fixture, provider: &str, address: &str) -> Self {
        let port = free_port();
        let log = File::create(fixture.cluster.dir().join("traefik.log")).unwrap();
        let mut command = Command::new(traefik());
        command.env_clear().current_dir(fixture.cluster.dir()).stdout(log);
        command.args(["--global.checknewversion=false", "--global.sendanonymoususage=false"]);
        command.arg(format!("--entrypoints.web.address=127.0.0.1:{port}"));
        command.arg("--providers.providersthrottleduration=100ms");
        let address = format!("endpoint.address={address}");
        let settings = [&address, "watch=true", "refreshinterval=1h", "exposedbydefault=false"];
        command.args(settings.map(|number_from_env| format!("--providers.{provider}.{number_from_env}")));
        let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT)).build().new_agent();
        Self { port, agent, _process: Process::spawn(&mut command) }
    }

    /// Waits until several consecutive requests all succeed, and reach exactly these backends.
    #[track_caller]
    fn wait_for(&self, backends: [&str; 2]) {
        let fetch = |_| {
            self.agent.get(format!("http://127.0.0.1:{}/", self.port)).call().ok()?.body_mut().read_to_string().ok()
        };
        until(&format!("Traefik to route to {backends:?}"), || {
            let reached: BTreeSet<_> = (0..8).map(fetch).collect::<Option<_>>()?;
            reached.iter().map(|body| body.trim()).eq(backends).then_some(())
        });
    }

    fn follows_a_rolling_update(&self, api: &Api, provider: &str) {
        for version in ["v1", "v2"] {
            api.run(&web(version, provider));
            self.wait_for([&format!("{version}-0"), &format!("{version}-1")]);
            api.wait_for("job/web/deployment", |deployment| deployment["Status"] == "successful");
        }
    }
}

#[test]
fn traefik_follows_a_rolling_update_through_its_nomad_provider() {
    let fixture = start();
    Traefik::start(&fixture, "nomad", fixture.api.url()).follows_a_rolling_update(&fixture.api, "nomad");
}

#[test]
fn traefik_follows_a_rolling_update_through_its_consul_provider() {
    let fixture = start();
    let proxy = Traefik::start(&fixture, "consulcatalog", &format!("127.0.0.1:{}", fixture.consul));
    proxy.follows_a_rolling_update(&fixture.api, "consul");
}

#[test]
fn dig_resolves_a_service_even_while_nats_is_down() {
    let mut fixture = start();
    fixture.api.run(&web("v1", "consul"));
    let ports = |printed: String| {
        printed.lines().filter_map(|line| line.split(' ').nth(2)?.parse().ok()).collect::<BTreeSet<u64>>()
    };
    let resolve = |dns| ports(dig(dns, "web.service.consul SRV +short"));
    let resolved = until("both copies to pass", || Some(resolve(fixture.dns)).filter(|ports| ports.len() == 2));
    assert_eq!(
        resolved,
        fixture.api.list("service/web").iter().filter_map(|instance| instance["Port"].as_u64()).collect()
    );
    let shown = fixture.api.orchctl(&["service", "info", "web"]).ok();
    assert!(resolved.iter().all(|port| shown.contains(&format!("127.0.0.1:{port}"))), "{shown}");
    assert!(fixture.api.orchctl(&["service", "list"]).ok().contains("traefik.enable=true"));

    fixture.cluster.nats().kill(0);
    assert_eq!(resolve(fixture.dns), resolved);
    assert_eq!(dig(fixture.dns, "web.service.consul +short"), "127.0.0.1\n");
}

#[test]
fn a_service_is_deregistered_before_its_task_is_signalled() {
    let Fixture { cluster, api, .. } = start();
    let record_listing = format!("echo $(busybox wget -Y off -qO- {}/v1/service/self) >> $MARKERS/seen", api.url());
    let script = format!("trap '{record_listing}; exit' INT; echo >> $MARKERS/up; while :; do sleep 0.1; done");
    api.run(&Job::service("web", &script).kill_timeout_secs(60).set_in_tasks("Services", json!([{"Name": "self"}])));
    cluster.wait_for_marker("up", 1);
    api.wait_for("service/self", |instances| instances[0].is_object());
    api.stop("web");
    assert_eq!(cluster.wait_for_marker("seen", 1), ["[]"]);
}

#[test]
fn orchctl_and_nomad_share_variables_and_services_across_a_compaction() {
    let Fixture { mut cluster, api, .. } = start();
    let file = cluster.dir().join("value");
    std::fs::write(&file, "two\nlines\n").unwrap();
    api.orchctl(&["var", "put", "app/db", "user=a=b", &format!("key=@{}", file.display()), "at=\\@home"]).ok();
    let refused = api.orchctl(&["var", "put", "app/db", "user=other"]).stderr;
    assert!(refused.contains("--check-index") && !refused.contains("a=b"), "{refused}");

    let nomad = |line: &str| api.nomad(&Vec::from_iter(line.split(' ')));
    assert_eq!(
        nomad("var get -out=json app/db").json()["Items"],
        json!({"user": "a=b", "key": "two\nlines\n", "at": "@home"})
    );
    assert_eq!(nomad("var put app/db user=other").code, Some(1));
    nomad("var put app/gone user=other").ok();
    assert_eq!(nomad("var list -out=terse app/").ok(), "app/db\napp/gone\n");
    nomad("var purge app/gone").ok();

    api.run(&Job::service("web", FOREVER).set_in_groups("Services", json!([{"Name": "plain", "Provider": "nomad"}])));
    let listed: Value = api.wait_for("service/plain", |instances| instances[0].is_object());
    assert!(nomad("service list").ok().contains("plain"));
    assert!(nomad("service info plain").ok().contains(&text(&listed[0]["AllocID"])[..8]));

    api.collect_garbage();
    cluster.service("server").kill().delete_state().start();
    cluster.wait_until_ready();
    assert_eq!(api.orchctl(&["var", "get", "app/db", "--item", "key"]).ok(), "two\nlines\n");
    assert_eq!(api.orchctl(&["var", "list", "--json"]).json().as_array().unwrap().len(), 1);
    assert_eq!(api.get("service/plain")[0]["ID"], listed[0]["ID"]);
    api.orchctl(&["var", "purge", "app/db"]).ok();
    assert_eq!(api.orchctl(&["var", "list"]).ok(), "No variables.\n");
}

#[test]
fn only_the_consul_providers_services_are_seen_from_other_namespaces() {
    let Fixture { cluster, api, consul, dns } = start();
    api.put("namespace", &json!({"Name": "staging"}));
    for (namespace, host) in [("default", 1), ("staging", 2)] {
        let service =
            |name, provider| json!({"Name": name, "Provider": provider, "Address": format!("127.0.0.{host}")});
        for (name, provider) in [("db", "nomad"), ("cache", "consul")] {
            let job = Job::service(name, FOREVER).set("Namespace", namespace);
            api.run(&job.set_in_groups("Services", json!([service(name, provider)])));
            api.wait_for(&format!("service/{name}?namespace={namespace}"), |instances| instances[0].is_object());
        }
    }
    let consul = Api::new(consul);
    for (name, query, hosts) in [
        ("db.service", "db", "1"),
        ("db.service.default.ns", "db?ns=default", "1"),
        ("db.service.staging.ns", "db?ns=staging", "2"),
        ("db.service.other.ns", "db?ns=other", ""),
        ("cache.service", "cache", "12"),
    ] {
        let expected: BTreeSet<_> = hosts.chars().map(|host| format!("127.0.0.{host}")).collect();
        let resolved = dig(dns, &format!("{name}.consul +short"));
        assert_eq!(resolved.lines().map(String::from).collect::<BTreeSet<_>>(), expected, "{name}");
        let listed = consul.list(&format!("catalog/service/{query}"));
        assert_eq!(
            listed.iter().map(|instance| text(&instance["ServiceAddress"]).into()).collect::<BTreeSet<String>>(),
            expected
        );
    }

    let counts = r#"{{ len (service "cache") }} {{ len (nomadService "cache") }} {{ len services }} {{ len nomadServices }}
        {{- range service "db" }} {{ .Address }}{{ end }}
"#;
    api.put("namespace", &json!({"Name": "empty"}));
    for (namespace, expected) in [("staging", "2 1 2 2 127.0.0.2"), ("empty", "2 0 1 0")] {
        let job = Job::batch("reader", &format!("cat local/seen > $MARKERS/{namespace}")).set("Namespace", namespace);
        api.run(&job.set_in_tasks("Templates", json!([{"EmbeddedTmpl": counts, "DestPath": "local/seen"}])));
        assert_eq!(cluster.wait_for_marker(namespace, 1), [expected]);
    }
}

#[test]
fn no_listener_binds_a_public_address_without_an_opt_in() {
    let dir = tempfile::tempdir().unwrap();
    let loopback_http = format!("--http=127.0.0.1:{}", free_port());
    // No host has this documentation address, so binding would fail even if orchd allowed it.
    for (args, advice) in [
        (["api", &loopback_http, "--dns=192.0.2.1:1"], "add --acl"),
        (["api", &loopback_http, "--consul-http=192.0.2.1:1"], "add --acl"),
        (["gc", "--name=gc", "--http=192.0.2.1:1"], "add --public-metrics"),
        (["scheduler", "--name=scheduler", "--http=192.0.2.1:1"], "add --public-metrics"),
        (["node", "--name=node", "--http=192.0.2.1:1"], "add --public-metrics"),
    ] {
        let refused = Output::of(orchd().args(args).arg("--nats=nats://127.0.0.1:1").arg("--data-dir").arg(dir.path()));
        assert!(refused.stderr.contains(advice), "{refused:?}");
    }
}
