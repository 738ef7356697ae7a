//! Secrets in a task's environment, and in the errors and check output that are reported about it.

use orch_tests::cluster::{Cluster, FOREVER, Job, Role, text};
use serde_json::json;

use super::{files_containing, job_without_retries, script_check, with_secret_templates};
use crate::templates::{set_word, template, wait_for_event};

fn dev_with(env: &[(&str, &str)], flags: &[&str]) -> Cluster {
    let mut cluster = Cluster::without_nats();
    let service = cluster.add(Role::Dev, "dev", flags);
    service.env.extend(env.iter().map(|&(name, value)| (name.into(), value.into())));
    service.start();
    cluster.ready()
}

#[test]
fn a_task_inherits_none_of_the_agents_credentials_unless_the_operator_names_them() {
    let names = ["NOMAD_TOKEN", "VAULT_TOKEN", "CONSUL_HTTP_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"];
    let mut env = names.map(|name| (name, "hunter2")).to_vec();
    env.extend([("DATABASE_URL", "postgres://me:hunter2@db"), ("NPM_TOKEN", "named"), ("COLOUR", "plain")]);
    let mut cluster = dev_with(&env, &["--pass-env=NPM_*"]);
    let api = cluster.api();
    let job = Job::service("web", &format!("echo $NPM_TOKEN $COLOUR $COPY $(cat local/a) > $MARKERS/seen; {FOREVER}"));
    let job = job.set_in_tasks("Env", json!({"COPY": "${VAULT_TOKEN}"}));
    api.run(&job.set_in_tasks("Templates", json!([template("<{{ env `NOMAD_TOKEN` }}>", "local/a", json!({}))])));
    assert_eq!(cluster.wait_for_marker("seen", 1), ["named plain ${VAULT_TOKEN} <>"]);

    let alloc = api.wait_for_allocs("web", "running", 1)[0]["ID"].take();
    let session = api.orchctl(&["alloc", "exec", text(&alloc), "env"]).ok();
    assert!(session.contains("COLOUR=plain") && !session.contains("hunter2"), "{session}");
    let agent = cluster.service("dev").process().id().cast_signed();
    let others: Vec<_> = cluster.processes().into_iter().filter(|process| process.pid() != agent).collect();
    assert!(others.iter().any(|process| process.is_keeper_of(text(&alloc))));
    assert!(others.iter().flat_map(|process| process.env.values()).all(|value| !value.contains("hunter2")));
}

#[test]
fn dispatch_metadata_is_never_interpolated() {
    let cluster = dev_with(&[("AGENTS_OWN", "hunter2")], &[]);
    let api = cluster.api();
    let script =
        r#"printf '%s\n' "$NOMAD_META_sent" "$COPY" "$0" "$(cat local/in/*)" "$NOMAD_META_dc" > $MARKERS/seen"#;
    let config =
        json!({"command": "/bin/sh", "args": ["-c", script, "${NOMAD_META_sent}"], "denied_envvars": ["AGENTS_*"]});
    let file = template("{{ env `NOMAD_META_sent` }}", "local/in/${NOMAD_META_file}", json!({}));
    let job = job_without_retries("render", config)
        .set("ParameterizedJob", json!({"MetaRequired": ["sent", "file"], "MetaOptional": ["dc"]}))
        .set("Meta", json!({"dc": "${node.datacenter}"}))
        .set_in_tasks("Env", json!({"COPY": "${NOMAD_META_sent}"}))
        .set_in_tasks("Templates", json!([file]));
    api.run(&job);
    let dispatch = |meta| text(&api.put("job/render/dispatch", &json!({"Meta": meta}))["DispatchedJobID"]).to_owned();

    let sent = "${AGENTS_OWN} $${x} ${node.unique.name} {{ env `AGENTS_OWN` }} ${";
    let child = dispatch(json!({"sent": sent, "file": "a.txt"}));
    assert_eq!(cluster.wait_for_marker("seen", 5), [sent, sent, sent, sent, "dc1"]);
    assert_eq!(api.allocs(&child).len(), 1);

    let child = dispatch(json!({"sent": "", "file": "../../secrets/a"}));
    wait_for_event(&api, &child, r#"would put .. into the path "local/in/${NOMAD_META_file}""#);
}

#[test]
fn errors_quote_what_the_job_wrote_and_not_what_was_filled_in() {
    let cluster = dev_with(&[("AGENTS_OWN", "hunter2-own")], &[]);
    let api = cluster.api();
    set_word(&api, "hunter2");
    let named_by_secret = r#"{{ with nomadVar "nomad/jobs" }}{{ nomadVar (print .word) }}{{ end }}"#;
    let named_by_secret = json!([template(named_by_secret, "local/a", json!({}))]);
    for (job, quoted) in [
        (
            with_secret_templates(job_without_retries("a", json!({"command": "client --password ${P}"}))),
            r#""client --password ${P}" is not"#,
        ),
        (
            with_secret_templates(job_without_retries("b", json!({"command": "/bin/true", "work_dir": "/no/${P}"}))),
            "enter /no/${P}",
        ),
        (job_without_retries("c", json!({"command": "/no/${AGENTS_OWN}"})), r#""/no/${AGENTS_OWN}" is no file"#),
        (
            job_without_retries("d", json!({"command": "true"})).set_in_tasks("Templates", named_by_secret),
            r#"variable "[secret]""#,
        ),
    ] {
        api.run(&job);
        wait_for_event(&api, text(&job["ID"]), quoted);
        api.wait_for_allocs(text(&job["ID"]), "failed", 1);
    }

    api.put("var/consul/kv/filed", &json!({"Items": {"value": "hunter2-filed"}}));
    let mut job = with_secret_templates(Job::service("web", FOREVER));
    let templates = job["TaskGroups"][0]["Tasks"][0]["Templates"].as_array_mut().unwrap();
    templates.push(template(r#"{{ key "filed" }}"#, "secrets/filed", json!({})));
    api.run(&job.set_in_tasks("Services", script_check("echo $P, $(cat secrets/filed) and $AGENTS_OWN")));
    let alloc = api.wait_for_allocs("web", "running", 1)[0]["ID"].take();
    let checks = format!("client/allocation/{}/checks", text(&alloc));
    api.wait_for(&checks, |checks| checks.to_string().contains("${P}, [secret] and ${AGENTS_OWN}"));

    assert!(!json!(api.events("")).to_string().contains("hunter2"));
    assert!(files_containing(&cluster.dir().join("dev/attempts"), &["hunter2"]).is_empty());
}
