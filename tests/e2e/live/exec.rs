//! `alloc exec` in `raw_exec` tasks. The driver conformance suite covers it for the other drivers.

use std::fs;
use std::process::Stdio;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, example, text};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use serde_json::json;

use super::{Client, noise, run, with_stdin};

/// Checks the streams and terminal of `alloc exec`, for a task of any driver. The task needs `sh`, `cat`, `sleep` and
/// `stty`.
pub fn check_streams_and_terminal(cluster: &Cluster, alloc: &str) {
    let api = cluster.api();
    let bytes = noise(1_500_000);
    let exec = |script: &str| {
        let mut command = api.orchctl_command();
        command.args(["alloc", "exec", alloc, "sh", "-c", script, "${NOMAD_JOB_ID} -x"]);
        command
    };
    let printed = Output::of(&mut exec("echo \"$0\" $NOMAD_ALLOC_ID; echo oops >&2; exit 7"));
    assert_eq!(
        (printed.code, printed.stdout, &*printed.stderr),
        (Some(7), format!("${{NOMAD_JOB_ID}} -x {alloc}\n"), "oops\n")
    );
    assert!(Client::start(cluster, with_stdin(cluster, &mut exec("cat"), &bytes)).finish() == bytes);

    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let pty_master = openpt(flags).and_then(|terminal| unlockpt(&terminal).map(|()| terminal)).expect("a terminal");
    let open_pty_slave = || ioctl_tiocgptpeer(&pty_master, flags).expect("its other end");
    let resize = |ws_row, ws_col| tcsetwinsize(&pty_master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 });
    let slave = open_pty_slave();
    let mut screen = Vec::new();
    rustix::io::ioctl_fionbio(&pty_master, true).and(resize(31, 101)).expect("it is a terminal");
    let script = "trap 'exit 9' INT; while :; do stty size; sleep 0.1; done";
    let mut client = orch_harness::Process::spawn(
        exec(script).stdin(open_pty_slave()).stdout(open_pty_slave()).stderr(open_pty_slave()),
    );
    let mut wait_for = |expected: &str| {
        until(&format!("the terminal to show {expected:?}"), || {
            let mut buffer = [0; 4096];
            let length = rustix::io::read(&pty_master, &mut buffer).unwrap_or(0);
            screen.extend(&buffer[..length]);
            String::from_utf8_lossy(&screen).contains(expected).then_some(())
        });
    };
    wait_for("31 101\r\n");
    resize(12, 34).expect("it is a terminal");
    wait_for("12 34\r\n");
    rustix::io::write(&pty_master, b"\x03").expect("it takes a key");
    assert_eq!(client.wait().code(), Some(9));
    assert!(tcgetattr(slave).expect("it is a terminal").local_modes.contains(LocalModes::ICANON));
}

#[test]
fn a_command_gets_its_streams_and_a_terminal_and_is_logged() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let alloc = run(&api, &Job::service("web", FOREVER));
    check_streams_and_terminal(&cluster, &alloc);

    let mut nomad = api.nomad_command();
    let printed = Output::of(with_stdin(
        &cluster,
        nomad.args(["alloc", "exec", &alloc, "sh", "-c", "cat; echo hunter2 >&2; exit 3"]),
        b"in",
    ));
    assert_eq!((printed.code, &*printed.stdout, &*printed.stderr), (Some(3), "in", "hunter2\n"));
    let missing = api.orchctl(&["alloc", "exec", &alloc, "no-such-program"]);
    assert!(missing.code == Some(1) && missing.stderr.contains("not in the task's directory"), "{missing:?}");
    assert_eq!(api.orchctl(&["alloc", "exec", &alloc, "sh", "-c", "kill -9 $$"]).code, Some(137));

    let events = api.events("type=AllocActionRequested");
    assert_eq!((events.len(), text(&events[0]["actor"])), (6, "user:tester"));
    assert_eq!(events[0]["data"]["action"], json!({"exec": {"program": "sh"}}));
    assert!(!json!(api.events("")).to_string().contains("hunter2"));
}

#[test]
fn a_command_and_all_that_it_started_end_with_its_client_its_agent_or_its_task() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let alloc = run(&api, &Job::service("web", FOREVER));
    let exec_processes =
        |cluster: &Cluster| cluster.processes().iter().filter(|process| process.env.contains_key("GUEST")).count();
    // The command gets endless input, and reads none of it.
    let start_session = |cluster: &Cluster| {
        let script = "export GUEST=1; trap '' HUP INT TERM; setsid sleep 600 & exec sleep 600";
        let mut command = api.orchctl_command();
        command.args(["alloc", "exec", &alloc, "sh", "-c", script]).stdin(fs::File::open("/dev/zero").unwrap());
        let client = Client::start(cluster, &mut command);
        until("the command and its child", || (exec_processes(cluster) == 2).then_some(()));
        client
    };
    start_session(&cluster).process.kill();
    until("the command to end with its client", || (exec_processes(&cluster) == 0).then_some(()));

    let client = start_session(&cluster);
    cluster.service("n1").kill();
    until("the command to end with the agent", || (exec_processes(&cluster) == 0).then_some(()));
    cluster.service("n1").start();
    client.wait_for("agent has restarted");
    until("the agent to have its task again", || {
        api.orchctl(&["alloc", "exec", &alloc, "true"]).code.filter(|&code| code == 0)
    });

    let mut client = start_session(&cluster);
    api.stop("web");
    api.wait_for_allocs("web", "complete", 1);
    until("the command to end with its task", || (exec_processes(&cluster) == 0).then_some(()));
    assert!(!client.process.wait().success());
    assert!(api.orchctl(&["alloc", "exec", &alloc, "true"]).stderr.contains("has ended"));
}

#[test]
fn a_command_needs_its_capabilities_for_as_long_as_it_runs() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &["--acl"]);
    let with = |token: &serde_json::Value| cluster.api().with_header("X-Nomad-Token", text(&token["SecretID"]));
    let root: Api = with(&cluster.api().put("acl/bootstrap", &json!({})));
    let alloc = run(&root, &Job::service("web", FOREVER));
    let allow = |capabilities: &[&str]| {
        let rules = format!("namespace \"default\" {{\n policy = \"read\"\n capabilities = {capabilities:?}\n}}");
        root.put("acl/policy/guest", &json!({"Rules": rules}));
    };
    allow(&["read-logs"]);
    let token = root.put("acl/token", &json!({"Name": "guest", "Type": "client", "Policies": ["guest"]}));
    let exec = || {
        let mut command = cluster.api().orchctl_command();
        command.env("ORCH_TOKEN", text(&token["SecretID"])).stdin(Stdio::piped());
        Client::start(&cluster, command.args(["alloc", "exec", &alloc, "sh", "-c", "echo inside; cat"]))
    };
    assert_eq!(with(&token).call("GET", &format!("client/fs/ls/{alloc}"), "").status, 403);
    exec().wait_for("needs the capability alloc-exec");
    allow(&["alloc-exec"]);
    exec().wait_for("needs the capability alloc-node-exec");
    assert_eq!(root.events("type=AllocActionRequested").len(), 0);

    for (kept, lost) in [("alloc-node-exec", "alloc-exec"), ("alloc-exec", "alloc-node-exec")] {
        allow(&[kept, lost]);
        let client = exec();
        client.wait_for("inside");
        allow(&[kept]);
        client.wait_for(&format!("needs the capability {lost}"));
    }
    assert_eq!(root.events("type=AllocActionRequested")[0]["actor"], "user:guest");
}

#[test]
fn a_jobs_action_runs_by_its_name() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.orchctl(&["job", "run", "--detach", &example("actions.nomad.hcl")]).ok();
    api.wait_for_allocs("actions", "running", 1);
    assert!(api.orchctl(&["job", "action", "actions"]).ok().contains("greet"));
    assert_eq!(api.orchctl(&["job", "action", "actions", "greet"]).ok(), "hello from actions.app[0]\n");
    let nomad = ["job", "action", "-job=actions", "-group=app", "-task=app", "greet"];
    assert_eq!(Output::of(api.nomad_command().args(nomad)).ok(), "hello from actions.app[0]\n");
    assert!(api.orchctl(&["job", "action", "actions", "wave"]).stderr.contains("no running alloc has the action"));
}
