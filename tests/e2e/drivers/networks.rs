//! Allocs' networks. Each test moves into a network namespace of its own, with its whole cluster, so that the links,
//! routes and rules of the machine that runs it never change.

use std::fs::{self, File};
use std::io::Read;
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use orch_harness::{free_port, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, example, task, text};
use serde_json::{Value, json};

use super::engine::{Engine, UNTIL_STOPPED, docker};
use super::{log_file, output, wait_for_event, wait_until_blocked};
use crate::isolation::{Isolation, enter, new_namespace, sh};

/// `HOST` and `SECOND` are the host's addresses. `OUTSIDE` is the address of another machine on the same link.
const HOST: &str = "10.99.0.1";
const SECOND: &str = "10.99.0.3";
const OUTSIDE: &str = "10.99.0.2";
/// A script that serves on the port `main`, and sends each client that client's address.
const SERVE: &str = r#"exec perl -MIO::Socket::INET -e '$SIG{PIPE} = "IGNORE";
    $s = IO::Socket::INET->new(LocalPort => $ENV{NOMAD_PORT_main}, Listen => 9, ReuseAddr => 1) or die;
    while ($c = $s->accept) { print $c $c->peerhost; close $c }'"#;

/// Two network namespaces on one link: the host, whose FORWARD policy is DROP as under Docker, and a machine outside
/// it. The calling thread is on the host.
struct Lan {
    _host: Isolation,
    outside: File,
}

impl Lan {
    fn new() -> Option<Self> {
        let host = Isolation::enter()?;
        let (outside, holder) = new_namespace();
        let lan = Self { _host: host, outside };
        sh(&format!(
            "ip link add lan type veth peer name lan netns {}; ip link set lan up
             ip address add {HOST}/24 dev lan; ip address add {SECOND}/24 dev lan
             iptables -P FORWARD DROP; iptables -A FORWARD -s 192.0.2.9 -m comment --comment foreign -j DROP",
            holder.id()
        ));
        lan.outside(|| sh(&format!("ip link set lan up; ip address add {OUTSIDE}/24 dev lan")));
        Some(lan)
    }

    /// Runs `work` on the machine outside the host.
    fn outside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let run_outside = || {
            enter(&self.outside);
            work()
        };
        std::thread::scope(|scope| scope.spawn(run_outside).join().expect("the work does not panic"))
    }

    /// A server, and a node for each list of flags.
    fn cluster(&self, nodes: &[&[&str]]) -> Cluster {
        let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
        for (flags, number) in nodes.iter().zip(1..) {
            cluster.add(Role::Node, &format!("n{number}"), flags).allow_docker().allow_bridge().start();
        }
        cluster.ready()
    }
}

/// The host's links, routes and rules, and the cluster's mounts, one on each line.
fn network_state(cluster: &Cluster) -> Vec<String> {
    let listed = sh("ip -o link | cut -d: -f2; ip route | cut -d' ' -f1-3; iptables-save | grep ^-A; cat /proc/mounts");
    let is_own = |line: &&str| !line.ends_with(" 0 0") || line.contains(&*cluster.dir().to_string_lossy());
    let mut lines: Vec<_> = listed.lines().filter(is_own).map(String::from).collect();
    lines.sort();
    lines
}

/// Connects to the address, and returns what the server sends.
fn read_from(address: &str) -> String {
    let address: SocketAddr = address.parse().expect("an address and a port");
    until(&format!("{address} to answer"), || {
        let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(2)).ok()?;
        let mut printed = String::new();
        stream.read_to_string(&mut printed).ok().filter(|&length| length > 0).map(|_| printed)
    })
}

/// A shell command that connects to the address, and prints what the server sends.
fn read_command(address: &str) -> String {
    format!(r#"perl -MIO::Socket::INET -e 'sleep 1 until $s = IO::Socket::INET->new("{address}"); print <$s>, "\n"'"#)
}

/// Puts the job in bridge mode, with the host's `port` mapped to port 80 in the alloc.
fn bridged(job: Job, port: u16) -> Job {
    let ports = json!([{"Label": "main", "Value": port, "To": 80}]);
    job.set_in_groups("Networks", json!([{"Mode": "bridge", "ReservedPorts": ports}]))
}

/// The services that the job's node last reported, once all their checks pass.
fn healthy_services(api: &Api, job: &str) -> Value {
    until(&format!("the checks of {job} to pass"), || {
        let services = api.events(&format!("job={job}&type=AllocServicesChanged")).pop()?["data"]["services"].take();
        let passes = |service: &Value| service["checks"][0]["status"] == "passing";
        services.as_array().is_some_and(|all| !all.is_empty() && all.iter().all(passes)).then_some(services)
    })
}

#[test]
fn bridged_allocs_are_reached_from_everywhere_and_leave_nothing_behind() {
    let Some(lan) = Lan::new() else { return };
    let cluster = lan.cluster(&[&["--advertise=10.99.0.1", "--host-network=second=10.99.0.3/32"]]);
    let api = cluster.api();
    let before = network_state(&cluster);
    let outside_listener = lan.outside(|| TcpListener::bind((OUTSIDE, 7000)).unwrap());
    outside_listener.set_nonblocking(true).unwrap();

    let udp = r#"exec perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 53, Proto => "udp");
        $s->send("got $m") while $s->recv($m, 99)'"#;
    let mut caller = task(
        "task",
        &format!(
            "cat /etc/resolv.conf; echo $NOMAD_ADDR_dns; {}; {}; {}; {FOREVER}",
            read_command("127.0.0.1:80"),
            read_command("10.99.0.1:8080"),
            read_command("10.99.0.2:7000"),
        ),
    );
    caller["Driver"] = "exec".into();
    caller["Env"] = json!({"MARKERS": cluster.markers()});
    let network = json!({
        "Mode": "bridge",
        "DNS": {"Servers": ["${attr.unique.network.ip-address}"], "Searches": ["a", "b"], "Options": ["ndots:2"]},
        "ReservedPorts": [
            {"Label": "main", "Value": 8080, "To": 80},
            {"Label": "dns", "Value": 53, "HostNetwork": "second"},
        ],
    });
    let service = |name, mode| {
        let check = json!({"Type": "tcp", "Interval": 1_000_000_000, "Timeout": 5_000_000_000_u64});
        json!({"Name": name, "PortLabel": "main", "AddressMode": mode, "Checks": [check]})
    };
    let server = task("server", &format!("cat /etc/resolv.conf; {SERVE}"));
    let job = Job::service("web", "").set_in_groups("Tasks", json!([server, task("udp", udp), caller]));
    let job = job.set_in_groups("Services", json!([service("outer", "auto"), service("inner", "alloc")]));
    api.run(&job.set_in_groups("Networks", json!([network])));

    let services = healthy_services(&api, "web");
    assert_eq!(json!([services[0]["address"], services[0]["port"], services[1]["port"]]), json!([HOST, 8080, 80]));
    assert_eq!(read_from(&format!("{}:80", text(&services[1]["address"]))), "172.26.64.1");
    assert_eq!([read_from("10.99.0.1:8080"), lan.outside(|| read_from("10.99.0.1:8080"))], [HOST, OUTSIDE]);
    assert!(TcpStream::connect((SECOND, 8080)).is_err() && TcpStream::connect((HOST, 80)).is_err());
    let socket = lan.outside(|| UdpSocket::bind((OUTSIDE, 0)).unwrap());
    let mut answer = [0; 8];
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    until("an answer over UDP", || socket.send_to(b"ping", (SECOND, 53)).and_then(|_| socket.recv(&mut answer)).ok());
    assert_eq!(&answer, b"got ping");
    assert_eq!(until("a call from the alloc", || outside_listener.accept().ok()).1.ip().to_string(), HOST);

    let alloc = api.allocs("web").remove(0);
    let resolver = "nameserver 10.99.0.1\nsearch a b\noptions ndots:2\n";
    let printed =
        until("its last answer", || Some(output(&cluster, &alloc)).filter(|printed| printed.ends_with("\n\n")));
    assert_eq!(printed, format!("{resolver}10.99.0.3:53\n127.0.0.1\n172.26.64.1\n\n"));
    assert_eq!(fs::read_to_string(log_file(&cluster, &alloc, "server.stdout")).unwrap(), resolver);
    assert_ne!(fs::read_to_string("/etc/resolv.conf").unwrap(), resolver);

    // Another bridged alloc reaches `web` through the host's port. An alloc in network mode `none` has only loopback.
    api.run(
        &Job::batch("peer", &read_command("10.99.0.1:8080")).set_in_groups("Networks", json!([{"Mode": "bridge"}])),
    );
    api.run(&Job::batch("alone", "ip -br address | tr -s ' '").set_in_groups("Networks", json!([{"Mode": "none"}])));
    let printed = |job| output(&cluster, &api.wait_for_allocs(job, "complete", 1)[0]);
    assert!(printed("peer").starts_with("172.26."), "{}", printed("peer"));
    assert!(printed("alone").starts_with("lo UNKNOWN 127.0.0.1/8") && !printed("alone").contains("eth0"));

    api.stop("web");
    api.wait_for_allocs("web", "complete", 1);
    assert_eq!(network_state(&cluster), before);
    assert_eq!(fs::read_dir(cluster.dir().join("n1/networks")).unwrap().count(), 0);
}

#[test]
fn networks_are_adopted_repaired_and_removed_by_their_own_node_alone() {
    let Some(lan) = Lan::new() else { return };
    let mut cluster = lan.cluster(&[&["--bridge-subnet=10.98.0.0/29"], &["--bridge-subnet=10.98.0.0/29"]]);
    let api = cluster.api();
    api.run(&bridged(Job::service("other", SERVE), 8002).only_on("n2"));
    read_from("127.0.0.1:8002");
    let others = network_state(&cluster);
    api.run(&bridged(Job::service("web", SERVE), 8001).only_on("n1"));
    read_from("127.0.0.1:8001");
    api.wait_for_allocs("web", "running", 1);
    let both = network_state(&cluster);
    let tasks = cluster.wait_for_tasks("web", 1);

    // A reload of the firewall drops one of the alloc's rules while the agent is down.
    cluster.service("n1").kill().delete_state();
    sh("iptables -t nat $(iptables-save | grep 'tcp.*--dport 8001' | sed 's/^-A/-D/; s/\"//g')");
    assert!(TcpStream::connect("127.0.0.1:8001").is_err());
    cluster.service("n1").start();
    read_from("127.0.0.1:8001");
    assert_eq!((network_state(&cluster), cluster.tasks("web")), (both, tasks));

    // The alloc is declared lost, and the node has lost its state, so the network's directory on the node is the only
    // remaining record of the network.
    cluster.service("n1").kill().delete_state();
    api.stop("web");
    api.wait_for_allocs("web", "lost", 1);
    cluster.service("n1").start();
    until("the network to be removed", || (network_state(&cluster) == others).then_some(()));
    assert_eq!(cluster.tasks("web"), []);
    read_from("127.0.0.1:8002");
}

#[test]
fn a_port_on_loopback_does_not_open_the_hosts_loopback_to_the_alloc() {
    let Some(lan) = Lan::new() else { return };
    let cluster = lan.cluster(&[&[]]);
    let private = TcpListener::bind("127.0.0.1:7000").unwrap();
    private.set_nonblocking(true).unwrap();
    let reroute = "ip address flush dev lo; echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet";
    cluster
        .api()
        .run(&bridged(Job::service("curious", &format!("{reroute}; {}", read_command("127.0.0.1:7000"))), 8001));
    let has_dropped = |rule: &str| rule.contains("-A INPUT") && !rule.starts_with("[0:0]");
    until("its call to be dropped", || sh("iptables-save --counters").lines().any(has_dropped).then_some(()));
    assert!(private.accept().is_err());
}

#[test]
fn a_host_that_forwards_everything_lets_no_other_machine_at_an_allocs_own_address() {
    let Some(lan) = Lan::new() else { return };
    sh("iptables -P FORWARD ACCEPT");
    let cluster = lan.cluster(&[&["--advertise=10.99.0.1", "--bridge-subnet=10.98.0.0/30"]]);
    cluster.api().run(&bridged(Job::service("web", SERVE), 8080));
    lan.outside(|| sh(&format!("ip route add 10.98.0.0/30 via {HOST}")));
    assert_eq!([lan.outside(|| read_from("10.99.0.1:8080")), read_from("10.98.0.2:80")], [OUTSIDE, "10.98.0.1"]);
    let call = || TcpStream::connect_timeout(&([10, 98, 0, 2], 80).into(), Duration::from_millis(200));
    let has_dropped = |rule: &str| rule.contains("-j DROP") && !rule.starts_with("[0:0]");
    until("its call to be dropped", || {
        assert!(lan.outside(call).is_err());
        sh("iptables-save --counters").lines().any(has_dropped).then_some(())
    });
}

#[test]
fn containers_and_processes_share_their_allocs_network() {
    let Some(engine) = Engine::new() else { return };
    let Some(lan) = Lan::new() else { return };
    let mut cluster = lan.cluster(&[&["--advertise=10.99.0.1"]]);
    let api = cluster.api();
    let before = network_state(&cluster);
    let script = format!(
        "hostname; grep -h -e db -e web-0 -e nameserver /etc/hosts /etc/resolv.conf; \
         busybox nc -ll -p 80 -e /bin/hostname & {UNTIL_STOPPED}"
    );
    let config = json!({"network_mode": "", "ports": ["main"], "extra_hosts": ["db:10.99.0.2"]});
    let tasks = json!([
        engine.task("task", &script, config),
        task("process", &(read_command("127.0.0.1:80") + "; " + FOREVER))
    ]);
    let mut job = bridged(Job::service("web", "").set_in_groups("Tasks", tasks).quick_restarts(), 8080);
    job["TaskGroups"][0]["Networks"][0]["Hostname"] = "web-${NOMAD_ALLOC_INDEX}".into();
    job["TaskGroups"][0]["Networks"][0]["DNS"] = json!({"Servers": [OUTSIDE]});
    api.run(&job);
    assert_eq!(lan.outside(|| read_from("10.99.0.1:8080")), "web-0\n");
    let alloc = api.wait_for_allocs("web", "running", 1).remove(0);
    let received = || fs::read_to_string(log_file(&cluster, &alloc, "process.stdout")).ok();
    until("the process to reach the container", || received().filter(|received| received == "web-0\n\n"));
    let printed =
        until("its four lines", || Some(output(&cluster, &alloc)).filter(|printed| printed.lines().count() == 4));
    assert!(
        printed.starts_with("web-0\n10.99.0.2\tdb\n172.26.") && printed.ends_with("web-0\nnameserver 10.99.0.2\n"),
        "{printed}"
    );

    // This is what a restart of the engine does: the container and its pause container die, and the process stays.
    let label = format!("label=orch.alloc={}", text(&alloc["ID"]));
    let containers = || Output::of(&mut docker(&["ps", "-aq", "--filter", &label])).ok();
    let processes = cluster.tasks("web").into_iter().filter(|task| task.name == "process").collect::<Vec<_>>();
    assert_eq!((containers().lines().count(), processes.len()), (2, 1));
    Output::of(docker(&["kill"]).args(containers().lines())).ok();
    wait_for_event(&api, "web", "exited with code 137");
    assert_eq!(lan.outside(|| read_from("10.99.0.1:8080")), "web-0\n");
    assert!(cluster.tasks("web").contains(&processes[0]));

    cluster.service("n1").kill().delete_state().start();
    api.stop("web");
    api.wait_for_allocs("web", "complete", 1);
    assert_eq!((containers(), network_state(&cluster)), (String::new(), before));
}

#[test]
fn the_example_runs_two_copies_on_one_port() {
    let Some(lan) = Lan::new() else { return };
    let cluster = lan.cluster(&[&[]]);
    let api = cluster.api();
    api.orchctl(&["job", "run", &example("bridge.nomad.hcl")]).ok();
    for alloc in api.wait_for_allocs("bridge", "running", 2) {
        let resources = api.get(&format!("allocation/{}", text(&alloc["ID"])))["AllocatedResources"]["Shared"].take();
        assert_eq!(resources["Networks"][0]["Mode"], "bridge");
        let greeting = read_from(&format!("127.0.0.1:{}", resources["Ports"][0]["Value"]));
        let received = || fs::read_to_string(log_file(&cluster, &alloc, "neighbour.stdout")).ok();
        until("the neighbour to hear the same", || received().filter(|received| *received == greeting));
    }
}

/// This test changes no link or firewall rule, so it needs no network namespace.
#[test]
fn ports_go_to_their_host_network_and_their_own_task() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Node, "n2", &[]);
    let cluster = cluster.with(Role::Node, "n1", &["--host-network=back=127.0.0.9", "--meta=side=back"]).ready();
    let api = cluster.api();
    let fixed = free_port();
    let with_port = |name, port: Value| {
        let mut task = task(name, "echo $NOMAD_IP_http $NOMAD_PORT_http $NOMAD_ADDR_other_http");
        task["Resources"]["Networks"] = json!([{"DynamicPorts": [port]}]);
        task
    };
    let own = with_port("task", json!({"Label": "http", "HostNetwork": "${meta.side}"}));
    let other = with_port("other", json!({"Label": "http", "Value": fixed}));
    api.run(&Job::batch("older", "").set_in_groups("Tasks", json!([own, other])));
    let alloc = api.wait_for_allocs("older", "complete", 1).remove(0);
    let ports = api.get(&format!("allocation/{}", text(&alloc["ID"])))["AllocatedResources"]["Shared"]["Ports"].take();
    assert_eq!(ports[1]["HostIP"], "127.0.0.9");
    assert_eq!(output(&cluster, &alloc), format!("127.0.0.9 {} 127.0.0.1:{fixed}\n", ports[1]["Value"]));

    let network = |id, network: Value| Job::service(id, FOREVER).set_in_groups("Networks", json!([network]));
    let shared = json!({"ReservedPorts": [{"Label": "a", "Value": fixed, "IgnoreCollision": true}]});
    api.run(&network("shared", shared).count(2).only_on("n1"));
    cluster.wait_for_tasks("shared", 2);
    api.run(&network("far", json!({"DynamicPorts": [{"Label": "a", "HostNetwork": "front"}]})));
    wait_until_blocked(&api, "far", "missing the host network");
    api.run(&network("apart", json!({"Mode": "bridge"})));
    wait_until_blocked(&api, "apart", "missing the network mode bridge");
}
