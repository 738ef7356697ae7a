//! How a `java` task's config becomes Java's command line, and how a node finds its runtime.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use orch_tests::cluster::{Cluster, Job, example, task, text};
use serde_json::{Value, json};

use super::{cluster, output, skip_test, wait_for_event, wait_until_blocked};

/// The jar that is built from `Script.java`.
pub struct Jar {
    base64: &'static str,
}

impl Jar {
    /// `None`, after [`skip_test`], if the host has no Java.
    pub fn new() -> Option<Self> {
        static BUILT: OnceLock<String> = OnceLock::new();
        if Command::new("java").arg("-version").output().is_err() {
            skip_test("there is no java on PATH; install Debian's default-jre-headless");
            return None;
        }
        Some(Self { base64: BUILT.get_or_init(|| STANDARD.encode(build_jar())) })
    }

    /// A task named `name` with this config, which finds the jar at `local/script.jar`.
    pub fn task(&self, name: &str, config: Value) -> Value {
        let mut task = task(name, "");
        task["Driver"] = "java".into();
        task["Config"] = config;
        task["Resources"]["MemoryMB"] = 128.into();
        let contents = format!("{{{{ base64Decode \"{}\" }}}}", self.base64);
        task["Templates"] = json!([{"EmbeddedTmpl": contents, "DestPath": "local/script.jar"}]);
        task
    }

    fn batch(&self, id: &str, config: Value) -> Job {
        Job::batch(id, "").set_in_groups("Tasks", json!([self.task("task", config)])).no_restarts().no_reschedules()
    }
}

/// Debian's JRE lacks the programs `javac` and `jar`, but it has their modules.
fn build_jar() -> Vec<u8> {
    let directory = tempfile::tempdir().expect("there is a temporary directory");
    fs::write(directory.path().join("Script.java"), include_str!("Script.java")).expect("it is the test's own");
    for tool in [
        "jdk.compiler/com.sun.tools.javac.Main -d classes Script.java",
        "jdk.jartool/sun.tools.jar.Main cfe script.jar Script -C classes .",
    ] {
        let result = Command::new("java").arg("-m").args(tool.split(' ')).current_dir(&directory).output();
        assert!(result.as_ref().is_ok_and(|output| output.status.success()), "{tool}: {result:?}");
    }
    fs::read(directory.path().join("script.jar")).expect("the jar was built")
}

/// `None`, after [`skip_test`], if the host has no Java or its node does not offer the driver.
fn cluster_with_java() -> Option<(Cluster, Jar)> {
    let jar = Jar::new()?;
    let cluster = cluster(&[]);
    let is_offered = cluster.api().node("n1")["Drivers"].get("java").is_some();
    if !is_offered {
        skip_test("the java driver needs root, cgroups and Linux 5.12");
    }
    is_offered.then_some((cluster, jar))
}

#[track_caller]
fn run_to_output(cluster: &Cluster, job: &Job) -> String {
    cluster.api().run(job);
    output(cluster, &cluster.api().wait_for_allocs(text(&job["ID"]), "complete", 1)[0])
}

fn write_script(path: &Path, script: &str) {
    fs::create_dir_all(path.parent().expect("it is in a directory")).expect("it is the test's own");
    fs::write(path, format!("#!/bin/sh\n{script}\n")).expect("it is the test's own");
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).expect("it is the test's own");
}

/// Restarts `n1` with a `java` on its `PATH` that is this shell script.
fn replace_java(cluster: &mut Cluster, script: &str) {
    let directory = cluster.dir().join("shims");
    write_script(&directory.join("java"), script);
    let path = format!("{}:{}", directory.display(), std::env::var("PATH").unwrap_or_default());
    cluster.service("n1").env.push(("PATH".into(), path));
    cluster.service("n1").restart();
}

#[test]
fn a_node_has_nomads_attributes_and_the_example_runs() {
    let Some((cluster, _)) = cluster_with_java() else { return };
    let api = cluster.api();
    let node = api.node("n1");
    let attributes = &api.get(&format!("node/{}", text(&node["ID"])))["Attributes"];
    let printed = String::from_utf8(Command::new("java").arg("-version").output().unwrap().stderr).unwrap();
    let lines: Vec<_> = printed.lines().filter(|line| !line.starts_with("Picked up ")).collect();
    assert_eq!(attributes["driver.java"], "1");
    assert_eq!(attributes["driver.java.version"], lines[0].split('"').nth(1).unwrap());
    assert_eq!(attributes["driver.java.runtime"], lines[1]);
    assert_eq!(attributes["driver.java.vm"], lines[2]);

    api.orchctl(&["job", "run", &example("java.nomad.hcl")]).ok();
    api.wait_for_allocs("java-hello", "complete", 1);
}

#[test]
fn each_setting_reaches_java() {
    let Some((cluster, jar)) = cluster_with_java() else { return };
    let class = json!({
        "class": "Show", "class_path": "${NOMAD_TASK_DIR}/script.jar", "args": ["a b", "-${NOMAD_JOB_ID}"],
        "jvm_options": ["-Dgreeting=${node.unique.name}"],
    });
    let both = json!({"jar_path": "local/script.jar", "class": "Show", "class_path": "/more", "work_dir": "/alloc"});
    let script = "pwd; grep CapEff /proc/self/status";
    let moved = json!({
        "jar_path": "${NOMAD_TASK_DIR}/script.jar", "args": [script], "work_dir": "/alloc", "cap_drop": ["all"],
    });
    for (id, config, expected) in [
        ("class", class, "/local/script.jar / n1 [a b, -class]\n"),
        ("both", both, "/local/script.jar:/more /alloc null []\n"),
        ("moved", moved, "/alloc\nCapEff:\t0000000000000000\n"),
    ] {
        assert_eq!(run_to_output(&cluster, &jar.batch(id, config)), expected);
    }

    cluster.api().run(&jar.batch("nosy", json!({"jar_path": "local/script.jar", "pid_mode": "host"})));
    wait_until_blocked(&cluster.api(), "nosy", "--allow host-namespaces");
}

#[test]
fn dispatched_meta_can_choose_a_jar_but_cannot_leave_its_directory() {
    let Some((cluster, jar)) = cluster_with_java() else { return };
    let api = cluster.api();
    let mut job = jar.batch("pick", json!({"jar_path": "local/${NOMAD_META_name}.jar", "args": ["true"]}));
    job["ParameterizedJob"] = json!({"MetaRequired": ["name"]});
    api.run(&job);
    let dispatch = |name: &str| api.put("job/pick/dispatch", &json!({"Meta": {"name": name}}));
    api.wait_for_allocs(text(&dispatch("script")["DispatchedJobID"]), "complete", 1);
    let escaping = dispatch("../local/script");
    api.wait_for_allocs(text(&escaping["DispatchedJobID"]), "failed", 1);
    wait_for_event(&api, text(&escaping["DispatchedJobID"]), "local/${NOMAD_META_name}.jar");
}

#[test]
fn a_runtime_outside_the_system_directories_is_shown_to_its_tasks() {
    let Some((mut cluster, jar)) = cluster_with_java() else { return };
    let home = cluster.dir().join("jdk");
    write_script(&home.join("bin/java"), "echo $*");
    let answer = format!("    java.home = {}\nopenjdk version \"99\"\nruntime\nvm", home.display());
    replace_java(&mut cluster, &format!("echo '{answer}' >&2"));
    let mut job = jar.batch("own", json!({"jar_path": "a.jar", "jvm_options": ["-Xmx1g"], "args": ["b"]}));
    job["Constraints"] = json!([{"LTarget": "${attr.driver.java.version}", "Operand": "=", "RTarget": "99"}]);
    assert_eq!(run_to_output(&cluster, &job), "-Xmx1g -jar a.jar b\n");
}

#[test]
fn a_node_whose_java_fails_or_hangs_says_so_and_does_not_offer_the_driver() {
    let Some((mut cluster, _)) = cluster_with_java() else { return };
    for (script, reason) in [("exit 3", "exit status: 3"), ("exec sleep 60", "did not end within")] {
        replace_java(&mut cluster, script);
        cluster.service("n1").wait_for_log(reason);
    }
    cluster.api().wait_for("nodes", |nodes| nodes[0]["Drivers"].get("java").is_none());
}
