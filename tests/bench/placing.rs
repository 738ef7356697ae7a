//! Measures how fast the control plane places service jobs, and how much memory their allocs take.

use std::io::Write;
use std::net::TcpStream;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, Nomad};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::load::{BenchCluster, JOB_ALLOCS, NODE_MEMORY_MB, ready_nodes, service, submit_and_wait};
use crate::measure::{memory_mib, poll, seconds};
use crate::rivals::System;
use crate::table::Figure;

pub fn run(system: System, jobs: usize, nodes: usize) -> Vec<Figure> {
    let place = |api: &Api| seconds(|| submit_and_wait(api, 0..jobs, "Starting", |id| service(id, JOB_ALLOCS)));
    let (took, memory) = match system {
        System::Orch => {
            let mut bench = BenchCluster::passive(nodes);
            (place(&bench.api), bench.memory_mib())
        }
        System::Nomad => {
            let cluster = Cluster::without_nats();
            let nomad = Nomad::server_beside(&cluster);
            register_nodes(&nomad, nodes);
            poll("Nomad's nodes", 250, || ready_nodes(&nomad.api()) == nodes);
            (place(&nomad.api()), memory_mib(nomad.pid()))
        }
    };
    vec![
        Figure::new(format!("place {} allocs on {nodes} nodes", jobs * JOB_ALLOCS), took, "s").better_by(100.0),
        Figure::new("memory holding them", memory, "MiB").better_by(5.0),
    ]
}

/// Registers nodes over Nomad's RPC protocol, because Nomad cannot simulate nodes. Like orch's simulated nodes, they
/// run nothing.
fn register_nodes(nomad: &Nomad, count: usize) {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct ResponseHeader {
        error: String,
    }

    const PLAIN_RPC: u8 = 1;
    let mut stream = TcpStream::connect(("127.0.0.1", nomad.rpc_port())).expect("Nomad listens");
    stream.write_all(&[PLAIN_RPC]).expect("Nomad listens");
    let mut register = |node: &Value| {
        let call = [json!({ "ServiceMethod": "Node.Register", "Seq": 0 }), json!({ "Node": node, "Region": "global" })];
        let call = call.map(|part| rmp_serde::to_vec(&part).expect("it is plain data")).concat();
        stream.write_all(&call).expect("Nomad listens");
        let ResponseHeader { error } = rmp_serde::from_read(&stream).expect("Nomad answers");
        let IgnoredAny = rmp_serde::from_read(&stream).expect("an answer has a body");
        error.is_empty().then_some(())
    };
    // A new server refuses nodes for a moment, so each registration is retried.
    for node in (0..count).map(node) {
        until("Nomad to take a node", || register(&node));
    }
}

fn node(number: usize) -> Value {
    let id = |kind: u8| format!("{number:08x}-0000-4000-8000-{kind:012x}");
    json!({
        "ID": id(0), "SecretID": id(1), "Name": format!("sim-{number}"),
        "Datacenter": "dc1", "NodePool": "default", "Status": "ready",
        "Attributes": { "kernel.name": "linux", "nomad.version": "1.11.3", "driver.raw_exec": "1" },
        "Drivers": { "raw_exec": { "Detected": true, "Healthy": true } },
        "NodeResources": {
            "Cpu": { "CpuShares": 32_000, "TotalCpuCores": 16 },
            "Memory": { "MemoryMB": NODE_MEMORY_MB },
            "Disk": { "DiskMB": 1 << 20 },
            "Networks": [{ "Mode": "host", "Device": "lo", "CIDR": "127.0.0.1/32", "IP": "127.0.0.1" }],
        },
    })
}
