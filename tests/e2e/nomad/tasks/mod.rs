//! Runs each case in `tests/e2e/nomad/cases` as a real task under orch and under Nomad, and compares the output.
//!
//! Both run in a network namespace with no outside route, because some artifact sources and template functions would
//! connect to other hosts.

mod case;
mod side;

use std::fs;
use std::path::Path;

use orch_tests::cluster::{Cluster, Nomad, Role};

use self::case::Case;
use self::side::{Outcome, Side};
use crate::drivers::engine::{Engine, SOCKET};
use crate::file_server::{Server, create_site, self_signed};
use crate::isolation::{Isolation, sh};

const MIN_CASES: usize = 300;
/// The environment variables that both agents get.
const AGENT_VARIABLES: [(&str, &str); 4] = [
    ("FROM_AGENT", "inherited"),
    ("HTTP_PROXY", "http://127.0.0.1:3128"),
    ("HTTPS_PROXY", "http://127.0.0.1:9"),
    ("NO_PROXY", "10.99.1.0/24, direct.test,10.99.2.1:81"),
];
const NODE_META: [(&str, &str); 3] = [("rack", "r1"), ("with.dot", "dotted"), ("with-dash", "dashed")];
const IMAGE_CHANGES: [&str; 4] = [
    r#"ENTRYPOINT ["/bin/sh", "-c", "echo entry $0 $* >/alloc/data/printed"]"#,
    r#"CMD ["/bin/sh", "-c", "echo command >/alloc/data/printed"]"#,
    "ENV FROM_IMAGE=image",
    "WORKDIR /bin",
];

#[test]
fn tasks_print_the_same_under_orch_and_nomad_but_for_what_the_manual_lists() {
    let cases = case::chosen();
    assert!(cases.len() >= MIN_CASES || std::env::var_os("ORCH_CASES").is_some(), "only {} cases", cases.len());
    // The Docker engine runs outside the namespace, so its registry is started before the test enters the namespace.
    let (Some(engine), Some(_isolation)) = (Engine::new(), Isolation::enter()) else { return };
    sh("ip link add own type veth peer name other; ip link set own up
        ip address add 10.99.1.1/32 dev own; ip address add 10.99.2.1/32 dev own");

    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let files = create_site(&cluster, include_str!("../cases/site.sh"));
    let volume = cluster.dir().join("volume");
    fs::create_dir(&volume).and_then(|()| fs::write(volume.join("file"), "in the volume\n")).unwrap();
    let _servers = ["0.0.0.0:80", "0.0.0.0:81", "127.0.0.1:3128"].map(|at| Server::start_at(at, &files, None));
    let _secure = Server::start_at("127.0.0.1:443", &files, Some(self_signed()));

    let env = AGENT_VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let node = cluster.add(Role::Node, "n1", &["--node-class=small", "--keep-alloc-dirs=1000"]).allow_docker();
    node.flags.push(format!("--host-volume=data={}", volume.display()));
    node.flags.extend(NODE_META.map(|(key, value)| format!("--meta={key}={value}")));
    node.env.extend(env.clone());
    node.start();
    let cluster = cluster.ready();
    let nomad = Nomad::configured(&cluster, &nomad_settings(&volume), &env);

    let images = [("$IMAGE", engine.image.clone()), ("$ENTRY_IMAGE", engine.changed_image(&IMAGE_CHANGES))];
    let sides = [(nomad.api(), "nomad/data/alloc"), (cluster.api(), "n1/allocs")].map(|(api, allocs)| {
        let names = images.iter().cloned().chain([("$API", api.url().to_owned())]).collect();
        Side { api, allocs: cluster.dir().join(allocs), names }
    });
    let [theirs, ours] = std::thread::scope(|scope| {
        sides.each_ref().map(|side| scope.spawn(|| side.run_all(&cases))).map(|thread| thread.join().unwrap())
    });

    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/start/from-nomad.md")).unwrap();
    let mut wrong = 0;
    for ((case, nomad), orch) in cases.iter().zip(&theirs).zip(&ours) {
        let fault = find_problem(case, nomad, orch, &manual);
        wrong += usize::from(fault.is_some());
        if let Some(problem) = fault.or(std::env::var_os("ORCH_SHOW_CASES").map(|_| "as it should be")) {
            eprintln!("==== {}: {}: {problem}\n---- Nomad\n{nomad}\n---- orch\n{orch}", case.file, case.name);
        }
    }
    // The cluster is dropped first, because it would print all its logs during a panic.
    drop((nomad, cluster));
    assert_eq!(wrong, 0, "of {} cases", cases.len());
}

/// Returns what is wrong with a case's outcomes, if anything. A case that fails or prints nothing by mistake is wrong
/// too, because both sides would agree without testing anything.
fn find_problem(case: &Case, nomad: &Outcome, orch: &Outcome, manual: &str) -> Option<&'static str> {
    let [theirs, ours] = [nomad, orch].map(|outcome| match outcome {
        Outcome::Printed(text) => text.as_str(),
        Outcome::Failed(_) => "(failed)",
        Outcome::Stuck(_) => "(did not end)",
    });
    let is_expected = |text: &String| text.trim_end() == ours.trim_end();
    match (nomad, &case.orch) {
        (Outcome::Stuck(_), _) => Some("it does not end under Nomad"),
        (Outcome::Failed(_), _) if !case.fails => Some("it fails under Nomad; if that is meant, add `fails: true`"),
        (Outcome::Printed(_), _) if case.fails => Some("it does not fail under Nomad"),
        (_, None) if theirs != ours => Some("they differ"),
        (_, None) if theirs.is_empty() => Some("it prints nothing"),
        (_, None) => None,
        (_, Some(intended)) if !is_expected(intended) => Some("orch does not print what the case says"),
        (_, Some(_)) if theirs == ours => Some("they no longer differ"),
        (_, Some(_)) if !manual.contains(&case.name) => Some("docs/start/from-nomad.md does not list it by this name"),
        (_, Some(_)) => None,
    }
}

/// Returns Nomad's client settings. Nomad copies each file of an `exec` task's chroot from the host, so the chroot is
/// kept minimal. Nomad's Docker driver must not remove images or other programs' containers.
fn nomad_settings(volume: &Path) -> String {
    let meta: String = NODE_META.iter().map(|(key, value)| format!("{key:?} = {value:?}\n")).collect();
    format!(
        r#"
client {{
  node_class               = "small"
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100
  options                  = {{ "driver.allowlist" = "raw_exec,exec,docker" }}
  meta {{
    {meta}
  }}
  artifact {{
    filesystem_isolation_extra_paths = ["d:rx:/usr"]
    set_environment_variables        = "HTTP_PROXY,HTTPS_PROXY,NO_PROXY"
  }}
  chroot_env {{
    "/bin/busybox" = "/bin/busybox"
    "/etc/passwd"  = "/etc/passwd"
    "/etc/group"   = "/etc/group"
  }}
  host_volume "data" {{
    path = {volume:?}
  }}
}}
plugin "docker" {{
  config {{
    endpoint = "unix://{SOCKET}"
    gc {{
      image = false
      dangling_containers {{
        enabled = false
      }}
    }}
  }}
}}
"#
    )
}
