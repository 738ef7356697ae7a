//! The cases that check a driver's `DriverDeclaration`, which states its isolation and its features, against what its
//! tasks can really do.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use orch_harness::{free_port, until};
use orch_model::job::{Isolation, JobSpec, MountSupport, SandboxOptions};
use orch_tests::cluster::{Cluster, Job, Role, text};
use serde_json::{Value, json};

use super::{DriverUnderTest, with_tasks};
use crate::drivers::engine::UNTIL_STOPPED;
use crate::drivers::{output, wait_until_blocked};

fn to_model(job: &Job) -> JobSpec {
    orch_jobspec::json::to_model(job).expect("the job is valid").spec
}

/// Runs a batch job of one alloc to its end, and returns its standard output.
fn run_to_output(cluster: &Cluster, job: &Job) -> String {
    cluster.api().run(job);
    output(cluster, &cluster.api().wait_for_allocs(text(&job["ID"]), "complete", 1)[0])
}

pub fn isolation_is_as_declared(driver: &DriverUnderTest) {
    let Some(mut cluster) = driver.cluster(&[]) else { return };
    cluster.service("n1").env.push(("OF_THE_AGENT".into(), "inherited".into()));
    cluster.service("n1").restart();
    let tests = [
        ("host-files", "[ -e $MARKERS ]"),
        ("agent-environment", "[ \"$OF_THE_AGENT\" = inherited ]"),
        ("host-system", "[ -e /etc/os-release ]"),
        ("own-root", "[ $NOMAD_TASK_DIR = /local ]"),
    ];
    let script = tests.map(|(name, test)| format!("{test} && echo {name}; ")).concat() + "true";
    let expected = match driver.declaration.isolation {
        Isolation::None => "host-files\nagent-environment\nhost-system\n",
        Isolation::Sandbox => "host-system\nown-root\n",
        Isolation::Image => "own-root\n",
    };
    assert_eq!(run_to_output(&cluster, &driver.batch(&cluster, "look", &script)), expected);

    if driver.declaration.isolation == Isolation::Sandbox {
        let script = format!("id -un && printenv {} > /dev/null && [ ! -w /usr ]", SandboxOptions::VARIABLES.join(" "));
        let user = run_to_output(&cluster, &driver.batch(&cluster, "sandbox", &script));
        assert_eq!(user.trim(), SandboxOptions::DEFAULT_USER);
        cluster.api().run(&driver.batch(&cluster, "root", "true").set_in_tasks("User", "root"));
        wait_until_blocked(&cluster.api(), "root", "--allow privileged");
    }
}

pub fn only_an_unisolated_task_needs_alloc_node_exec(driver: &DriverUnderTest) {
    let mut cluster = Cluster::without_nats();
    cluster.add(Role::Dev, "dev", &["--acl"]).allow_docker().start();
    let token = cluster.api().put("acl/bootstrap", &json!({}));
    let admin = cluster.api().with_header("X-Nomad-Token", text(&token["SecretID"]));
    if !driver.is_offered_by(&admin.wait_for("nodes", |nodes| nodes[0].is_object())[0]) {
        return;
    }
    admin.run(&driver.service(&cluster, "web", UNTIL_STOPPED));
    let alloc = admin.wait_for_allocs("web", "running", 1).remove(0);

    let rules = "namespace \"default\" {\n policy = \"read\"\n capabilities = [\"alloc-exec\"]\n}";
    admin.put("acl/policy/guest", &json!({"Rules": rules}));
    let guest = admin.put("acl/token", &json!({"Name": "guest", "Type": "client", "Policies": ["guest"]}));
    let mut command = cluster.api().orchctl_command();
    command.env("ORCH_TOKEN", text(&guest["SecretID"]));
    let result = command.args(["alloc", "exec", text(&alloc["ID"]), "sh", "-c", "true"]).output().unwrap();
    let is_denied = String::from_utf8_lossy(&result.stderr).contains("needs the capability alloc-node-exec");
    let is_isolated = driver.declaration.isolation.has_own_root();
    assert_eq!((result.status.success(), is_denied), (is_isolated, !is_isolated), "{result:?}");
}

pub fn volume_mounts_are_as_declared(driver: &DriverUnderTest) {
    let volume = tempfile::tempdir().unwrap();
    fs::set_permissions(volume.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let Some(cluster) = driver.cluster(&[&format!("--host-volume=disk={}", volume.path().display())]) else { return };
    for (id, needed, label) in [("basic", MountSupport::Basic, Value::Null), ("full", MountSupport::Full, json!("z"))] {
        let mounts = json!([
            {"Volume": "data", "Destination": "/rw", "SELinuxLabel": label},
            {"Volume": "data", "Destination": "/ro", "ReadOnly": true},
        ]);
        let job = driver.batch(&cluster, id, &format!("echo made > /rw/{id}; touch /ro/other; cat /ro/{id}"));
        let job =
            job.set_in_groups("Volumes", json!({"data": {"Source": "disk"}})).set_in_tasks("VolumeMounts", mounts);
        if driver.declaration.volume_mounts >= needed {
            assert_eq!(run_to_output(&cluster, &job), "made\n");
            assert!(volume.path().join(id).exists() && !volume.path().join("other").exists());
        } else {
            let errors = orch_jobspec::json::to_model(&job).unwrap_err();
            assert!(errors.iter().all(|error| error.message.contains("mounts the volume")), "{errors:?}");
        }
    }
}

pub fn ports_are_reached_as_declared(driver: &DriverUnderTest) {
    let Some(cluster) = driver.cluster(&[]) else { return };
    let port = free_port();
    let script = "readlink /proc/self/ns/net > $NOMAD_TASK_DIR/ns; \
                  exec busybox httpd -f -p $NOMAD_PORT_main -h $NOMAD_TASK_DIR";
    let job = with_tasks(&cluster, Job::service("web", ""), [driver.fixture.task_with_port("task", script)]);
    let job = job.static_port(port);
    cluster.api().run(&job);
    let response = until("the task to serve on its port", || {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
        let mut response = String::new();
        stream.write_all(b"GET /ns HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut response)).ok()?;
        response.contains("net:[").then_some(response)
    });

    let host_namespace = fs::read_link("/proc/thread-self/ns/net").unwrap();
    let is_on_host_network = response.contains(host_namespace.to_str().unwrap());
    match to_model(&job).groups[0].tasks[0].driver.config().container_network() {
        None => assert!(is_on_host_network, "{response}"),
        Some(network) => assert!(!is_on_host_network && network.ports == ["main"], "{response}"),
    }
}

pub fn a_declared_secret_reaches_the_node_and_no_reader(driver: &DriverUnderTest) {
    let credentials = |task: &Value| {
        let job = Job::batch("secret", "").set_in_groups("Tasks", json!([task]));
        to_model(&job).credentials("default").count()
    };
    assert_eq!(credentials(&driver.fixture.task("task", "true")), 0);
    let Some((task, secret)) = driver.fixture.task_with_secret("task") else { return };
    assert_eq!(credentials(&task), 1);

    let Some(cluster) = driver.cluster(&[]) else { return };
    let api = cluster.api();
    run_to_output(&cluster, &with_tasks(&cluster, Job::batch("secret", ""), [task]));
    assert!(!json!([api.get("job/secret"), api.allocs("secret"), api.events("")]).to_string().contains(secret));
}

pub fn a_job_has_the_format_level_of_its_driver(driver: &DriverUnderTest) {
    let spec = to_model(&Job::batch("level", "").set_in_groups("Tasks", json!([driver.fixture.task("task", "true")])));
    assert_eq!(spec.groups[0].tasks[0].driver.name(), driver.declaration.name);
    assert_eq!(spec.level, driver.declaration.introduced_in);
}
