//! The web console, in a real browser.

mod browser;

use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, text};
use serde_json::json;

use self::browser::{Browser, ESCAPE, HOME, RIGHT};

const SLIDER: &str = "//input[@type = 'range'][not(@disabled)]";

const JOB_FILE: &str = r#"job "web" {
  group "app" {
    task "greeter" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "echo hello, console; exec sleep 600"]
      }
    }
  }
}
"#;

fn alloc_that_is(status: &str) -> String {
    format!("//section[@aria-label = 'Allocs']//a[. = '{status}']")
}

#[test]
fn a_job_is_run_stopped_and_collected_and_the_slider_shows_it_running() {
    let cluster = Cluster::with_nodes(1);
    let Some(browser) = Browser::start(&cluster) else { return };
    let api = cluster.api();
    browser.open("/ui/jobs");
    browser.wait_for_text("No jobs.");
    browser.press("Run a job");
    browser.type_in("//textarea[@name = 'source']", JOB_FILE);
    browser.press("Plan");
    browser.wait_for_text("1 to place");
    assert_eq!(api.get("jobs"), json!([]));
    browser.press("Run it");
    browser.wait_for(&alloc_that_is("running"));
    cluster.wait_for_tasks("web", 1);

    browser.click("//section[@aria-label = 'Allocs']//td/a");
    browser.wait_for_text("hello, console");
    browser.press("web");
    browser.wait_for(&alloc_that_is("running"));
    browser.press("Stop");
    browser.press("Cancel");
    assert_eq!(api.get("job/web")["Stop"], false);
    browser.press("Stop");
    browser.press("Stop the job");
    browser.wait_for(&alloc_that_is("complete"));
    cluster.wait_for_tasks("web", 0);
    api.collect_garbage();
    browser.wait_for_text("No such job now");

    browser.type_in(SLIDER, HOME);
    browser.wait_for_text("No such job at this moment");
    let running = api.events("type=AllocTransitioned").into_iter().find(|event| event["data"]["phase"] == "running");
    let running = running.and_then(|event| event["index"].as_u64()).expect("it was reported running");
    browser.type_in(SLIDER, &RIGHT.repeat(running as usize - 1));
    browser.wait_for(&alloc_that_is("running"));
    browser.wait_for_text("The past, read-only");
    assert!(browser.has("//button[@disabled][. = 'Stop']"));

    let moment = browser.address();
    assert_eq!(moment, format!("/ui/jobs/web?at={running}"));
    browser.open(&moment);
    browser.click("//a[contains(@class, 'life')]");
    browser.wait_for("//aside//li[contains(., 'user:anonymous')]");
    browser.type_in("//aside", ESCAPE);
    browser.type_in("//main", "[");
    browser.wait_for(&alloc_that_is("pending"));
    browser.press("Back to now");
    browser.wait_for_text("No such job now");
    browser.assert_no_errors();
}

#[test]
fn a_job_is_scaled_promoted_and_reverted_and_a_node_drained() {
    let cluster = Cluster::with_nodes(2);
    let Some(browser) = Browser::start(&cluster) else { return };
    let api = cluster.api();
    let update = json!({"MaxParallel": 2, "Canary": 1, "MinHealthyTime": 200_000_000});
    let job = Job::service("web", FOREVER).set("Update", update).set("Migrate", json!({"MinHealthyTime": 200_000_000}));
    let rolled_out = |version: u64| {
        api.wait_for("job/web/deployment", |deployment| {
            deployment["JobVersion"] == version && deployment["Status"] == "successful"
        });
    };
    api.run(&job);
    rolled_out(0);
    browser.open("/ui/jobs/web");
    browser.press("Scale");
    // This is WebDriver's code for the up-arrow key, which raises the count by one.
    browser.type_in("//input[@name = 'count']", "\u{e013}");
    browser.press("Scale the group");
    cluster.wait_for_tasks("web", 2);
    rolled_out(1);

    api.run(&job.count(2).set("Meta", json!({"release": "second"})));
    browser.wait_for_text("an operator to promote");
    browser.press("Promote");
    browser.press("Promote the canaries");
    rolled_out(2);
    browser.press("Revert");
    browser.press("Revert the job");
    let reverted = api.wait_for("job/web", |job| job["Version"] == 3);
    assert_eq!(reverted["Meta"]["release"], json!(null));

    browser.press("Nodes");
    browser.wait_for("//h1[. = 'Nodes']");
    browser.press("n1");
    browser.press("Drain");
    browser.press("Drain the node");
    let node = format!("node/{}", text(&api.node("n1")["ID"]));
    api.wait_for(&node, |node| node["SchedulingEligibility"] == "ineligible" && !node["LastDrain"].is_null());
    browser.assert_no_errors();
}

#[test]
fn the_drain_dialog_tells_what_would_happen() {
    let cluster = Cluster::with_nodes(1);
    let Some(browser) = Browser::start(&cluster) else { return };
    let api = cluster.api();
    api.run(&Job::service("<b>web", FOREVER));
    cluster.wait_for_tasks("<b>web", 1);
    browser.open(&format!("/ui/nodes/{}", text(&api.node("n1")["ID"])));
    browser.press("Drain");
    browser.press("What would happen?");
    browser.wait_for("//dialog//td[. = '<b>web.group']");
    browser.wait_for_text("1 alloc would not fit");
    assert_eq!(api.node("n1")["Drain"], false);
    browser.press("Drain the node");
    cluster.wait_for_tasks("<b>web", 0);
    browser.assert_no_errors();
}

#[test]
fn the_links_that_nomad_prints_lead_to_their_pages() {
    let cluster = Cluster::with_nodes(1);
    let Some(browser) = Browser::start(&cluster) else { return };
    let api = cluster.api();
    api.put("namespace/prod", &json!({}));
    api.put("var/db", &json!({"Items": {"user": "shop"}}));
    api.run(&Job::service("a@b/web", FOREVER).set("Namespace", "prod").set("Update", json!({"MaxParallel": 1})));
    api.put("job/a@b/web/versions/golden/tag?namespace=prod", &json!({}));
    let alloc = api.wait_for("allocations?namespace=prod", |allocs| allocs[0]["ClientStatus"] == "running")[0].take();
    let [id, node, eval, deployment] = ["ID", "NodeID", "EvalID", "DeploymentID"].map(|key| text(&alloc[key]));

    let jobs_page = "//td/a[. = 'a@b/web']";
    let job_page = "//section[@aria-label = 'Versions']//td[. = 'golden']";
    let alloc_page = "//h1[contains(., 'a@b/web.group[0]')]";
    let node_page = "//h1[contains(., 'n1')]";
    for (line, shown) in [
        ("job status -namespace=prod".to_owned(), jobs_page),
        ("job status -namespace=prod a@b/web".to_owned(), job_page),
        ("ui -show-url -namespace=prod a@b/web".to_owned(), job_page),
        (format!("deployment status -namespace=prod {deployment}"), jobs_page),
        (format!("alloc status -namespace=prod {id}"), alloc_page),
        (format!("ui -show-url -namespace=prod {id}"), alloc_page),
        ("node status".to_owned(), "//h1[. = 'Nodes']"),
        (format!("node status {node}"), node_page),
        ("eval list -namespace=prod".to_owned(), "//main//*[. = 'EvalCreated']"),
        (format!("eval status -namespace=prod {eval}"), "//aside//li[contains(., 'a@b/web')]"),
        ("server members".to_owned(), "//h1[. = 'Health']"),
        ("var get db".to_owned(), "//main//*[. = 'VariableSet']"),
    ] {
        let output = Output::of(api.nomad_command().args(line.split(' ')).env("NOMAD_CLI_SHOW_HINTS", "true"));
        let printed = output.stdout + &output.stderr;
        let link = printed.split_whitespace().find_map(|word| word.strip_prefix(api.url()));
        browser.open(link.unwrap_or_else(|| panic!("nomad {line} prints no link: {printed}")));
        browser.wait_for(shown);
    }
    browser.assert_no_errors();
}

#[test]
fn markup_in_names_meta_and_logs_stays_text() {
    const MARKUP: &str = "<img/src=x/onerror=document.title='hit'><b>bold</b>";
    let cluster = Cluster::with_nodes(1);
    let Some(browser) = Browser::start(&cluster) else { return };
    let api = cluster.api();
    let job = Job::service(MARKUP, &format!("echo \"logged {MARKUP}\"; {FOREVER}"));
    api.run(&job.set("Name", format!("named {MARKUP}")).set("Meta", json!({"note": format!("noted {MARKUP}")})));
    let alloc = api.wait_for("allocations", |allocs| allocs[0]["ClientStatus"] == "running")[0].take();

    let (job, alloc, node) = (Api::escape(MARKUP), text(&alloc["ID"]), text(&alloc["NodeID"]));
    let pages = [
        ("/ui/".to_owned(), ""),
        ("/ui/jobs".to_owned(), "named "),
        (format!("/ui/jobs?find={job}"), "named "),
        (format!("/ui/jobs/{job}"), "noted "),
        (format!("/ui/allocs/{alloc}"), "logged "),
        (format!("/ui/nodes/{node}"), ""),
        (format!("/ui/events?job={job}"), ""),
        (format!("/ui/health?why={job}&kind=job"), "Why: job "),
        (format!("/ui/orphans?why={job}&kind=job"), "Why: job "),
    ];
    for (page, prefix) in pages {
        browser.open(&page);
        browser.wait_for("//main[@aria-busy = 'false']");
        browser.wait_for_text(&format!("{prefix}{MARKUP}"));
        assert!(!browser.has("//img[not(@alt)] | //b[. = 'bold']"), "{page}");
    }
    browser.assert_no_errors();

    let attempt = "(() => { try { document.body.innerHTML = '<b></b>'; } catch (error) { return error.name; } })()";
    assert_eq!(browser.evaluate(attempt), "TypeError", "the policy lets no string become markup");
}

#[test]
fn it_says_when_it_is_denied_or_disconnected_and_recovers() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &["--acl", "--insecure-open-nats"]);
    let Some(browser) = Browser::start(&cluster) else { return };
    let secret = cluster.api().put("acl/bootstrap", &json!({}))["SecretID"].take();
    let api = cluster.api().with_header("X-Nomad-Token", text(&secret));
    api.run(&Job::service("before", FOREVER));
    let use_token = |secret: &str| {
        browser.click("//main//button[. = 'Use a token']");
        browser.type_in("//input[@name = 'secret']", secret);
        browser.press("Use it");
    };
    browser.open("/ui/jobs");
    browser.wait_for_text("Denied");
    use_token("00000000-0000-4000-8000-000000000000");
    browser.wait_for_text("token not found");
    use_token(text(&secret));
    browser.wait_for_text("before");

    cluster.service("server").kill();
    browser.wait_for("//*[@role = 'alert'][contains(., 'Disconnected')]");
    browser.wait_for_text("before");
    cluster.service("server").start();
    api.wait_for("agent/health", |_| true);
    api.run(&Job::service("after", FOREVER));
    browser.wait_for("//td/a[. = 'after']");
    assert!(!browser.has("//*[@role = 'alert']"));
    browser.assert_no_errors();
}

#[test]
fn a_parent_shows_how_each_launch_ended_after_its_children_are_collected() {
    let cluster = Cluster::with_nodes(1);
    let Some(browser) = Browser::start(&cluster) else { return };
    let api = cluster.api();
    api.run(&Job::batch("render", "exit 4").no_restarts().no_reschedules().set("ParameterizedJob", json!({})));
    let child = api.put("job/render/dispatch", &json!({}));
    api.wait_for_allocs(text(&child["DispatchedJobID"]), "failed", 1);
    api.collect_garbage();

    browser.open("/ui/jobs/render");
    browser.wait_for("//section[@aria-label = 'Launches']//tr[contains(., 'failed')][contains(., 'with code 4')]");
    browser.wait_for("//section[@aria-label = 'Versions']//td[. = 'user:anonymous']");
    browser.click("//section[@aria-label = 'Launches']//td/a");
    browser.wait_for("//aside/p[contains(., 'is collected')][contains(., 'exited with code 4')]");
}

#[test]
fn the_audit_page_shows_who_read_a_secret_and_keeps_a_name_as_text() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let Some(browser) = Browser::start(&cluster) else { return };
    let api = cluster.api();
    api.put("var/db", &json!({"Items": {"password": "hunter2"}}));
    browser.open("/ui/");
    browser.press("Audit");
    browser.wait_for("//tr[contains(., 'VariableSet')][contains(., '127.0.0.1')]");

    api.with_header("X-Orch-User", "<b>ann</b>").get("var/db");
    browser.wait_for("//tr[contains(., 'user:<b>ann</b>')][contains(., 'VariableRead')]");
    assert!(!browser.has("//main//b") && !browser.has("//main[contains(., 'hunter2')]"));
    browser.type_in("//input[@name = 'actor']", "<b>ann</b>");
    browser.wait_for("//tbody[count(tr) = 1][contains(., 'VariableRead')]");
    browser.assert_no_errors();
}
